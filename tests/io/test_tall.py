"""A long text file, whose numbers Arrow converts as it splits them, reads as a short one does."""

import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.io import reading, text

ROWS = "a,n,town\n" + "".join(
    f"{i % 17 / 4 if i % 5 else ''},{i * 7 % 23},{['Oslo', 'NA', 'Bern', ''][i % 4]}\n"
    for i in range(300)
)
WORDED = ROWS.replace("\n,", "\nNA,")


def outcome(path, **options):
    try:
        found = pt.read_table(path, **options)
    except ValueError as error:
        return pd.DataFrame({"error": [str(error)]})
    return found if isinstance(found, pd.DataFrame) else found.table.assign(is_measured=True)


@pytest.mark.parametrize(
    ("content", "options", "is_quick"),
    [
        (ROWS, {}, True),
        (WORDED, {}, True),
        (WORDED, {"valid": "NA", "na": 7}, True),
        ("\ufeff" + ROWS.replace(",", ";").replace(".", ",").replace("Bern", "Köln"), {}, True),
        (ROWS + "1.5,N/A,Oslo\n", {}, True),
        (ROWS + "1.5,007,Oslo\n", {}, False),
        (ROWS + '1.5,"007",Oslo\n', {}, False),
        (ROWS + "lost,2,Oslo\n", {}, False),
        (ROWS + "inf,2,Oslo\n", {}, False),
        (ROWS + ",,\n", {}, False),
        (WORDED + "NA,NA,\n", {}, False),
        (ROWS + "1.5,1234567890123456789,Oslo\n" * 400, {}, False),
        (ROWS + "<0.5,2,Oslo\n", {}, True),
    ],
    ids=range(13),
)
def test_the_result_is_that_of_reading_text(tmp_path, monkeypatch, content, options, is_quick):
    (path := tmp_path / "tall.csv").write_text(content, "utf-8")
    wanted = outcome(path, **options)
    monkeypatch.setattr(reading, "_CELLS_PROBED", 100)
    monkeypatch.setattr(reading, "_FEWEST_TALL_CELLS", 1)
    if is_quick:
        monkeypatch.delattr(reading, "_read")
    pd.testing.assert_frame_equal(outcome(path, **options), wanted, check_exact=True)


def test_a_leading_zero_is_found_at_any_edge_of_a_block(monkeypatch):
    monkeypatch.setattr(text, "_BYTES_SEARCHED", 4)
    for n in np.arange(1, 10):
        assert text._has_leading_zero(b"1" * n + b",07\n", 0, ",")
        assert not text._has_leading_zero(b"1" * n + b"07,0,0.07\n", 0, ",")
    assert text._has_leading_zero(b"a\n07", 2, ",")
