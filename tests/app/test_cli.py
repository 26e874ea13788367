import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ppca_tfp as pt
from ppca_tfp.app.cli import main
from ppca_tfp.app.commands import job
from ppca_tfp.app.commands.config import read_config
from ppca_tfp.app.commands.models import can
from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.io import streaming

CONFIGS = Path(__file__).parents[2] / "configs"
NAMES = list("abcde")


def run(line, fails=False):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.stderr if fails else result.output


def read(name):
    return pd.read_csv(name, dtype={"id": str})


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = pt.make_low_rank(120, 5, 2, noise_variance=0.02, random_state=0).data * [
        1,
        1,
        1000,
        1,
        1,
    ]
    frame = pd.DataFrame(pt.hide_at_random(data.round(3), 0.15, 0), columns=NAMES)
    frame.insert(0, "id", [f"{row:04}" for row in range(120)])
    frame["kind"] = np.where(data[:, 0] > np.median(data[:, 0]), "high", "low, or not")
    frame.to_csv("in.csv", index=False)
    return frame


def test_impute_defaults_to_the_imputer_and_prints_its_report(table):
    output = run("impute in.csv -o out.csv --report report.csv --save model.ppca")
    model = pt.load("model.ppca")
    assert isinstance(model, pt.Imputer)
    assert "Passed through (ID): 'id'" in output
    assert f"{model.report_.coverage['c']:.4g}" in output
    np.testing.assert_allclose(read("report.csv").rmse, model.report_.rmse)
    np.testing.assert_allclose(
        read("out.csv")[NAMES], model.impute(table.iloc[:, 1:])[NAMES], rtol=1e-6
    )
    pd.testing.assert_frame_equal(read("out.csv").where(table.notna()), table)


def test_impute_writes_what_the_standardised_model_gives(table):
    run("impute in.csv -o out.csv.gz -m ppca -k 2 --seed 3 --std --interval 0.8 --draws 2")
    data = table[NAMES]
    model = pt.PPCA(2, scale=True, random_state=3).fit(data)
    expected = [model.impute(data), model.impute_std(data), *model.impute_interval(data, 0.8)]
    expected += model.sample_imputations(data, 2, 3)
    for tag, values in zip(
        ["", "std.", "low.", "high.", "draw1.", "draw2."], expected, strict=True
    ):
        written = read(f"out.{tag}csv.gz")
        np.testing.assert_allclose(written[NAMES], values, rtol=1e-6)
        assert written[["id", "kind"]].equals(table[["id", "kind"]])


def test_a_saved_model_finds_its_columns_and_gap_codes_in_a_new_file(table):
    run("fit in.csv -o model.ppca -k 2 --na -200")
    new = table[:3].assign(b=np.nan, extra=1.5).iloc[:, ::-1]
    new.fillna(-200).to_csv("new.csv", index=False)
    run("impute new.csv -o out.csv -m model.ppca")
    run("embed new.csv -o z.csv -m model.ppca --scores")
    model = pt.load("model.ppca")
    assert read("out.csv").columns.equals(new.columns)
    np.testing.assert_allclose(read("out.csv")[NAMES], model.impute(new[NAMES]), rtol=1e-6)
    np.testing.assert_allclose(read("z.csv")[["z1", "z2"]], model.transform(new[NAMES]))
    np.testing.assert_allclose(read("z.csv").log_density, model.score_samples(new[NAMES]))
    new.drop(columns="c").to_csv("new.csv", index=False)
    assert "no column 'c'" in run("impute new.csv -o out.csv -m model.ppca", fails=True)


def test_a_saved_code_with_a_decimal_comma_serves_a_file_with_points(table):
    table.fillna(-99.5).to_csv("commas.csv", index=False, sep=";", decimal=",")
    table.fillna(-99.5).to_csv("points.csv", index=False)
    run("fit commas.csv -o model.ppca -k 2 --na=-99,5")
    assert f"Filled {table.isna().sum().sum()} " in run("impute points.csv -o o.csv -m model.ppca")


def test_a_model_of_an_array_takes_columns_by_position(table):
    model = pt.PPCA(2).fit(table[NAMES].to_numpy())
    model.save("model.ppca")
    run("impute in.csv -o out.csv -m model.ppca")
    np.testing.assert_allclose(read("out.csv")[NAMES], model.impute(table[NAMES]), rtol=1e-6)


