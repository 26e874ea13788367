"""What a file says that a careless reader would take for something else."""

import gzip
import uuid
import warnings
import zipfile
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import ppca_tfp as pt
from ppca_tfp.data.sentinels import SentinelWarning, find_sentinels
from ppca_tfp.io import ReadOptions, read_sheet, streaming, write_sheet
from ppca_tfp.io.streaming import Stream, should_stream

ROWS = "".join(f"{200 + 7 * i} {3 + i / 10:.1f} {4.5 + i % 5 / 5:.1f}\n" for i in range(12))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        text = content if isinstance(content, str) else pd.DataFrame(content).to_csv(index=False)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def sheet_of(path, **options):
    return read_sheet(path, ReadOptions(**options))


def filled(source, output, **options):
    sheet = sheet_of(source, **options)
    write_sheet(output, sheet, np.full(sheet.measurements.shape, 0.25))
    return output


COUNTS = np.repeat(range(5), [30, 12, 5, 2, 1]).tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([12.5, 14, 9, -9999, -9999], ["-9999"]),
        ([0, 1500, 2400, -999, -999], ["-999"]),
        ([0.5, 11.9, -200, -200], ["-200"]),
        ([315.7, 410, -99.99, -99.99], ["-99.99"]),
        (np.float32([315.7, 410, -99.99, -99.99]), ["-99.99"]),
        ([1, 2, 5, 98, 98, 99, 99, 99], ["99", "98"]),
        ([1, 2, 5, 9, 9], ["9"]),
        ([3.5, 7, 1e20, 1e20], ["1e+20"]),
        ([-25, -12, 4, 30, -25], []),
        ([18, 45, 80, 99, 99], []),
        ([0, 0, 0, 21.5, 24, 26], []),
        ([-1, -1, 0, 1], []),
        ([1, 2, 3, 500, 500], []),
        ([1, 2, 3, 999], []),
        (3 * [*COUNTS, 9], []),
        (3 * [*np.negative(COUNTS), -9], []),
        (3 * [*COUNTS, -999], ["-999"]),
        (3 * [*COUNTS, 99], ["99"]),
        (COUNTS + 8 * [9], ["9"]),
        (COUNTS + 2 * [-9], ["-9"]),
        ([-999, -999], ["-999"]),
    ],
)
def test_which_numbers_are_suspected(values, codes):
    found = find_sentinels(np.array(values, float)[:, None], ["x"])
    assert [each.code for each in found] == codes


def test_a_lone_nine_in_several_columns_is_suspected_on_a_scale_but_not_among_counts():
    counts, scale = (np.tile([[*rest, 9.0]], (2, 1)).T for rest in (COUNTS, 10 * [1, 2, 3, 4, 5]))
    assert not find_sentinels(counts, "ab")
    assert find_sentinels(scale, "ab") == [("9", 2, ["a", "b"])]


@pytest.mark.parametrize("read", [read_sheet, lambda *given: Stream(*given).head])
def test_a_sentinel_must_be_settled_either_way(saved, rng, read):
    path = saved({"a": [-999, -999, *rng.normal(size=20)], "b": rng.normal(size=22)})
    with pytest.raises(ValueError, match=r"-999 is in 2 cells.*'a'.*--na=-999.*--valid=-999"):
        read(path, ReadOptions())
    assert read(path, ReadOptions(na="-999")).n_gaps == 2
    assert read(path, ReadOptions(valid="-999")).measurements.a.min() == -999


def test_fit_warns_of_a_sentinel(saved, rng):
    data = rng.normal(size=(40_000, 4))
    with warnings.catch_warnings(action="error"):
        pt.PPCA(1).fit(data)
    data[rng.random(len(data)) < 0.01, 2] = -9999
    with pytest.warns(SentinelWarning, match=r"-9999 .* column 'c'"):
        pt.PPCA(1).fit(pd.DataFrame(data, columns=list("abcd")))


