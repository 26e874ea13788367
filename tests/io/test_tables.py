import gzip
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.io import ReadOptions, read_sheet

NAN = np.nan
CLEAN = "town,a,b,c\nZürich,1.5,1234.5,-3\nOslo,,0.25,14\nLyon,7.75,987,\nBern,2,3.5,6\n"
NUMBERS = [[1.5, 1234.5, -3], [NAN, 0.25, 14], [7.75, 987, NAN], [2, 3.5, 6]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_sheet(tmp_path / name, ReadOptions(**options))

    return from_text


def columns(**values):
    return pd.DataFrame(values).to_csv(index=False)


SAME_TABLE = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "Excel's sep line": "sep=;\n" + EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "Fortran exponents": CLEAN.replace("1234.5", "1.2345D+03").replace("0.25", "2.5d-01"),
    "typographic minus": CLEAN.replace("-", "−"),
    "spaces after commas": CLEAN.replace(",", ", ").replace("Oslo", '"Oslo, N"'),
    "aligned": CLEAN.replace(",,", ",NA,").replace(",\n", ",NA\n").replace(",", "   "),
    "aligned, decimal commas": EUROPEAN.replace(";;", ";?;")
    .replace(";\n", ";?\n")
    .replace(";", " "),
    "title": "Survey, spring 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\nExported,2024,,\n,,,\n" + CLEAN,
    "group names": ",size,size,count\n" + CLEAN,
    "comments": '# 5" tubes, as sent\n#\n' + CLEAN.replace("Lyon", "# checked\nLyon") + "# end\n",
    "header in a comment": "# " + CLEAN,
    "blank lines": CLEAN.replace("Lyon", "\n  \n,,,\nLyon") + ",,,\n\n",
    "empty trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing separator below the header": "town,a,b,c\n" + BODY.replace("\n", ",\n"),
    "R's row names": "a,b,c\n" + BODY,
    "line break in a cell": CLEAN.replace("Oslo", '"Oslo,\nNorway"'),
} | {
    word: CLEAN.replace(",,", f",{word},")
    for word in ["NA", "na", "NaN", "null", "NULL", "?", "#N/A", "n/a", " ", "."]
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_of_saving_give_the_same_numbers(read, text):
    sheet = read(text)
    assert sheet.measurements.columns.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(sheet.measurements, NUMBERS)
    assert sheet.labels().iloc[:, 0].tolist()[::3] == ["Zürich", "Bern"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).labels().town[0] == "Zürich"


def test_gzip_whole_and_truncated(read):
    packed = gzip.compress(CLEAN.encode())
    np.testing.assert_array_equal(read(packed, "table.CSV.GZ").measurements, NUMBERS)
    with pytest.raises(ValueError, match=r"table\.csv\.gz.*[Tt]runcated"):
        read(packed[:-20], "table.csv.gz")


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "# A note\n" + BODY,
        "Survey\n" + BODY,
        "Genf,,,\n" + BODY,
        "1,2,3\n4,5,6\n7,8,9\n1,2,2\n",
    ],
)
def test_no_row_is_taken_for_a_header(read, text):
    sheet = read(text)
    assert sheet.header is None
    assert len(sheet.measurements) == sum("," in line for line in text.splitlines())


