"""How numbers and gaps are written: decimal commas, thousands marks and words for a gap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.caching import cached_property
from ppca_tfp.io.sheet import GAP_WORDS, Grid, ReadOptions
from ppca_tfp.io.strings import end_to_end, holds_any, is_text, to_numpy
from ppca_tfp.typing import Array, Mask

_CELLS_SAMPLED, _COLUMNS_SAMPLED, _PLACES_SAMPLED = 5_000, 100, 5
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_SIGN = r"^\s*[<>≤≥]=?\s*"
_FRACTION = r"^[\s<>≤≥=]*[-+]?\d*[.,]\d+\s*$"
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


def is_limit(cell: str) -> bool:
    """Say whether a cell is a limit, such as <0.5."""
    return _LIMIT.fullmatch(cell.strip()) is not None


def is_result(cell: str) -> bool:
    """Say whether a cell is a number, a limit such as <0.5, or a usual mark for no result."""
    cell = cell.strip()
    return looks_like_number(cell) or is_limit(cell) or bool(NO_RESULT.fullmatch(cell))


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers.

    decimal : "." or ",".
    is_grouped : whether the other mark is known to separate thousands.
    na : the user's codes for a gap. "<*" and ">*" stand for every cell with that sign.
    censored : those of them that mark a cell beyond a limit.
    """

    decimal: str = "."
    is_grouped: bool = False
    na: Sequence[str | float] = ()
    censored: Sequence[str | float] = ()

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

    def parse_limits(self, cells: pa.Array, is_word: Mask) -> tuple[np.ndarray, Array, Mask]:
        """Find the cells (n,) that lie beyond a limit, among those that `parse` has seen.

        Return each one's side (-1 below, 1 above, else 0), its limit if it states one, and
        `is_word` without the cells that "<*" or ">*" makes gaps.
        """
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        codes = pa.array([str(code).strip().lower() for code in self.censored], text.type)
        is_code, text = to_numpy(pc.is_in(text, codes)), _in_ascii(text)
        is_under, is_over = (
            to_numpy(pc.match_substring_regex(text, s)) for s in ("^[<≤]", "^[>≥]")
        )
        is_word = is_word & ~(is_under & ("<*" in self.na)) & ~(is_over & (">*" in self.na))
        places, limits = np.flatnonzero(is_word & (is_under | is_over)), np.full(len(text), np.nan)
        rest = pc.replace_substring_regex(text.take(places), _SIGN, "")
        found = Notation(self.decimal, self.is_grouped).parse(rest)[0]
        # Limits are typed by hand, so <0,5 may stand among numbers that a spreadsheet wrote.
        if (
            is_open := np.isnan(found) & ~to_numpy(pc.match_substring_regex(rest, _EITHER_WAY))
        ).any():
            found[is_open] = Notation(_OTHER_MARK[self.decimal]).parse(rest.filter(is_open))[0]
        limits[places] = np.where(np.isfinite(found), found, np.nan)
        return np.where(is_over, 1, -1) * (is_code | ~np.isnan(limits)), limits, is_word


def find_notation(grid: Grid, options: ReadOptions) -> Notation:
    """Return how the grid writes its numbers and gaps."""
    return Notation(*_find_marks(grid, options), options.gap_codes, options.censored)


def _find_marks(grid: Grid, options: ReadOptions) -> tuple[str, bool]:
    """Take the decimal mark that most cells prove: 1,5 and 0,125 prove a comma, 1,125 nothing."""
    if options.decimal or grid.style is None:
        return options.decimal or ".", options.decimal is not None
    if not all(map(is_text, grid.cells.schema.types)):  # The mark has converted some columns.
        return grid.style.decimal, False
    sample, has_semicolons = _sample(grid.cells), grid.style.separator == ";"
    if not has_semicolons and not holds_any(sample, ","):
        return ".", False
    if has_semicolons and not len(_matching(sample, _FRACTION)):
        # Such files often have decimal commas, so a few rows without fractions settle nothing.
        columns = (end_to_end([column]) for column in grid.cells.columns)
        fractions = [_matching(cells, _FRACTION) for cells in columns if holds_any(cells, ".,")]
        sample = pa.concat_arrays([sample, *fractions])
    text = _in_ascii(pc.utf8_lower(pc.utf8_trim_whitespace(sample.drop_null())))
    text = pc.replace_substring_regex(text, _SIGN, "") if holds_any(text, "<>≤≥") else text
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
    return decimal, holds_any(proofs[decimal], _OTHER_MARK[decimal])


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