def test_an_imputer_that_saw_text_in_python_serves_the_commands(table):
    model = pt.Imputer(effort=0.1, random_state=0).fit(table)
    model.save("model.ppca")
    run("impute in.csv -o out.csv -m model.ppca --std --interval --draws 1")
    run("sample model.ppca -o rows.csv")
    pd.testing.assert_frame_equal(read("out.csv"), model.impute(table), rtol=1e-6)
    assert read("rows.csv").columns.tolist() == [*NAMES, "kind"]


def test_sample_from_a_table_or_a_saved_model():
    run("fit in.csv -o model.ppca -k 2")
    run("sample model.ppca -o saved.csv -n 7")
    run("sample in.csv -o fresh.csv -n 7 -m PPCA -k 2")
    expected = pd.DataFrame(pt.load("model.ppca").sample(7, 0), columns=NAMES)
    pd.testing.assert_frame_equal(read("saved.csv"), expected)
    pd.testing.assert_frame_equal(read("fresh.csv"), expected)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_does_what_it_is_listed_for(name, table):
    quick = {"Autoencoder": "-s hidden_layer_sizes=4 -s tol=0.1", "Imputer": "-s effort=0.1"}.get(
        name, ""
    )
    run(f"fit in.csv -o model.ppca -m {name} --label kind {quick}")
    model = pt.load("model.ppca")
    assert type(model).__name__ == name
    for use in ("impute", "embed", "sample"):
        line = f"{use} {'' if use == 'sample' else 'in.csv'} -o out.csv -m model.ppca"
        if can(model, use):
            run(line)
            assert read("out.csv").notna().all(axis=None)
            assert len(read("out.csv")) == (1000 if use == "sample" else len(table))
        else:
            assert f"{name} cannot {use}" in run(line, fails=True)


def test_settings_of_every_kind():
    run(
        "fit in.csv -o model.ppca -m negentropy-clustering --no-scale -s base=SOM -s base.grid=3,4 "
        "-s base.radius=.5 -s base.topology=hexagonal -s threshold=None -s n-clusters=2"
    )
    model = pt.load("model.ppca")
    assert (model.scale, model.threshold, model.n_clusters) == (False, None, 2)
    assert (model.base.grid, model.base.radius, model.base.topology) == ((3, 4), 0.5, "hexagonal")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("impute in.csv -o in.csv", "is an input"),
        ("impute in.csv -o link.csv", "is an input"),
        ("impute in.low.csv -o in.csv --interval", "in.low.csv is an input"),
        ("fit in.csv -o in.csv", "is an input"),
        ("impute in.csv -o out.csv --report out.csv", "two outputs"),
        ("impute in.csv -o absent/out.csv", "does not exist"),
        ("impute absent.csv -o out.csv", "does not exist"),
        ("impute in.csv -o out.pdf", "name a .csv"),
        ("impute in.csv -o out.xlsx --stream", "Cannot stream"),
        ("impute in.csv -o out.csv -m nothing", "no model named 'nothing'"),
        ("impute in.csv -o out.csv -m absent.ppca", "absent.ppca"),
        ("impute in.csv -o out.csv -m in.low.csv", "not a ppca_tfp model"),
        ("impute in.csv -o out.csv -m in.low.csv -k 2", "cannot be set on a saved model"),
        ("impute in.csv -o out.csv -m PPCA -k 9", "from 1 to 4"),
        ("impute in.csv -o out.csv -m PPCA -s metod=em", "Did you mean 'method'"),
        ("impute in.csv -o out.csv -m PPCA -s scale=no", "true or false"),
        ("impute in.csv -o out.csv -m PPCA -s method", "NAME=VALUE"),
        ("impute in.csv -o out.csv -m SOM --draws 2", "no density"),
        ("impute in.csv -o out.csv --interval 90", "--interval"),
        ("impute in.csv -o out.csv --keep '*'", "no column of measurements"),
        ("impute in.csv -o out.csv --encoding klingon", "klingon"),
        ("impute in.csv -o out.csv --nonsense", "No such option"),
        ("fit in.csv -o out.csv -m DensityClassifier", "--label"),
        ("sample -o out.csv", "either a table"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(line, message):
    Path("link.csv").symlink_to("in.csv")
    Path("in.low.csv").write_bytes(Path("in.csv").read_bytes())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (error,) = run(line, fails=True).splitlines()
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_fit_leaves_slow_imports_until_they_are_used(tmp_path):
    script = """
import sys
from ppca_tfp.app.cli import main
main(["impute", "table.csv", "-o", "filled.csv"], standalone_mode=False)
assert not {"scipy.stats.distributions", "matplotlib", "tensorflow"} & set(sys.modules)
from scipy.stats import norm
import scipy.spatial.distance, scipy.stats
assert scipy.stats.norm is norm and scipy.spatial.distance.cityblock([0, 0], [1, 2]) == 3
"""
    np.savetxt(tmp_path / "table.csv", np.random.default_rng(0).random((30, 3)), delimiter=",")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from ppca_tfp.app.cli import main\n"
        "for name in main.commands: main([name, '--help'], standalone_mode=False)\n"
        "sys.exit(' '.join({'pandas', 'scipy', 'pyarrow', 'tensorflow'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(streaming, "PART_CELLS", 150)


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz", "big.parquet"])
def test_streaming_gives_the_loaded_result(table, rng, small_parts, name):
    table.loc[:70, "e"] = np.nan
    table["late"] = [None] * 100 + ["a note,\non two lines"] * 20
    table["never"] = np.nan
    table["shuffled"] = rng.permutation(120)
    is_text = "csv" in name
    (table.to_csv if is_text else table.to_parquet)(name, index=False)
    for command in ("impute", "embed"):
        run(f"{command} {name} -o whole.{name} -m PPCA -k 2")
        assert "Streaming" in run(f"{command} {name} -o parts.{name} -m PPCA -k 2 --stream")
        whole, parts = (
            (read if is_text else pd.read_parquet)(f"{w}.{name}") for w in ("whole", "parts")
        )
        pd.testing.assert_frame_equal(parts, whole, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in MODELS if model_class(name)._fits_by_blocks])
