"""Cells that are not plain numbers, but record a measurement: <0.5, ND or 1.5 kg."""

import re

from ppca_tfp.app.numerals import looks_like_number

_LIMIT = re.compile(r"[<>≤≥~≈]=?\s*[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
# "Nd" is neodymium.
_NO_RESULT = re.compile(
    r"(?!Nd$)(?i:n[./]?[dq]\.?|n\.a\.|b\.?d\.?l\.?|[<>]\s*[a-z]{2,4}|lo[dq]|trace|missing)"
    r"|[-–—*]+|#[A-Z/0]+[!?]"
)
# Straight after a whole number, only a known unit counts, since 2b and 3rd are labels.
_UNIT = r"[kcmµμun]?[gmlLs](/\w+)?|h|min|pp[mb]|k?Hz|k?Pa|°[CF]?|[%$€£¥*]+"
_QUANTITY = re.compile(
    r"[<>≤≥~≈$€£¥]?\s*[-+−]?"
    rf"(\d*[.,]\d+\s*[^\d\s.,]\S{{0,9}}|\d+\s[^\d\s]\S{{0,7}}|\d+({_UNIT})|[\d.,]+\s*(±|\+/-).*)"
    r"|-?[$€£¥]\s?-?[\d.,]+"
)
_BAND = re.compile(r"\d+\s?[-–]\s?\d+")


def is_result(cell: str) -> bool:
    """Say whether a cell is a number, a limit such as <0.5, or a usual mark for no result."""
    cell = cell.strip()
    return looks_like_number(cell) or bool(_LIMIT.fullmatch(cell) or _NO_RESULT.fullmatch(cell))


def are_measurements(cells: list[str]) -> bool:
    """Say whether most of a column's filled cells are results, or numbers with a unit."""
    cells = [cell.strip() for cell in cells]
    if any(map(_BAND.fullmatch, cells)):  # As in the age groups <18, 18-65 and >65.
        return False
    readings = [cell for cell in cells if is_result(cell) or _QUANTITY.fullmatch(cell)]
    amounts = [cell for cell in readings if not _NO_RESULT.fullmatch(cell)]
    n_others = len(cells) - len(readings)
    return len(amounts) > n_others