@pytest.mark.parametrize(
    "names",
    [
        [0, 1, 2],
        [2019, 2020],
        [2000, 2010, 2020],
        ["id", 400, 410, 420],
        list(np.geomspace(1, 9, 9).round(2)),
    ],
)
def test_numbers_as_column_names(read, rng, names):
    frame = pd.DataFrame(rng.normal(size=(12, len(names))), columns=names)
    sheet = read(frame.to_csv(index=False))
    assert sheet.header == list(map(str, names))
    assert len(sheet.measurements) == 12


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (CLEAN.replace("7.75", "~0.1"), r"'a' holds '~0.1' in line 4.*--na", {"na": ["~0.1"]}),
        (CLEAN.replace("7.75", "inf"), "'a' holds 'inf' in line 4", {"na": ["inf"]}),
        (CLEAN.replace("7.75", "10²"), "'10²' in line 4", {"keep": ["a"]}),
        (CLEAN.replace("-3", "(3)"), r"'c' holds '\(3\)' in line 2", {"keep": ["c"]}),
        (CLEAN.replace("Lyon,7.75,987,", "\n\nLyon,7,-,"), "'-' in line 6", {"na": ["-"]}),
        ("a,b\nND,1\nND,2\nND,3\n0.5,5\nND,1\n", "'ND' in line 2 .and 3 more", {"na": ["ND"]}),
        (CLEAN.replace("Zü", ",m,kg,s\nZü"), "--skip 2", {"skip": [2]}),
        (CLEAN + "Total,11.25,2225.25,17\n", "total.*--skip 6", {"skip": [6]}),
        (
            CLEAN + ",,,\nMin,1.5,0.25,-3\nMean,3.75,556.3,5.67\nSD,3.5,648,8.5\n",
            "Line 7.*--skip 7 --skip 8 --skip 9",
            {"skip": [7, 8, 9]},
        ),
        ("a,b\n" + "1.5,2\n2,3\n" * 3 + "10.5,15\n", "total.*--skip 8", {"skip": [8]}),
        (CLEAN + "Source: our lab,,,\n* dry weight,,,\n", "--skip 6 --skip 7", {"skip": [6, 7]}),
        (CLEAN.replace("Lyon", "# new lamp,,,\nLyon"), "note.*--skip 4", {"skip": [4]}),
        (CLEAN.replace("Zü", "Town,Why,How,Who\n,Q1,Q2,Q3\nZü"), "2 --skip 3", {"skip": [2, 3]}),
        ("a,b\n1.5,2,7\n2.25,3,1\n0.5,4,4\n", "Line 1 has 2 field", {"skip": [1]}),
        (CLEAN.replace("987,", "987"), "Line 4 has 3 field", {"skip": [4]}),
        (CLEAN.replace("987,", "987,1,2"), "Line 4 has 5 field", {"skip": [4]}),
        ("1,2\n3,9,5\n6,2,8\n1,1,0\n", "Line 1 has 2 field", {"skip": [1]}),
        ("a;b\n1.234;5\n2.500;7\n", "'1.234'.*--decimal", {"decimal": ","}),
        ('a,b\n"1,234",5.5\n"2,500",7\n', "'1,234'.*--decimal", {"decimal": "."}),
        ("a;b\n1.234;5,5\n2.500;7,5\n", "'1.234'.*--decimal", {"decimal": ","}),
        ("1,2,3\n5,1,4\n2,2,5\n3,1,1\n", "Line 1 could be.*--header", {"header": 0}),
        ("ND,<1,1\n1,2,7\n3.5,1,1\n", "'ND' in line 1.*--na.*--header 1", {"na": ["ND", "<1"]}),
        ("a,b\n1,5,2,5\n3,5,4,25\n", "Line 1 has 2 field", {"skip": [1]}),
        ("c,a,b\n#f00,1.5,2\n#0f0,3\nred,4,4\n", "Line 3 has 2 field", {"skip": [3]}),
        ("a,b\n1,2.5\n3,4\n\nx,y,z\n" + "1,2.5,3\n" * 9, "--header 5", {"header": 5}),
        ('a,b,c\n1,2,"tall\n3,4,x\n5,6,y\n', "quote.*line 2", {"skip": [2]}),
    ],
)
def test_what_is_unclear_names_the_option_that_settles_it(read, text, message, options):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **options).measurements.size


ROWS = "s1,4.5,5.5,4\ns2,4.25,,4.5\ns3,2.5,4.75,3\n"


