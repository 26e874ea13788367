"""The zip that holds a model's document and arrays, and the checks that it is whole."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ppca_tfp.limits import check_size

FORMAT = "ppca_tfp model"
FORMAT_VERSION = 2

_DOCUMENT = "model.json"
_ZIP_SIGNATURE = b"PK\x03\x04"
# A flipped bit can make a member seem encrypted, compressed, or outside the file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


class Refusal(Exception):
    """Why a file that shows no damage cannot be opened, in words that follow its name."""


@contextmanager
def explaining(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn any failure to read a file into a ValueError that names it."""
    try:
        yield
    except Refusal as reason:
        raise ValueError(f"{path} {reason}") from None
    except _DAMAGE as error:
        raise ValueError(f"{path} is truncated or damaged ({error}).") from None


def write(path: Path, model: Any, arrays: list[np.ndarray]) -> None:
    """Write an encoded model, and the arrays that it refers to by number."""
    document = {"format": FORMAT, "version": FORMAT_VERSION, "model": model}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(file: IO[bytes]) -> tuple[int, Any, dict[str, np.ndarray]]:
    """Return a file's version, its encoded model, and its arrays by member name.

    Each member is read once and to its end, which verifies its checksum before it is parsed.
    """
    foreign = Refusal("is not a ppca_tfp model file.")
    opening = file.read(len(_ZIP_SIGNATURE))
    if not opening:
        raise Refusal("is empty: it is truncated, or not a ppca_tfp model file.")
    if not _ZIP_SIGNATURE.startswith(opening):
        raise foreign
    with zipfile.ZipFile(file) as archive:
        if _DOCUMENT not in archive.namelist():
            raise foreign
        _check_sizes(archive.infolist())
        document = json.loads(archive.read(_DOCUMENT))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        if (version := document["version"]) > FORMAT_VERSION:
            raise Refusal(
                f"has format version {version}, which is newer than this ppca_tfp reads "
                f"({FORMAT_VERSION}). Upgrade ppca_tfp to open it."
            )
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name: _array(name, archive.read(name)) for name in names}
    return version, document["model"], arrays


def _check_sizes(members: list[zipfile.ZipInfo]) -> None:
    for member in members:
        if member.compress_type == zipfile.ZIP_STORED and member.file_size != member.compress_size:
            raise ValueError(f"{member.filename} declares two sizes")
    n_numbers = sum(member.file_size for member in members) // 8
    try:
        check_size("Its arrays", (n_numbers,), "Fit a smaller model.")
    except ValueError as error:
        raise Refusal(f"is too large to open. {error}") from None


def _array(name: str, content: bytes) -> np.ndarray:
    """Parse a member, unless its header declares another size than it has."""
    member = io.BytesIO(content)
    major, _ = npy.read_magic(member)
    header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = header(member)
    if member.tell() + math.prod(shape) * dtype.itemsize != len(content) and not dtype.hasobject:
        raise ValueError(f"{name} does not hold the {shape} numbers that it declares")
    member.seek(0)
    return npy.read_array(member, allow_pickle=False)
