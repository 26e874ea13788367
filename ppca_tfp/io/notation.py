"""How numbers and gaps are written: decimal commas, thousands marks and words for a gap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.io.sheet import GAP_WORDS, Grid, ReadOptions
from ppca_tfp.io.strings import end_to_end, holds_any, to_numpy
from ppca_tfp.typing import Array, Mask

_CELLS_SAMPLED, _COLUMNS_SAMPLED, _PLACES_SAMPLED = 5_000, 100, 5
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_FRACTION = r"^\s*[-+]?\d*[.,]\d+\s*$"
_NUMBER_LIKE = re.compile(
    r"\s*[-+−]?(?=[.,]?\d)(\d*|\d{1,3}([.,'’ \xa0\u202f]\d{3})+)([.,]\d*)?"
    r"([eE][-+]?\d+|[dD][-+]\d\d)?\s*"
)
# Results that are not numbers, but are no names or labels either. "Nd" is neodymium.
_LIMIT = re.compile(r"[<>≤≥~≈]=?\s*[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
NO_RESULT = re.compile(
    r"(?!Nd$)(?i:n[./]?[dq]\.?|n\.a\.|b\.?d\.?l\.?|[<>]\s*[a-z]{2,4}|lo[dq]|trace|missing)"
    r"|[-–—*]+|#[A-Z/0]+[!?]"
)


def looks_like_number(cell: str) -> bool:
    """Say whether a cell is a number in any convention."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def is_result(cell: str) -> bool:
    """Say whether a cell is a number, a limit such as <0.5, or a usual mark for no result."""
    cell = cell.strip()
    return looks_like_number(cell) or bool(_LIMIT.fullmatch(cell) or NO_RESULT.fullmatch(cell))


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
        numbers = []
        for code in (str(code).strip().lower() for code in self.na):
            if re.fullmatch(_pattern("." + self.decimal, ""), code):
                numbers.append(float(code.replace(",", ".").replace("d", "e")))
            elif all(map(looks_like_number, parts := re.split(r"[,;\s]+", code))) and parts[1:]:
                # As one code, -99,-98 would match nothing and leave both as measurements.
                raise ValueError(f"--na takes one code, not {code!r}. Repeat it for each.")
        return numbers

    def parse_plain(self, cells: pa.Array, is_plain: Mask) -> Array:
        """Cast the cells (n,) that are marked plain, and give NaN for the rest.

        Raise ArrowInvalid if one of them proves to need `parse`.
        """
        data = cells.buffers()[2]
        if self.decimal == ",":
            # Swapping the marks makes a point fail, rather than pass as a decimal mark.
            data = pa.py_buffer(data.to_pybytes().translate(bytes.maketrans(b",.", b".,")))
        buffers = [pa.py_buffer(np.packbits(is_plain, bitorder="little")), cells.buffers()[1], data]
        return to_numpy(pa.Array.from_buffers(cells.type, len(cells), buffers).cast(pa.float64()))

    def parse(self, cells: pa.Array) -> tuple[Array, Mask]:
        """Return cells (n,) as numbers, or NaN, and which of them are neither number nor gap."""
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        is_word = ~to_numpy(pc.is_in(text, pa.array([None, *self.gap_words], text.type)))
        values = np.full(len(text), np.nan)
        # Patterns are slow, so they are spared the gaps and whatever starts with a letter.
        is_lettered = pc.and_(pc.greater_equal(text, "a"), pc.less(text, "{"))
        is_lettered = pc.and_not(is_lettered, pc.starts_with(text, "inf")).fill_null(True)
        places = np.flatnonzero(is_word & ~to_numpy(is_lettered))
        if len(places):
            text = _in_ascii(text.take(places))
            marks = " '’" + _OTHER_MARK[self.decimal] * self.is_grouped
            is_number = pc.match_substring_regex(text, _pattern(self.decimal, marks))
            digits = pc.replace_substring_regex(text.filter(is_number), f"[{marks}]", "")
            digits = pc.replace_substring(digits, "d", "e")  # Fortran writes 1.0D+03.
            places = places[to_numpy(is_number)]
            values[places] = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
            is_word[places] = False
        return values, is_word


def find_notation(grid: Grid, options: ReadOptions) -> Notation:
    """Take the decimal mark that most cells prove: 1,5 and 0,125 prove a comma, 1,125 nothing."""
    if options.decimal or grid.style is None:
        return Notation(options.decimal or ".", options.decimal is not None, options.na)
    sample, has_semicolons = _sample(grid.cells), grid.style.separator == ";"
    if not has_semicolons and not holds_any(sample, ","):
        return Notation(na=options.na)
    if has_semicolons and not len(_matching(sample, _FRACTION)):
        # Such files often have decimal commas, so a few rows without fractions settle nothing.
        columns = (end_to_end([column]) for column in grid.cells.columns)
        fractions = [_matching(cells, _FRACTION) for cells in columns if holds_any(cells, ".,")]
        sample = pa.concat_arrays([sample, *fractions])
    text = _in_ascii(pc.utf8_lower(pc.utf8_trim_whitespace(sample.drop_null())))
    is_unclear = pc.match_substring_regex(text, _EITHER_WAY)
    proofs = {}
    for mark, other in _OTHER_MARK.items():
        marked = text.filter(pc.and_not(pc.match_substring(text, mark), is_unclear))
        proofs[mark] = _matching(marked, _pattern(mark, " '’" + other))
    decimal = "," if len(proofs[","]) > len(proofs["."]) else "."
    if has_semicolons and not len(proofs[decimal]) and is_unclear.true_count:
        raise ValueError(
            f"{text.filter(is_unclear)[0].as_py()!r} could have a decimal mark or a thousands "
            "mark. Name the decimal mark: --decimal '.' or --decimal ','."
        )
    return Notation(decimal, holds_any(proofs[decimal], _OTHER_MARK[decimal]), options.na)


def _sample(cells: pa.Table) -> pa.Array:
    """Return the cells of a few runs of rows, spread over the table."""
    if cells.num_columns > _COLUMNS_SAMPLED:
        cells = cells.select(range(_COLUMNS_SAMPLED))
    n_rows = _CELLS_SAMPLED // cells.num_columns
    if len(cells) > n_rows:
        length = n_rows // _PLACES_SAMPLED
        starts = np.linspace(0, len(cells) - length, _PLACES_SAMPLED).astype(int)
        cells = pa.concat_tables(cells.slice(start, length) for start in starts)
    return end_to_end(cells.columns)


def _pattern(decimal: str, marks: str) -> str:
    grouped = rf"|[1-9]\d{{0,2}}([{marks}]\d{{3}})+" if marks else ""
    unsigned = rf"((\d+{grouped})([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+|d[-+]\d\d)?"
    return rf"^[-+]?({unsigned}|inf|infinity)$"


def _in_ascii(text: pa.Array) -> pa.Array:
    """Make full-width digits, no-break spaces and the typographic minus plain."""
    if pc.string_is_ascii(text).false_count == 0:
        return text
    # Normalising would turn a footnote mark or a power, as in 10², into another digit.
    text = pc.replace_substring_regex(text, r"\p{No}", "^")
    return pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-")


def _matching(cells: pa.Array, pattern: str) -> pa.Array:
    return cells.filter(pc.match_substring_regex(cells, pattern))