@pytest.mark.parametrize("header", [",Pb,Cd,Hg\n", "id,x,x,y\n", "id,x,,y\n", ",x,x,y\n", ""])
@pytest.mark.parametrize(
    "row", ["s0,<0.1,<0.5,<0.2", "Oslo,bdl,nd,ND", "s0,lost,spilt,dry", "Oslo,1.50,lost,lost"]
)
def test_a_first_row_of_stray_words_is_not_taken_for_the_header(read, header, row):
    text = f"{header}{row}\n{ROWS}"
    if header and "<" in row:
        assert read(text).qualifiers.below.to_numpy()[0].tolist() == [0.1, 0.5, 0.2]
    else:
        with pytest.raises(ValueError, match=r"--na|--header"):
            read(text)
    sheet = read(text, na=[cell for cell in row.split(",")[1:] if cell != "1.50"])
    assert sheet.header == (header.strip().split(",") if header else None)
    assert sheet.measurements.shape == (4, 3)


@pytest.mark.parametrize(
    "text",
    [
        "Oslo,spilt,spilt\nBern,1.5,2\nLyon,3,1\n",
        "spilt,spilt\n1.5,2\n3,1\n",
        "Oslo,failed\nBern,1.5\nLyon,3\n",
        "Oslo,spilt,dry\nBern,1.5,2\nOslo,3,1\n",
        "Oslo,spilt,dry\nBern,1.5,2\nLyon,dry,1\nGenf,4,4\n",
        "Oslo,spilt,dry,?\nBern,1.5,2,7\nLyon,3,1,1\n",
        "Al,spilt,red,yes\nBo,1.5,red,no\nCy,3,blue,yes\n",
        "spilt,1,2,3\n4.5,3,9,7\n2.5,1,0,4\n",
    ],
)
def test_a_first_row_that_resembles_the_rest_is_not_lost(read, text):
    with pytest.raises(ValueError, match=r"Line 1 could be.*--header 1, or --header 0"):
        read(text)
    sheet = read(text, header=0, na=["spilt", "dry", "failed"])
    assert len(sheet.measurements) == text.count("\n")
    assert len(read(text, header=1, na="dry").measurements) == text.count("\n") - 1


@pytest.mark.parametrize(
    "header", ["id,Ca,Na,K", "team,won,lost,tied", "s1x,a,b,c", "sample,ctl,ctl,ctl"]
)
def test_names_that_resemble_a_row(read, header):
    assert read(f"{header}\n{ROWS}").header == header.split(",")


@pytest.mark.parametrize(
    "note", ["Error in f(x, y) :\n  rows differ: 5, 6, 7, 8\n", "Up to 1,272,000 were\nlost, 12"]
)
def test_prose_with_line_breaks_and_numbers_is_one_cell(read, note):
    assert read(columns(a=[1.5, 2], note=[note, "x"])).labels().note.tolist() == [note, "x"]


@pytest.mark.parametrize(
    "text", ['n,a,b\n"x,1,2\n"y",3,4\n"z",5,7\n', 'a,b,n\n1,2,"\n3,4,"\n5,7,z\n']
)
def test_a_quote_that_a_later_row_closes_loses_no_row(read, text):
    with pytest.raises(ValueError, match=r"quote.*line 2"):
        read(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('1.5,"2,3\n4,5,6\n7,8,1\n', "quote.*line 1"),
        ("a\n0.5\n2\n#\n", "'#' in line 4"),
        ("5.5;7.25\ninf;3\n", "'inf' in line 2"),
        ("a,b\n1.5,inf\n2,inf\n", "'inf' in line 2"),
    ],
)
def test_a_fault_in_a_tiny_file_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_table_of_prose_is_not_split_at_its_spaces(read):
    text = "key,meaning\nage,age in 1971\nwt,weight in kg in 1982 or so\nsex,1 if female here\n"
    assert read(text).frame().shape == (3, 2)


def test_a_comment_as_wide_as_the_table_is_no_row(read):
    text = "a b c\n1.5 2 3\n# checked twice\n4 5 1\n"
    np.testing.assert_array_equal(read(text).measurements, [[1.5, 2, 3], [4, 5, 1]])