def test_ticks_are_passed_through_whole_or_streamed(saved, rng, monkeypatch):
    late = [1, None] * 29 + [2, 3]
    path = saved({"a": rng.normal(size=60), "box": [1] * 40 + [1, None] * 10, "late": late})
    monkeypatch.setattr(streaming, "PART_CELLS", 30)
    for sheet in sheet_of(path), Stream(path, ReadOptions()).head:
        assert sheet.passed == {"box": "ticks and blanks"}
    assert not sheet_of(path, numeric="box").passed


def test_names_above_units_in_comments(saved):
    path = saved("#WDIR WSPD GST\n#degT m/s kn\n" + ROWS)
    with pytest.raises(ValueError, match="--header 1 or --header 2"):
        sheet_of(path)
    assert sheet_of(path, header=1).frame().shape == (12, 3)


@pytest.mark.parametrize("mark", ["", "# ", "## ", "% ", "// ", "#Fields: "])
@pytest.mark.parametrize("above", ['5" tubes, as sent\n', "1;2;3;4\n" * 300, "\n\n"], ids=len)
def test_a_named_header_is_found_under_anything(saved, above, mark):
    frame = pt.read_table(saved(f"{above}{mark}a b c\n{ROWS}"), header=above.count("\n") + 1)
    assert (frame.columns.tolist(), len(frame)) == (["a", "b", "c"], 12)


@pytest.mark.parametrize("layout", ["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M"])
def test_compact_dates_are_not_modelled_and_can_be_had_as_moments(saved, rng, layout):
    moments = pd.Series(pd.date_range("1857-01-01", periods=14, freq="MS"))
    path = saved({"begin": moments.dt.strftime(layout), "price": 190_000 + 1013 * np.arange(14)})
    assert sheet_of(path).passed == {"begin": "date"}
    assert pt.read_table(path, dates="begin").begin.tolist() == moments.tolist()


@pytest.mark.parametrize(
    "layouts",
    [
        ["%d/%m/%Y", "%H.%M.%S"],
        ["%m/%d/%Y %I:%M %p"],
        ["%Y-%m-%dT%H:%M:%S"],
        ["%d-%b-%Y", "%H:%M"],
        ["%Y", "%m", "%d", "%H"],
        ["%Y%m%d", "%H%M"],
    ],
)
def test_a_moment_in_one_column_or_several(saved, rng, layouts):
    moments = pd.Series(pd.date_range("2004-03-10 18:00", periods=20, freq="7h"))
    parts = {f"t{at}": moments.dt.strftime(layout) for at, layout in enumerate(layouts)}
    frame = pt.read_table(saved(parts | {"a": rng.normal(size=20)}), dates=",".join(parts))
    assert frame.columns.tolist() == ["t0", "a"]
    assert frame.t0.tolist() == moments.tolist()


