import numpy as np
import openpyxl
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.io import ReadOptions, read_sheet, write_sheet

NAN = np.nan
WATER = "site,Pb,Cd\nA,<0.5,1.25\nB,2.5,>100\nC,,7\nD,<0.25,\nE,1,3.5\n"
VALUES = [[NAN, 1.25], [2.5, NAN], [NAN, 7], [NAN, NAN], [1, 3.5]]
CODED = "site,Pb,Cd\nA,ND,1.25\nB,2.5,>ULOQ\nC,,7\nD,nd,0\nE,1,3.5\n"
BANDS = "u,u_err,r,r_err,z\n1.5,0.1,2.5,,4.5\n,0.3,3.5,0.2,1.5\n2.25,0.2,1.5,0.4,2.5\n"


@pytest.fixture
def file(tmp_path):
    def holding(text, name="table.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return holding


def same(found, expected):
    np.testing.assert_array_equal(found, np.transpose(expected))


def check_water(table):
    np.testing.assert_array_equal(table.table, VALUES)
    same(table.below, [[0.5, NAN, NAN, 0.25, NAN], [NAN] * 5])
    same(table.above, [[NAN] * 5, [NAN, 100, NAN, NAN, NAN]])
    assert table.table.index.tolist() == list("ABCDE")


SPELLINGS = {
    "plain": WATER,
    "spaces": WATER.replace("<", " < ").replace(">", "> "),
    "or equal": WATER.replace("<", "<=").replace(">", ">= "),
    "one sign": WATER.replace("<", "≤").replace(">", "≥\xa0"),
    "full width": WATER.replace("<", "＜").replace(">", "＞"),
    "exponents": WATER.replace("<0.5", "<5E-1").replace("<0.25", "<.25"),
    "decimal commas": WATER.replace(",", ";").replace(".", ",").replace("<", "< "),
    "one decimal comma": WATER.replace("<0.5", '"<0,5"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_limit_is_read_cell_by_cell_beside_ordinary_gaps(file, spelling):
    check_water(pt.read_table(file(SPELLINGS[spelling])))


def test_limits_in_a_workbook_and_in_parquet(file, tmp_path):
    frame, book = pd.read_csv(file(WATER), dtype=str), openpyxl.Workbook()
    frame.to_parquet(tmp_path / "water.parquet")
    check_water(pt.read_table(tmp_path / "water.parquet"))
    rows = ["A", "< 0,5", 1.25], ["B", 2.5, ">100"], ["C", None, 7], ["D", "≤0.25"], ["E", 1, 3.5]
    for row in (frame.columns.tolist(), *rows):
        book.active.append(row)
    book.save(tmp_path / "water.xlsx")
    check_water(pt.read_table(tmp_path / "water.xlsx"))


def test_a_table_that_is_mostly_limits_keeps_its_first_row(file):
    body = "A,<1,<2,3.5\nB,<1,2.5,<3\nC,1.5,<2,<3\nD,<1,<2,<3\n"
    assert pt.read_table(file("id,a,b,c\n" + body)).shape == (4, 3)
    assert pt.read_table(file(body), header=0).shape == (4, 3)


def test_a_gap_code_or_keep_prevails_over_a_limit(file):
    for codes in (["<0.5", "<0.25", ">100"], ["<*", ">*"]):
        np.testing.assert_array_equal(pt.read_table(file(WATER), na=codes)[["Pb", "Cd"]], VALUES)
    assert pt.read_table(file(WATER), keep="Pb", na=">*").Pb[0] == "<0.5"


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["<18", "18-65", ">65", "<18"], "text"),
        (["<40", ">=40", "", "<40"], "text"),
        (["<0.5", "<0.5", "", "<0.2"], "nothing but limits"),
    ],
)
def test_a_column_without_a_number_is_passed_through(file, cells, reason):
    path = file(pd.DataFrame({"a": [1.5, 4, 2, 3], "b": cells}).to_csv(index=False))
    assert read_sheet(path).passed == {"b": reason}
    assert pt.read_table(path).b[0] == cells[0]


def test_a_columns_limit_serves_the_gaps_that_state_none(file):
    table = pt.read_table(file(WATER), below=["min", "Pb=0,75"], above={"Pb": 0})
    same(table.below, [[0.5, NAN, 0.75, 0.25, NAN], [NAN, NAN, NAN, 1.25, NAN]])
    same(table.above, [[0, NAN, 0, 0, NAN], [NAN, 100, NAN, NAN, NAN]])


def test_a_limit_may_be_a_percentile_of_the_observed_cells(file):
    below = pt.read_table(file(WATER), below=["1", "Cd=50%, Pb=20 %"]).below
    assert (below[2, 0], below[3, 1]) == pytest.approx((1.3, 3.5))