def test_a_last_row_graded_average_is_no_total(read):
    assert len(read("a,grade\n1.5,average\n2.5,good\n2,average\n").measurements) == 3
    assert len(read("a,name\n1.5,Al\n2.5,Bo\n2,Max\n").measurements) == 3


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", 45292 + 7 * np.arange(12), "date"),
        ("x", 45292 + np.arange(12) / 24, "date"),
        ("visit", [45300, 44012, 45777] * 4, "date"),
        ("DOB", [21300, 30412, 17777] * 4, "date"),
        ("start date", [45300.5, 44012.25, 45777] * 4, "date"),
        ("visit", [1, 2, 3] * 4, None),
        ("salary", [45300, 44012, 45777] * 4, None),
        ("salary", 40000 + 500 * np.arange(12), None),
        ("age", ["<40", ">=40"] * 6, "text"),
        ("dose", ["5mg", "10mg", "20mg"] * 4, "text"),
    ],
)
def test_spreadsheet_dates_and_named_groups_are_not_modelled(read, rng, name, values, reason):
    assert read(columns(a=rng.normal(size=12), **{name: values})).passed.get(name) == reason


@pytest.mark.parametrize("separator", [",", ", ", "\t", "   "])
def test_a_table_of_several_blocks(read, rng, separator):
    frame = pd.DataFrame(rng.normal(size=(700, 400)).round(2)).add_prefix("x")
    frame = frame.mask(rng.random(frame.shape) < 0.2)
    whole = frame.assign(x7="2024-01-02", x390=["5"] * 699 + ["05"])
    sheet = read(whole.to_csv(index=False, na_rep="NA").replace(",", separator))
    assert sheet.passed == {"x7": "date", "x390": "ID"}
    np.testing.assert_array_equal(sheet.measurements, frame.drop(columns=["x7", "x390"]))


@pytest.mark.parametrize("header", [",a,b,c", "id,x,x,y"])
def test_two_lines_that_could_be_the_header(read, header):
    with pytest.raises(ValueError, match="--header 1 or --header 2"):
        read(f"{header}\nOslo,lost,spilt,dry\n{ROWS}")


@pytest.mark.parametrize("header", ["id,<18,18-65,>65", "id,Nd,Nd,Nd", "s,1 h,2 h,4 h", ",x,x,y"])
def test_names_that_resemble_results(read, header):
    assert read(f"{header}\n{ROWS}").header == header.split(",")


@pytest.mark.parametrize(
    "names", ["age,weight,dead", "age,dead", "age,weight,dead,airbag", "dead,age,airbag"]
)
def test_a_column_may_be_named_after_one_of_its_levels(read, rng, names):
    table = {
        "age": rng.integers(16, 90, 12),
        "weight": rng.normal(70, 9, 12).round(1),
        "dead": ["alive", "alive", "dead"] * 4,
        "airbag": ["none", "airbag"] * 6,
    }
    sheet = read(columns(**{name: table[name] for name in names.split(",")}))
    assert (sheet.header, len(sheet.measurements)) == (names.split(","), 12)


@pytest.mark.parametrize("first", ["Oslo,lost,dry", "Oslo,spilt,spilt", "Oslo,ND,dry"])
def test_a_first_row_of_mishaps_is_not_lost_from_a_long_table(read, first):
    with pytest.raises(ValueError, match="Line 1 could be"):
        read(first + "\nBern,1.5,2\nOslo,3,1" * 6)


def test_a_table_of_words_keeps_its_first_row(read):
    assert read(",x,x\nOslo,red,tall\nBern,blue,low\n").frame().shape == (2, 3)


@pytest.mark.parametrize(
    "cells",
    [
        ["26", "<0.55 mg", "<0.31 mg", "", "<0.29 mg"],
        ["1.5 kg", "2.5 kg", "", "3 kg", "4.25 kg"],
        ["12mg", "15mg", "7mg", "", "9mg"],
        ["3", "ND", "BDL", "<LOD", "n.d."],
        ["3e-5", "ND", "BDL", "<LOD", "n.d."],
        ["'1.5", "'2.25", "", "'3", "'4.5"],
        ["5%", "7%", "ND", "8%", "9%"],
        ["1.5 ± 0.2", "2 ± 1", "", "3.5 ± 0.1", "4 ± 2"],
    ],
)
def test_measurements_are_not_passed_through_as_text(read, rng, cells):
    text = columns(a=rng.normal(size=5), b=cells)
    with pytest.raises(ValueError, match=r"Column 'b' holds.*--keep"):
        read(text)
    assert read(text, keep="b").labels().b[0] == cells[0]


