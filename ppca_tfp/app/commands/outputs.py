"""The names of output files, and the checks that keep them from replacing an input."""

from collections.abc import Iterable
from pathlib import Path

from ppca_tfp.io.formats import file_kind


def beside(path: Path, tag: str) -> Path:
    """Put a tag before the extension: filled.csv.gz becomes filled.low.csv.gz."""
    kind, compression = file_kind(path)
    stem = path.name[: len(path.name) - len(kind) - len(path.suffix) * bool(compression)]
    return path.with_name(f"{stem}.{tag}{path.name[len(stem) :]}")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse to write over an input, twice to one file, or into a folder that does not exist."""
    sources, taken = [path for path in inputs if path], set()
    for path in filter(None, outputs):
        real = path.expanduser().resolve()
        if real.exists() and any(real.samefile(source) for source in sources):
            raise ValueError(f"{path} is an input, and would be lost. Write to another file.")
        if real in taken:
            raise ValueError(f"{path} is named for two outputs.")
        if not real.parent.is_dir():
            raise ValueError(f"Cannot write {path}: the folder {real.parent} does not exist.")
        taken.add(real)