def test_codes_tell_censored_cells_from_ordinary_gaps(file):
    table = pt.read_table(file(CODED), censored=["ND", ">ULOQ", 0], below="min", above="max")
    same(table.below, [[1, NAN, NAN, 1, NAN], [NAN, NAN, NAN, 1.25, NAN]])
    same(table.above, [[NAN] * 5, [NAN, 7, NAN, NAN, NAN]])


@pytest.mark.parametrize("errors", ["{}_err", ["u=u_err", "r=r_err"], {"[ur]*": "{}_err"}])
def test_error_columns_are_not_modelled(file, errors):
    table = pt.read_table(file(BANDS), errors=errors)
    assert table.columns.tolist() == ["u", "r", "z"]
    same(table.errors, [[0.1, NAN, 0.2], [NAN, 0.2, 0.4], [NAN] * 3])


def test_logarithms_carry_their_limits_and_errors(file):
    table = pt.read_table(file(BANDS), errors="{}_err", below=0.5, above=0, log="u")
    same(table.table[["u", "r"]], [np.log([1.5, NAN, 2.25]), [2.5, 3.5, 1.5]])
    same(table.errors[:, 0], [0.1 / 1.5, NAN, 0.2 / 2.25])
    assert table.below[1, 0] == np.log(0.5)
    assert np.isneginf(table.above[:, 0]).all()
    assert np.isnan(table.above[:, 1:]).all()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CODED, {}, "'ND' in line 2.*--censored='ND' with --below 'Pb=LIMIT' or --below min"),
        (CODED, {"na": "ND"}, "--censored='>ULOQ' with --above 'Cd=LIMIT'"),
        (WATER.replace("<0.25", "<LOD"), {}, "'<LOD' in line 5, where.*--censored='<LOD'"),
        (WATER.replace("<0.25", "BDL"), {}, "--censored='BDL'"),
        (CODED, {"censored": "ND", "na": ">*"}, "line 2, column 'Pb' is below.*--below min"),
        (WATER.replace("<0.25", '"<1,000"'), {}, "'<1,000'.*--decimal"),
        ("a;b\n<1.000;5\n2;7\n", {}, "--decimal"),
        ("site,<2,<63\nA,1.5,2.5\nB,3.5,1\n", {}, "Line 1 could be.*--header 1"),
        (WATER, {"below": 1, "above": 100}, "line 4, column 'Pb'.*--censored"),
        (WATER, {"below": "1,000"}, "takes a number"),
        (WATER, {"below": "low"}, "takes a number"),
        (WATER, {"below": [1, 2]}, "one number, or a mapping"),
        (WATER, {"below": "Hg=1"}, "no column 'Hg'"),
        (BANDS, {"errors": "e_{}"}, "fits no pair"),
        (BANDS, {"errors": "u_err"}, "fits no pair"),
        (BANDS, {"errors": "z=z_err"}, "no column 'z_err'"),
        (BANDS, {"errors": "z=z"}, "no other column 'z'"),
        (BANDS.replace("0.4", "-99"), {"errors": "{}_err"}, "line 4, column 'r' has a negative"),
        (BANDS.replace("0.4", "<0.1"), {"errors": "{}_err"}, "'r_err' holds '<0.1'"),
        (BANDS.replace("4.5", "0"), {"log": "z"}, "line 2, column 'z' is not positive.*--na=0"),
    ],
)
def test_what_is_unclear_or_wrong_is_named(file, text, options, message):
    with pytest.raises(ValueError, match=message):
        pt.read_table(file(text), **options)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_rounding_never_takes_a_fill_past_its_limit(tmp_path, name):
    frame = pd.DataFrame({"a": [NAN, 5.5, 9], "b": [0.25, NAN, 0.5]}, dtype=np.float32)
    frame.to_parquet(tmp_path / "in.parquet")
    sheet = read_sheet(tmp_path / "in.parquet", ReadOptions(below="a=0.1", above="b=0.70000001"))
    write_sheet(tmp_path / name, sheet, np.tile([0.1 - 1e-12, 0.70000001 + 1e-12], (3, 1)))
    written = pt.read_table(tmp_path / name)
    assert 0.1 - 1e-7 < written.a[0] < 0.1
    assert 0.70000001 < written.b[1] < 0.7000002


@pytest.mark.parametrize("model", [pt.PPCA(1), pt.Imputer()], ids=type)
def test_a_frame_that_holds_limits_as_text_points_to_the_remedy(model):
    cells = [f"<0.{digit}" for digit in range(1, 9)] + ["1.5", "2.5"]
    with pytest.raises(ValueError, match=r"'<0\.1'.*read_table.*measured"):
        model.fit(pd.DataFrame({"a": np.arange(10.0), "b": cells}))