@pytest.mark.parametrize(
    "cells",
    [["1st", "2nd", "3rd"], ["1a", "2b", "2c"], ["<18", "18-65", ">65"], ["+", "-", "-"]],
)
def test_labels_with_digits_or_signs_are_text(read, rng, cells):
    assert read(columns(a=rng.normal(size=3), b=cells)).passed == {"b": "text"}


@pytest.mark.parametrize(
    "levels",
    [
        ["<12 yrs", "12 yrs", "13-15 yrs", "16 yrs", ">16 yrs", ""],
        ["<1.5kg", "1.5-2kg", ">2kg"],
        ["0", "1", "2", "3-5", "6+"],
        ["1", "2", "3 or more"],
        ["<12 yrs", "12 yrs", ">12 yrs", ""],
    ],
)
def test_bands_are_text(read, rng, levels):
    cells = levels * 8
    assert read(columns(a=rng.normal(size=len(cells)), b=cells)).passed == {"b": "text"}


@pytest.mark.parametrize(
    "cells",
    [["1", "2", "3"] * 8 + ["2-3"], [*map(str, range(40)), *["2-3"] * 5], ["1.5", "2", "oops"]],
)
def test_a_stray_among_numbers_is_reported(read, rng, cells):
    with pytest.raises(ValueError, match=r"Column 'b' holds.*--categorical 'b'"):
        read(columns(a=rng.normal(size=len(cells)), b=cells))


def test_a_few_values_with_a_recurring_limit_are_numbers(read, rng):
    sheet = read(columns(a=rng.normal(size=32), b=["<0.5", "0.5", "1", "1.5"] * 8))
    assert sheet.passed == {}
    assert sheet.qualifiers.below.b.dropna().tolist() == [0.5] * 8


@pytest.mark.parametrize(
    ("first", "passed"),
    [
        ([0, 5, 10, 20, 40, 80, 160, 320, 640], {}),
        ([79362, 54923, 79788, 30597, 51902, 34717, 41000, 66120, 28450], {}),
        ([1, 2, 3, 4, 17, 18, 19, 20, 21], {"x": "ID"}),
    ],
)
def test_a_first_column_is_an_id_only_if_it_counts(read, rng, first, passed):
    assert read(columns(x=first, y=rng.normal(size=9))).passed == passed


def test_a_repeated_header_is_named_as_a_line_to_skip(read):
    with pytest.raises(ValueError, match=r"'a' in line 6.*--skip 6"):
        read(CLEAN + CLEAN, header=1)


def test_a_last_row_of_a_doubling_series_is_no_total(read):
    series = 2.0 ** np.arange(20)
    assert len(read(columns(a=series, b=series / 8)).measurements) == 20


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_the_index_of_a_filtered_frame_is_not_modelled(tmp_path, rng, name):
    index = pd.Index([40, 3, 17, 95, 8], name="well" if name == "a.parquet" else None)
    frame = pd.DataFrame(rng.normal(size=(5, 2)), index, ["a", "b"])
    save = {"a.csv": frame.to_csv, "a.xlsx": frame.to_excel, "a.parquet": frame.to_parquet}[name]
    save(tmp_path / name)
    assert read_sheet(tmp_path / name).measurements.columns.tolist() == ["a", "b"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_long_ids_keep_their_digits_and_huge_measurements_are_modelled(tmp_path, rng, name):
    stars = 4295806720123456789 + np.arange(12) // 2
    frame = pd.DataFrame({"star": stars, "watts": 3.8e26 * rng.lognormal(size=12)})
    frame["rupiah"] = 7 ** np.arange(8, 20)
    (frame.to_csv if name == "a.csv" else frame.to_parquet)(tmp_path / name, index=False)
    sheet = read_sheet(tmp_path / name)
    assert sheet.passed == {"star": "ID"}
    assert list(map(int, sheet.frame().star)) == stars.tolist()


def test_digits_that_parquet_holds_as_text_stay_text(tmp_path):
    frame = pd.DataFrame({"household": ["1007", "1007", "1900"], "a": [1.5, NAN, 2]})
    frame.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pt.read_table(tmp_path / "a.parquet"), frame)


