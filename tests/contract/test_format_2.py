"""Files of format version 2 must open, and give their recorded answers, in every later release.

The names that a file holds are pinned in format_2.txt, so that none changes unnoticed. After a
deliberate change, migrate the older formats to the new names, and rewrite the list with
`python -m tests.contract.test_format_2`.
"""

import ast
import inspect
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ppca_tfp.base.model import Model
from ppca_tfp.base.registry import SAVED_MODELS, saved_class
from ppca_tfp.base.saving.encoding import declared_state
from ppca_tfp.records import RECORDS
from tests.contract.cases import assert_same_answers, models
from tests.contract.format_2_files import CASES, FOLDER, numeric_answers, opened

PINNED = Path(__file__).with_name("format_2.txt")


def names_in_files():
    """Return a line for each model's arguments, each model's state and each record's fields."""
    names = {}
    for name in SAVED_MODELS:
        names[f"{name} arguments"] = inspect.signature(saved_class(name)).parameters
        names[f"{name} state"] = declared_state(saved_class(name))
    names |= {f"{tag} fields": inspect.signature(cls).parameters for tag, cls in RECORDS.items()}
    return [f"{owner}: {' '.join(sorted(names[owner]))}" for owner in sorted(names)]


def test_no_name_in_the_format_has_changed():
    assert names_in_files() == PINNED.read_text().splitlines()


@models()
def test_a_model_declares_all_that_any_of_its_methods_learns(name):
    cls = saved_class(name)
    learned = {
        node.attr
        for base in cls.__mro__
        if issubclass(base, Model)
        for node in ast.walk(ast.parse(inspect.getsource(base)))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if node.attr.endswith("_") and not node.attr.endswith("__")
    }
    assert "n_features_in_" in learned
    assert learned <= declared_state(cls)


@pytest.mark.parametrize("name", CASES)
def test_a_kept_file_gives_its_recorded_answers(name):
    model, rows = opened(name)
    with np.load(FOLDER / f"{name}.npz") as recorded:
        assert_same_answers(numeric_answers(model, rows), dict(recorded), 1e-6)
    if name.startswith("Imputer-"):
        drawn = model.sample(20, random_state=0, gaps=True)
        pd.testing.assert_index_equal(drawn.columns, rows.columns)


def test_the_kept_files_hold_every_model_and_every_kind_of_record():
    names, keys = set(), set()

    def note(pairs):
        keys.update(pairs)
        names.add(pairs["name"] if "state" in pairs else None)

    for path in FOLDER.glob("*.ppca"):
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("model.json"), object_hook=note)
    names_in_files()  # It imports every model, and so every record.
    assert set(SAVED_MODELS) - names == set()
    assert set(RECORDS) - keys == set()


if __name__ == "__main__":
    PINNED.write_text("\n".join(names_in_files()) + "\n")
