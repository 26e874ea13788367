"""Files of format version 1 must open, and give their recorded answers, in every later release.

Never rewrite them. `python -m tests.contract.test_format_1` adds only those of new models.
"""

from pathlib import Path

import numpy as np

import ppca_tfp as pt
from ppca_tfp.base.registry import MODELS
from tests.contract.cases import answers, assert_same_answers, fit, models, table_with_gaps

FOLDER = Path(__file__).with_name("format_1")


@models()
def test_an_old_file_gives_its_recorded_answers(name):
    model = pt.load(FOLDER / f"{name}.ppca")
    with np.load(FOLDER / f"{name}.npz") as file:
        recorded = dict(file)
    got = answers(model, recorded.pop("rows"))
    assert type(model).__name__ == name
    assert_same_answers({call: got[call] for call in recorded}, recorded, 1e-6)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    data = table_with_gaps()
    for name in MODELS:
        if not (FOLDER / f"{name}.ppca").exists():
            model = fit(name, data[:40])
            model.save(FOLDER / f"{name}.ppca")
            np.savez_compressed(FOLDER / name, rows=data[-10:], **answers(model, data[-10:]))
