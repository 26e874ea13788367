"""Text to numbers and back: gaps, decimal commas and thousands marks, many cells at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.typing import Array, Mask

#: In any letter case. "-" and "none" are left out, since they often stand for zero.
GAP_WORDS = ("", "NA", "N/A", "NaN", "-nan", "null", "?", "#N/A", "<NA>", ".", "\\N")

_SIGNIFICANT_DIGITS = 7
_EXACT_POWERS_OF_TEN = 22
_NUMBER_LIKE = re.compile(
    r"[-+−]?(?=[.,]?\d)(\d*|\d{1,3}([.,'’ \xa0\u202f]\d{3})+)([.,]\d*)?"
    r"([eE][-+]?\d+|[dD][-+]\d\d)?"
)
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_OTHER_MARK = {".": ",", ",": "."}


def looks_like_number(cell: str) -> bool:
    """Say whether a cell is a number in any convention, which tells data from names."""
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers.

    decimal : "." or ",".
    is_grouped : whether the other mark is known to separate thousands.
    na : the user's codes for a gap.
    """

    decimal: str = "."
    is_grouped: bool = False
    na: Sequence[str | float] = ()

    @cached_property
    def gap_words(self) -> set[str]:
        """Every text that marks a gap, in lower case."""
        return {str(word).strip().lower() for word in (*GAP_WORDS, *self.na)}

    @cached_property
    def gap_codes(self) -> list[float]:
        """The codes that are numbers, so that -200 also matches -200.0."""
        codes = [str(code).strip().lower().replace(",", ".").replace("d", "e") for code in self.na]
        return [float(code) for code in codes if re.fullmatch(_pattern(".", ""), code)]

    def parse_plain(self, cells: pa.Array) -> Array:
        """Return cells (n,) as numbers; raise ArrowInvalid unless all are tidy numbers or gaps."""
        if self.decimal == ",":
            # Swapping the marks makes a point fail, rather than pass as a decimal mark.
            validity, offsets, data = cells.buffers()
            swapped = pa.py_buffer(data.to_pybytes().translate(bytes.maketrans(b",.", b".,")))
            buffers = [validity, offsets, swapped]
            cells = pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
        return _as_array(cells.cast(pa.float64()))

    def parse(self, cells: pa.Array) -> tuple[Array, Mask]:
        """Return cells (n,) as numbers, or NaN, and which of them are neither number nor gap."""
        # Words and codes repeat, so each distinct text is examined once.
        coded = pc.dictionary_encode(cells.fill_null(""))
        text = pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary))
        is_gap = pc.is_in(text, pa.array(self.gap_words, text.type))
        text = _tidy(text)
        marks = " '’" + _OTHER_MARK[self.decimal] * self.is_grouped
        is_number = pc.and_not(_matches(text, _pattern(self.decimal, marks)), is_gap)
        digits = pc.replace_substring_regex(text.filter(is_number), f"[{marks}]", "")
        values = np.full(len(text), np.nan)
        digits = pc.replace_substring(digits, "d", "e")  # Fortran writes 1.0D+03.
        numbers = pc.replace_substring(digits, ",", ".").cast(pa.float64())
        values[_as_array(is_number)] = _as_array(numbers)
        positions = _as_array(coded.indices)
        return values[positions], ~_as_array(pc.or_(is_number, is_gap))[positions]


def marked(cells: pa.Array) -> pa.Array:
    """Return the cells that are digits with one point or comma."""
    return cells.filter(_matches(cells, r"^\s*[-+]?\d*[.,]\d+\s*$"))


def infer_notation(sample: pa.Array, separator: str, na: Sequence[str | float]) -> Notation:
    """Take the decimal mark that most cells prove: 1,5 and 0,125 prove a comma, 1,125 nothing."""
    text = _tidy(pc.utf8_lower(pc.utf8_trim_whitespace(sample.drop_null())))
    is_unclear = _matches(text, _EITHER_WAY)
    clear = text.filter(pc.invert(is_unclear))
    proofs = {}
    for mark, other in _OTHER_MARK.items():
        holding = clear.filter(pc.match_substring(clear, mark))
        proofs[mark] = holding.filter(_matches(holding, _pattern(mark, " '’" + other)))
    decimal = "," if len(proofs[","]) > len(proofs["."]) else "."
    if separator == ";" and not len(proofs[decimal]) and is_unclear.true_count:
        raise ValueError(
            f"{text.filter(is_unclear)[0].as_py()!r} could have a decimal mark or a thousands "
            "mark. Name the decimal mark: --decimal '.' or --decimal ','."
        )
    is_grouped = pc.match_substring(proofs[decimal], _OTHER_MARK[decimal]).true_count > 0
    return Notation(decimal, is_grouped, na)


def column_spread(values: Array) -> Array:
    """Return the range (D,) of each column's numbers."""
    return np.fmax.reduce(values, initial=-np.inf) - np.fmin.reduce(values, initial=np.inf)


def rounded(values: Array, spread: Array) -> Array:
    """Keep 7 digits of each value, or of its column's `spread` where that is smaller."""
    with np.errstate(all="ignore"):
        size = np.minimum(np.abs(values), spread)
        places = np.maximum(_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(size)), 0)
        factor = 10.0**places
        is_roundable = (places <= _EXACT_POWERS_OF_TEN) & (np.abs(values) * factor < 2**53)
        return np.where(is_roundable, np.rint(values * factor) / factor, values)


def as_text(column: pa.Array, decimal: str) -> pa.Array:
    """Write a column of any type as strings, with this decimal mark in its numbers."""
    if column.type == pa.string():
        return column
    text = column.cast(pa.string())
    has_fraction = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    return pc.replace_substring(text, ".", decimal) if has_fraction and decimal != "." else text


def _pattern(decimal: str, marks: str) -> str:
    grouped = rf"|[1-9]\d{{0,2}}([{marks}]\d{{3}})+" if marks else ""
    unsigned = rf"((\d+{grouped})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+|d[-+]\d\d)?"
    return rf"^[-+]?({unsigned}|inf|infinity)$"


def _tidy(text: pa.Array) -> pa.Array:
    """Make full-width digits, no-break spaces and the typographic minus plain."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    # Normalising would turn a footnote mark or a power, as in 10², into another digit.
    text = pc.replace_substring_regex(text, r"\p{No}", "^")
    return pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-")


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def _as_array(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)