def test_a_model_that_reads_by_blocks_is_fitted_to_every_row(name, small_parts, monkeypatch):
    monkeypatch.setattr(job, "MOST_SAMPLE_ROWS", 60)
    run(f"impute in.csv -o whole.csv -m {name}")
    run(f"impute in.csv -o parts.csv -m {name} --stream")
    pd.testing.assert_frame_equal(read("parts.csv"), read("whole.csv"), rtol=1e-4, atol=1e-4)


def test_a_large_table_is_streamed_and_the_imputer_fits_a_sample(table, small_parts, monkeypatch):
    monkeypatch.setattr(streaming, "MOST_CELLS_LOADED", 100)
    monkeypatch.setattr(job, "MOST_SAMPLE_ROWS", 60)
    assert "a random 60 of the 120 rows" in run("impute in.csv -o out.csv -s effort=0.1")
    assert read("out.csv").notna().all(axis=None)
    pd.testing.assert_frame_equal(read("out.csv").where(table.notna()), table)


def test_streamed_parts_draw_their_own_noise(small_parts):
    run("fit in.csv -o model.ppca -k 2")
    Path("same.csv").write_text("a,b,c,d,e\n" + "0.5,,,,\n" * 500)
    run("impute same.csv -o out.csv -m model.ppca --stream --draws 1")
    assert read("out.draw1.csv").b.nunique() > 495


def test_streaming_invents_no_rows_from_what_trails_a_table(table, small_parts):
    Path("in.csv").write_text(table[NAMES].to_csv(index=False) + ",,,,\n" * 400)
    for mode in ("stream", "no-stream"):
        output = run(f"impute in.csv -o {mode}.csv -m PPCA -k 2 --{mode}")
        assert "Left out 400 empty" in output
        assert f"Filled {table.isna().sum().sum()} gaps" in output
    pd.testing.assert_frame_equal(read("stream.csv"), read("no-stream.csv"), rtol=1e-5)
    Path("in.csv").write_text(table.to_csv(index=False) + "Source: our lab,,,,,,\n")
    assert "--skip 122" in run("impute in.csv -o out.csv -m PPCA --stream", fails=True)


