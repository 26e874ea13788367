"""The model file: a zip of NumPy arrays and one JSON document. Nothing in it is ever executed."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ppca_tfp.base.files import replacing
from ppca_tfp.base.saving import archive, format_1
from ppca_tfp.base.saving.encoding import decode, encode


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model's arguments and declared state to `path`, atomically."""
    arrays: list[np.ndarray] = []
    encoded = encode(model, arrays)
    with replacing(path) as draft:
        archive.write(draft, encoded, arrays)


def load(path: str | os.PathLike[str], *, joint: Any = None) -> Any:
    """Open a model written by its `save` method. A `JointModel` needs its `joint` again."""
    with Path(path).expanduser().open("rb") as file, archive.explaining(path):
        version, encoded, arrays = archive.read(file)
        model = decode(encoded, arrays, format_1.migrate if version == 1 else None)
    model._restore_code(joint)
    return model
