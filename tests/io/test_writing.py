import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ppca_tfp.io import ReadOptions, read_sheet, read_table, write_sheet, write_table


def fill(source, output, value=0.25, **options):
    sheet = read_sheet(source, ReadOptions(**options))
    write_sheet(output, sheet, np.full(sheet.measurements.shape, value))
    return output


@pytest.mark.parametrize(
    ("template", "gap", "filling", "encoding"),
    [
        ('id, a,b,note\n007,1.50,{},"x, ""y""\nz"\n010,1e3,-.18, NA\n', "", "0.25", None),
        ("Ort;a;b\r\nKöln;1.234,50;{}\r\nBonn;2;3,5\r\n", "NA", "0,25", "cp1252"),
        ("name\ta\tb\nπ\t1\t{}\ne\t0.1234567890123456789\t2\n", "?", "0.25", "utf-16"),
        ('"New York" 1.5 {}\n"" 2.5 3\nRome 1 7\n', "NA", "0.25", None),
        (",a,a\n0,1.5,{}\n1,2.5,3\n", "", "0.25", None),
    ],
)
def test_only_the_gaps_change(tmp_path, template, gap, filling, encoding):
    source = tmp_path / "in.txt"
    source.write_bytes(template.format(gap).encode(encoding or "utf-8"))
    written = fill(source, tmp_path / "out.txt", encoding=encoding).read_bytes()
    assert written == template.format(filling).encode(encoding or "utf-8")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.xlsx", "a.parquet"])
def test_every_format_gives_the_table_back(tmp_path, name):
    source = tmp_path / "in.csv"
    source.write_text('id;note;a;b\n007;=1+1;1,5;\n010;"x;y";2;3,125\n')
    frame = read_table(fill(source, tmp_path / name))
    assert frame.to_numpy().tolist() == [["007", "=1+1", 1.5, 0.25], ["010", "x;y", 2, 3.125]]
    assert name != "a.csv.gz" or gzip.decompress((tmp_path / name).read_bytes()).startswith(b"id")


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e30, 0), (1, 1e9), (1, 0)])
def test_filled_cells_keep_the_precision_of_their_column(tmp_path, rng, scale, offset):
    truth = rng.normal(size=(50, 2)) * scale + offset
    write_table(
        tmp_path / "in.csv", pd.DataFrame(truth, columns=["a", "b"]).mask(np.eye(50, 2) > 0)
    )
    write_sheet(tmp_path / "out.csv", read_sheet(tmp_path / "in.csv"), truth)
    errors = np.abs(read_table(tmp_path / "out.csv").to_numpy() - truth)
    assert errors.max() < 1e-5 * scale
    assert not errors[2:].any()


def test_text_in_a_workbook_is_never_a_formula(tmp_path):
    frame = pd.DataFrame({"=A1": ["=1+1", "#REF!"], "long": [2**60 + 1, 5]})
    write_table(tmp_path / "a.xlsx", frame)
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [
        (text, "s") for text in ("=A1", "=1+1", "#REF!")
    ]
    assert sheet["B2"].value == str(2**60 + 1)


def test_parquet_keeps_its_types_and_index(tmp_path):
    frame = pd.DataFrame(
        {
            "when": pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo"),
            "kind": pd.Categorical(["a", "b", "a"]),
            "count": pd.array([4, None, 2], "Int64"),
            "size": np.array([0.1, -99.99, 0.3], np.float32),
        },
        index=pd.Index([2**62 + 1, 5, 9], name="id"),
    )
    frame.to_parquet(tmp_path / "in.parquet")
    written = pd.read_parquet(fill(tmp_path / "in.parquet", tmp_path / "out.parquet", 3, na=-99.99))
    frame.iloc[1, 2:] = 3
    pd.testing.assert_frame_equal(written, frame)


def test_npy_round_trip_and_refusal_to_lose_text(tmp_path):
    np.save(tmp_path / "in.npy", [[0.1, np.nan], [2, 3]])
    assert np.load(fill(tmp_path / "in.npy", tmp_path / "out.npy")).tolist() == [
        [0.1, 0.25],
        [2, 3],
    ]
    (tmp_path / "in.csv").write_text("name,a,b\nx,1,2\ny,3,5\n")
    with pytest.raises(ValueError, match="would lose 'name'"):
        fill(tmp_path / "in.csv", tmp_path / "out.npy")


def test_a_column_of_lists_is_not_written_as_text(tmp_path):
    with pytest.raises(ValueError, match="lists in 'tags'"):
        write_table(tmp_path / "a.csv", pd.DataFrame({"tags": [[1, 2], [3]]}))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.xlsx"
    path.write_text("old")
    with pytest.raises(ValueError, match="too long"):
        write_table(path, pd.DataFrame({"note": ["word " * 7000]}))
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
