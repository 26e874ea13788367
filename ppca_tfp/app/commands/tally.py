"""The count of what `impute` filled and what it left, over the parts of a table."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from click import echo

from ppca_tfp.app.commands.job import Job
from ppca_tfp.app.commands.printing import print_counts
from ppca_tfp.data.frames import listing
from ppca_tfp.io import Sheet
from ppca_tfp.io.columns import ERRORS, TICKS
from ppca_tfp.io.sheet import GAP_WORDS
from ppca_tfp.io.strings import is_text


class Tally:
    """Gaps by column: those filled with a level or a code, and those left."""

    def __init__(self, job: Job) -> None:
        self._job, self._words = job, set[str]()
        self._levels, self._codes, self._left = Counter[str](), Counter[str](), Counter[str]()

    def add(self, sheet: Sheet) -> None:
        """Count the gaps of one part."""
        job = self._job
        self._codes.update(sheet.measurements[list(job.codes)].isna().sum().to_dict())
        for name, reason in sheet.passed.items():
            cells = sheet.cells[name]
            if name in job.categories:
                is_gap = job.levels.column(sheet, name).isna().to_numpy()
                self._levels[name] += int(is_gap.sum())
                self._words.update(
                    str(word).strip() for word in cells.filter(is_gap).drop_null().unique()
                )
            elif reason not in (TICKS, ERRORS):
                self._left[name] += cells.null_count
                if is_text(cells.type):
                    self._left[name] += pc.is_in(cells, pa.array(GAP_WORDS)).to_numpy().sum()

    def print(self) -> None:
        """Print the totals, with the options that would change them."""
        echo(f"Filled {self._job.n_gaps + self._levels.total():,} gaps.")
        words = [word for word in GAP_WORDS if word.isalpha() and word in self._words]
        advice = f"They include {listing(words)}; if that is a level, add --valid WORD."
        print_counts("With their likeliest level", self._levels, advice if words else "")
        advice = (
            "Add --categorical NAMES if the codes have no order, or --numeric NAMES for fractions."
        )
        print_counts("With the nearest of their column's codes", self._codes, advice)
        print_counts("Left in the columns that pass through", self._left)