def test_streaming_names_the_line_of_a_late_stray_word(table, small_parts):
    table.astype(object).replace({"a": {table.a.dropna().iloc[-1]: "lost"}}).to_csv("in.csv")
    error = run("impute in.csv -o out.csv --stream", fails=True)
    assert f"'lost' in line {table.a.last_valid_index() + 2}" in error


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.stem)
def test_every_config_is_valid_and_runs(path):
    # The demo's own data take as long as the rest together, so it is only read.
    models = read_config(path).models
    if path.stem != "demo":
        run(f"run {path} -o results" + " --data in.csv" * (path.stem == "imputer"))
        assert read("results/results.csv").model.tolist()[: len(models)] == list(models)


def test_an_experiment_never_replaces_its_data():
    data = Path("in.csv").rename("results.csv").read_bytes()
    Path("trial.toml").write_text('data.file = "results.csv"\nmodels.a.model = "PPCA"\n')
    assert "is an input" in run("run trial.toml -o .", fails=True)
    assert Path("results.csv").read_bytes() == data


def test_an_experiment_scores_the_hidden_cells(table):
    Path("trial.toml").write_text(
        "seed = 1\n"
        'data = { file = "in.csv", label = "kind" }\n'
        "gaps = { fraction = 0.2 }\n"
        'models.a = { model = "PPCA", n_components = 2 }\n'
        'models.b = { model = "PPCA", n_components = 2, init = "random" }\n'
        'plots = { trace = {}, latent_scatter = { of = "b" } }\n'
    )
    assert "Cross-check" in run("run trial.toml")
    folder = Path("output/trial")
    errors = (read(folder / "a.filled.csv")[NAMES] - table[NAMES]).to_numpy()
    results = read(folder / "results.csv").set_index("model")
    assert results.rmse["a"] == pytest.approx(np.mean(errors[np.abs(errors) > 0] ** 2) ** 0.5, 1e-5)
    assert results.scaled_rmse["a"] < results.scaled_rmse["column means"]
    assert {path.name for path in folder.glob("*.png")} == {"trace.png", "b.latent_scatter.png"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "Did you mean 'seed'"),
        ("fraction", "share", "[gaps] has no key 'share'"),
        ("fraction = 0.3", "", "needs the key 'fraction'"),
        ('"digits"', '"mnist"', "no packaged table 'mnist'"),
        ('packaged = "digits"', 'file = "in.csv"\nnan = 1', "Did you mean 'na'"),
        ('method = "vi"', "metod = 1", "Did you mean 'method'"),
        ("trace", "traces", "Did you mean 'trace'"),
        ('of = "em"', 'of = "ml"', "no model: 'ml'"),
        ("[gaps]", "[gaps", "line"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(old, new, message):
    Path("bad.toml").write_text((CONFIGS / "demo.toml").read_text().replace(old, new))
    (error,) = run("run bad.toml", fails=True).splitlines()
    assert "bad.toml" in error
    assert message in error
    assert not Path("output").exists()


def test_a_terminated_command_leaves_no_draft(tmp_path):
    script = """
import os, signal, numpy as np
from ppca_tfp.app.cli import main
np.save = lambda *_, **__: os.kill(os.getpid(), signal.SIGTERM)
main(["fit", "table.csv", "-o", "model.ppca", "--model", "PPCA"])
"""
    np.savetxt(tmp_path / "table.csv", np.random.default_rng(0).random((30, 3)), delimiter=",")
    before = set(tmp_path.iterdir())
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 143
    assert set(tmp_path.iterdir()) == before


def test_fit_prints_and_writes_the_summary(table):
    printed = run("fit in.csv -o m.ppca --model FactorAnalysis -k 1 --summary fa.csv")
    summary = pt.load("m.ppca").summary()
    assert "rmsea" in printed
    loadings = pd.read_csv("fa.loadings.csv", index_col="name")
    assert loadings["F1"].to_dict() == pytest.approx(summary.loadings["F1"].to_dict())
    assert read("fa.fit_indices.csv").chi2[0] == pytest.approx(summary.fit_indices.chi2, abs=0.01)
    run("fit in.csv -o m.ppca --model KMeans --summary k.parquet")
    assert pd.read_parquet("k.overview.parquet").rows[0] == 120
    assert "no --summary" in run("fit in.csv -o m.ppca --model SOM --summary s.csv", fails=True)
    Path("in.csv").rename("fa.loadings.csv")
    assert "is an input" in run("fit fa.loadings.csv -o m.ppca -k 1 --summary fa.csv", fails=True)
