"""Writing a file so that it is either whole or untouched."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path with the same name, and move it into place if the block succeeds."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not target.is_file():
        yield target  # A pipe or a device must be written to, never replaced.
        return
    real = target.resolve()
    if not real.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {real.parent} does not exist.")
    if real.exists() and not os.access(real, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    with tempfile.TemporaryDirectory(dir=real.parent, prefix=".draft-") as folder:
        draft = Path(folder, target.name)
        yield draft
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)