def test_the_day_numbers_of_a_spreadsheet(saved):
    days = pt.read_table(saved("day,a\n45292,1.5\n45293.25,2\n"), dates="day").day
    assert days.tolist() == [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-02 06:00")]


def test_day_and_month_are_not_guessed(saved):
    path = saved("day,a\n01/02/2024,1.5\n,2\n03/02/2024,2.5\n")
    with pytest.raises(ValueError, match=r"'01/02/2024' could be.*--date-format"):
        pt.read_table(path, dates="day")
    days = pt.read_table(path, dates="day", date_format="%d/%m/%Y").day
    assert days[2] == pd.Timestamp("2024-02-03") and days.isna()[1]


def test_a_code_is_emptied_in_passed_columns_unless_it_could_be_a_value(saved, tmp_path):
    text = "a,none,flag,town,age\n1.5,{0},{0},{0},99\n2.5,{0},3,Oslo,20\n{1},{0},5,Bern,85\n"
    source = saved(text.format(-999, -999))
    output = filled(source, tmp_path / "out.csv", na=[-999], keep="flag,age")
    assert output.read_text() == text.format("", 0.25)
    assert sheet_of(source, na=[99, -999], keep="age").frame().age[0] == 99
    (part,) = Stream(source, ReadOptions(na=[-999], keep="flag")).parts("Reading")
    assert part.cells["flag"].to_pylist() == [None, "3", "5"]


@pytest.mark.parametrize(
    ("gap", "valid", "n_levels"), [("NA", (), 1), ("1", (), 1), ("", (), 2), ("NA", "NA", 2)]
)
def test_na_among_words_is_a_gap_unless_the_file_shows_otherwise(saved, gap, valid, n_levels):
    path = saved(f"region,a\nEU,1.5\nNA,{gap}\nEU,2.5\n")
    assert pt.read_table(path, valid=valid).region.nunique() == n_levels


def test_rows_without_a_value_are_counted(saved):
    assert "2 row(s) have no" in sheet_of(saved("n,a,b\nx,,\ny,1.5,2\nz,,\nw,2,\n")).notes[-1]


def test_a_suggested_code_is_the_whole_cell(saved, rng):
    cells = ["the probe was out of the water for cleaning", *rng.normal(size=9)]
    with pytest.raises(ValueError, match=r"Mend it; .*--keep"):
        sheet_of(saved({"a": rng.normal(size=10), "b": cells}), header=1)
    lists = sheet_of(saved({"a": rng.normal(size=10), "b": ["7;7;3", "2;2", *range(8)]}))
    assert lists.passed == {"b": "lists of numbers"}


def test_a_small_file_that_expands_is_streamed(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1.5,2.5,3.5,4.5\n" * 2**16))
    assert not should_stream(tmp_path / "a.csv.gz", None)
    monkeypatch.setattr(streaming, "MOST_CELLS_LOADED", 2**16)
    assert should_stream(tmp_path / "a.csv.gz", None)


def test_a_workbook_is_read_as_it_is_seen(tmp_path, rng):
    book, values = openpyxl.Workbook(), rng.normal(size=6)
    for sheet, names in (book.active, "pq"), (book.create_sheet("data"), ["dose", "a"]):
        for row in [list(names), *zip([1.5] * 3 + [2.5] * 3, values, strict=True)]:
            sheet.append(row)
    book.active.sheet_state, book.active = "hidden", 1
    sheet.merge_cells("A2:A4")
    sheet["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "a.xlsx")
    assert pt.read_table(tmp_path / "a.xlsx").dose.tolist() == [1.5] * 3 + [2.5] * 3
    sheet["XFD1048576"] = "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="limit"):
        pt.read_table(tmp_path / "a.xlsx")


def test_parquet_decimals_and_long_ids(tmp_path):
    ids = [1234567890123456789 + row for row in range(3)]
    columns = {
        "price": pa.array(map(Decimal, ["19.99", "-99.99", "0.35"]), pa.decimal128(10, 2)),
        "id": pa.array([None, *ids[1:]]),
        "key": pa.array(map(Decimal, ids), pa.decimal128(38, 0)),
    }
    parquet.write_table(pa.table(columns), source := tmp_path / "in.parquet")
    assert pt.read_table(source).id[1:].tolist() == ids[1:]
    book = openpyxl.load_workbook(filled(source, tmp_path / "out.xlsx", na=-99.99))
    prices, _, keys = zip(*list(book.active.values)[1:], strict=True)
    assert (prices, keys) == ((19.99, 0.25, 0.35), tuple(map(str, ids)))


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_periods_durations_and_uuids_are_spelled_out(tmp_path, name):
    months, key = (
        pd.period_range("2020-01", periods=2, freq="M"),
        uuid.uuid5(uuid.NAMESPACE_OID, ""),
    )
    frame = pd.DataFrame({"a": [1.5, None], "month": months, "wait": pd.Timedelta("1h")})
    cells = pa.Table.from_pandas(frame).append_column("u", pa.array([key.bytes] * 2, pa.uuid()))
    parquet.write_table(cells, tmp_path / "in.parquet")
    written = pt.read_table(filled(tmp_path / "in.parquet", tmp_path / name), keep="month,wait,u")
    assert written.iloc[0].tolist() == [1.5, "2020-01", "0 days 01:00:00", str(key)]


def test_parquet_keeps_consecutive_ids_and_categories_of_numbers(tmp_path, monkeypatch):
    frame = pd.DataFrame(
        {"a": pd.array([4, None, 2, 7], "Int64"), "region": pd.Categorical([30, 10, None, 30])},
        pd.RangeIndex(1001, 1005, name="patient"),
    )
    frame.to_parquet(source := tmp_path / "in.parquet")
    assert sheet_of(source).passed == {"patient": "ID", "region": "text"}
    written = pd.read_parquet(filled(source, tmp_path / "out.parquet"))
    assert (written.index.name, written.index.tolist()) == ("patient", [1001, 1002, 1003, 1004])
    assert written.a.tolist() == [4, 0.25, 2, 7]
    monkeypatch.setattr(streaming, "PART_CELLS", 4)
    parts = Stream(source, ReadOptions()).parts("Reading")
    assert [part.cells["patient"].to_pylist() for part in parts] == [[1001, 1002], [1003, 1004]]


def test_merged_cells_of_an_ods_file_fill_their_rows(tmp_path):
    def cell(value, more=""):
        kind = f'"float" office:value="{value}"' if isinstance(value, float) else '"string"'
        start = f"<table:table-cell {more} office:value-type={kind}>"
        return f"{start}<text:p>{value}</text:p></table:table-cell>"

    covered = "<table:covered-table-cell/>"
    rows = [
        cell("a") + cell("b") + cell("depth"),
        cell(1.5, 'table:number-columns-repeated="2"') + cell(7.5, 'table:number-rows-spanned="2"'),
        cell(2.5) + cell(3.5) + covered,
        cell(4.5) + cell(0.5) + "<table:table-cell/>",
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path := tmp_path / "merged.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            '<table:table table:name="One">'
            '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    np.testing.assert_array_equal(pt.read_table(path).depth, [7.5, 7.5, np.nan])


@pytest.mark.parametrize(
    ("foot", "line"),
    [(",,\nField notes,,\n", 6), ("Measured by K. Gorman,,\n", 5), ("King penguin,,\n", None)],
)
def test_a_phrase_under_the_table_is_no_observation(saved, foot, line):
    path = saved("kind,a,b\nAdelie,1.5,2\nGentoo,2.5,7\nAdelie,3.1,4\n" + foot)
    if line:
        with pytest.raises(ValueError, match=f"note.*--skip {line}"):
            pt.read_table(path)
    assert len(pt.read_table(path, skip=[line] if line else [])) == (3 if line else 4)


def test_a_workbooks_times_stay_times_and_join_their_days(tmp_path):
    book = openpyxl.Workbook()
    for row in [("day", "at", "x"), *((datetime(2021, 11, 3), time(9, n), n / 7) for n in (1, 2))]:
        book.active.append(row)
    book.save(path := tmp_path / "in.xlsx")
    written = openpyxl.load_workbook(filled(path, tmp_path / "out.xlsx")).active
    assert written["B2"].value == time(9, 1)
    pt.read_table(path).astype({"day": "M8[s]"}).to_parquet(path := tmp_path / "in.parquet")
    assert pt.read_table(path, dates="day,at").day[1] == datetime(2021, 11, 3, 9, 2)


def test_a_date_with_dots_starts_with_its_day(saved):
    path = saved("day;x\n03.11.2021;1,5\n04.11.2021;2,5\n")
    assert pt.read_table(path, dates="day").day.dt.month.tolist() == [11, 11]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1,5", "2,0"], [1.5, 2]),
        (["1,50", "2,25"], [1.5, 2.25]),
        (["1,1", "1,10"], None),
        (["1.500", "2.250"], None),
    ],
)
def test_a_kept_column_is_numbers_unless_its_spelling_matters(saved, cells, wanted):
    path = saved("x;k\n" + "".join(f"0,{n + 1};{cell}\n" for n, cell in enumerate(cells)))
    assert pt.read_table(path, keep="k", decimal=",").k.tolist() == (wanted or cells)


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_the_mark_by_which_excel_knows_utf8_is_kept(tmp_path, name):
    content = "Größe,b\n1.5,2\n3,4.5\n".encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    assert filled(tmp_path / name, tmp_path / "out.csv").read_bytes() == content
