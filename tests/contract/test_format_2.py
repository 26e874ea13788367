"""The names that a model file holds are pinned in format_2.txt, so that none changes unnoticed.

After a deliberate change, make `base/saving/format_1.py` produce the new names, and rewrite the
list with `python -m tests.contract.test_format_2`.
"""

import ast
import inspect
from pathlib import Path

from ppca_tfp.base.model import Model
from ppca_tfp.base.registry import SAVED_MODELS, saved_class
from ppca_tfp.base.saving.encoding import declared_state
from ppca_tfp.records import RECORDS
from tests.contract.cases import models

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


if __name__ == "__main__":
    PINNED.write_text("\n".join(names_in_files()) + "\n")