@pytest.mark.parametrize("codes", ["-99,-98", "98,99", "-99 -98", "7;8;9"])
def test_a_list_of_codes_is_not_taken_for_one(read, codes):
    with pytest.raises(ValueError, match="--na takes one code"):
        read(CLEAN, na=codes)


def test_a_code_with_a_decimal_comma(read):
    assert read(EUROPEAN, na="7,75").measurements.a.count() == 2


@pytest.mark.parametrize(
    "option", [{"skip": "2"}, {"header": "1"}, {"header": -1}, {"sep": 3}, {"na": {"a": -3}}]
)
def test_an_option_of_the_wrong_kind_is_named(read, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        read(CLEAN, **option)


@pytest.mark.parametrize("header", ["", "weight\n", "Weight, kg\n"])
def test_one_column_with_decimal_commas(read, header):
    text = header + "1,5\n-2,25\n3,75\n"
    with pytest.raises(ValueError, match=r"'1,5' in line.*--decimal ','.*--sep ','"):
        read(text)
    np.testing.assert_array_equal(read(text, decimal=",").frame(), [[1.5], [-2.25], [3.75]])
    np.testing.assert_array_equal(read(text, sep=",").frame(), [[1, 5], [-2, 25], [3, 75]])


def test_the_named_decimal_mark_decides(read):
    text = "a;b\n1.234;5\n2.500;7\n"
    assert read(text, decimal=",").measurements.a.tolist() == [1234, 2500]
    assert read(text, decimal=".").measurements.a.tolist() == [1.234, 2.5]


def test_a_lone_decimal_mark_far_down_is_not_guessed(read):
    text = "a;b\n" + "1;2\n" * 3000 + "{};3\n" + "1;2\n" * 6000
    assert read(text.format("1,5")).measurements.a.max() == 1.5
    with pytest.raises(ValueError, match="--decimal"):
        read(text.format("1.500"))


@pytest.mark.parametrize(
    "text", ["n\ta\n1,2,3,4\t1.5\n6,7,8,9\t2\n", "n,a\n1;2;3;4,1.5\n6;7;8;9,2\n"]
)
def test_a_list_within_a_cell_is_not_split(read, text):
    assert read(text).measurements.to_dict("list") == {"a": [1.5, 2]}


def test_a_name_that_ends_in_a_number_makes_no_decimal_comma(read):
    assert read("name,a\nPlot 1,12\nPlot 2,5\n").measurements.a.tolist() == [12, 5]


def test_a_stray_word_far_down_is_found(read, rng):
    cells = rng.normal(size=5000).round(3).astype(str)
    cells[4321] = "err"
    with pytest.raises(ValueError, match="'err' in line 4323"):
        read(columns(a=rng.normal(size=5000), b=cells))


@pytest.mark.parametrize("text", ["", "\n\n", "a,b\n", ",,\n,,\n", "# Nothing yet\n"])
def test_a_file_without_rows(read, text):
    with pytest.raises(ValueError, match="no rows"):
        read(text)


def test_a_numeric_code_matches_however_it_is_written(read):
    sheet = read("a;b\n-200;1,5\n3;-200,0\n-2000;2\n", na=-200)
    np.testing.assert_array_equal(sheet.measurements, [[NAN, 1.5], [3, NAN], [-2000, 2]])


def test_an_empty_row_keeps_its_place_among_rows_with_gaps(read):
    sheet = read("a,b\n1.5,\n,\n,2.5\n3,4\n")
    np.testing.assert_array_equal(sheet.measurements, [[1.5, NAN], [NAN, NAN], [NAN, 2.5], [3, 4]])


def test_which_columns_are_modelled(read, rng):
    counts = rng.integers(0, 9, 20)
    passed = {
        "accession": (rng.choice(10**5, 20, replace=False) + 10**6, "ID"),
        "n": (rng.permutation(20), "ID"),
        "PatientID": (counts, "ID"),
        "Sample No.": (counts, "ID"),
        "area": ([f"{count:03}" for count in counts], "ID"),
        "visit_date": (counts + 20240101, "date"),
        "when": (["2024-01-15"] * 20, "date"),
        "item": (["7", *(f"item {row}" for row in range(19))], "text"),
        "period": (["1970 Q1", "2002 Jan", "1991 W06", "2020-March"] * 5, "date"),
        "unused": ([None] * 20, "empty"),
    }
    modelled = dict.fromkeys(["NO", "lipid", "uv_index", "ID1", "time"], counts)
    modelled["income"] = rng.choice(10**5, 20, replace=False) + 10**5
    text = columns(**{name: values for name, (values, _) in passed.items()}, **modelled)
    assert read(text).passed == {name: reason for name, (_, reason) in passed.items()}
    assert "n" in read(text, numeric="n", keep="NO").measurements
    assert read(text, columns="l*,n").measurements.columns.tolist() == ["n", "lipid"]
    with pytest.raises(ValueError, match="no column 'nope'"):
        read(text, keep="nope")


def test_read_table_keeps_ids_text_and_order(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x,id,x,country,subject\n1.5,007,2,NA,9007199254740993\n,010,3,NO,5\n")
    frame = pt.read_table(path)
    assert frame.columns.tolist() == ["x", "id", "x.1", "country", "subject"]
    assert frame.iloc[0].tolist() == [1.5, "007", 2, "NA", "9007199254740993"]


def test_workbook_with_a_cover_a_title_and_formatted_ids(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    data = book.create_sheet("data")
    for row in [["Survey"], [], [None, "tag", "day", "a", "b"]]:
        data.append(row)
    for tag, a, b in [(7, 1.5, 2), (12, "NA", 3), (9, 2.5, None)]:
        data.append([None, tag, date(2024, 1, tag), a, b])
        data.cell(data.max_row, 2).number_format = "000"
    book.save(tmp_path / "book.xlsx")
    frame = pt.read_table(tmp_path / "book.xlsx")
    assert frame.iloc[0].tolist() == ["007", date(2024, 1, 7), 1.5, 2]
    np.testing.assert_array_equal(frame[["a", "b"]], [[1.5, 2], [NAN, 3], [2.5, NAN]])
    with pytest.raises(ValueError, match="no sheet 'other'"):
        pt.read_table(tmp_path / "book.xlsx", sheet="other")


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npy", "a.xls"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(ValueError, match=name):
        read(CLEAN, name)


@pytest.mark.parametrize(
    ("name", "codes", "shape", "n_modelled", "n_gaps"),
    [
        ("AirQualityUCI.csv", [-200], (9357, 15), 13, 16701),
        ("water-treatment.data", [], (527, 39), 38, 591),
        ("GLB.Ts+dSST.csv", ["***"], (143, 19), 18, 2),
        ("co2_mm_mlo.txt", [-99.99, -1], (719, 7), 7, 201),
        ("ENB2012_data.xlsx", [], (768, 10), 10, 0),
        ("Brauer2008_DataSet1.tds", [], (5537, 40), 37, 866),
    ],
)
def test_published_files(real_data, name, codes, shape, n_modelled, n_gaps):
    sheet = read_sheet(real_data(f"raw/{name}"), ReadOptions(na=codes))
    assert sheet.frame().shape == shape
    assert sheet.measurements.shape[1] == n_modelled
    assert sheet.measurements.isna().sum().sum() == n_gaps


def test_naming_utf_8_leaves_no_byte_order_mark_in_a_name(tmp_path):
    (tmp_path / "table.csv").write_text("id,depth\n7,1.5\n9,2.5\n", "utf-8-sig")
    assert pt.read_table(tmp_path / "table.csv", encoding="UTF8").columns[0] == "id"
