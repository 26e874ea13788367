import io
import threading
import warnings
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import ppca_tfp as pt

pytest.importorskip("bokeh")

from ppca_tfp.app.explorer import arguments, catalogue, downloads, fitted_map
from ppca_tfp.app.explorer.catalogue import TableFile, from_table
from ppca_tfp.app.explorer.gaps_view import block_shares, percent
from ppca_tfp.app.explorer.jobs import Job
from ppca_tfp.app.explorer.legend import legend
from ppca_tfp.app.explorer.profile_view import ProfileView
from ppca_tfp.app.explorer.rows_view import RowsView
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.sphere import facing
from ppca_tfp.io import ReadOptions
from ppca_tfp.plots.colours import SCALE, by_amount, colouring_of
from tests.app.test_cli import run as command

BANDS = list("ugriz")
TEXTS = ["=1+1", "@SUM(A1)", "-2+3", "+A1", " =1", "-200", "-", "<b>x</b>", 'a,"b"\nc', "007"]


@pytest.fixture
def table(rng):
    """Three groups of 80 rows, with gaps, an ID and a label."""
    groups = np.arange(240) // 80
    cells = rng.normal(size=(240, 5)) + 12 * rng.normal(size=(3, 5))[groups]
    frame = pt.hide_at_random(pd.DataFrame(cells, columns=BANDS), 0.05, 0)
    frame.insert(0, "id", np.arange(1000, 1240))
    return frame.assign(kind=np.array(["star", "galaxy", "quasar"])[groups])


def fitted(table, name="PPCA", **typed):
    session = replace(Session().with_table(from_table(table)), model=name, arguments=typed)
    return session.with_map(session.fit())


def clustered(session):
    return session.with_clustering(session.map.fit_clustering())


def download(session, kind, extension="csv"):
    return io.BytesIO(downloads.make_file(replace(session, extension=extension), kind).content)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name in arguments.MODEL_NAMES if name != "Autoencoder"])
def test_each_model_gives_a_map_its_colourings_and_its_downloads(name, table, tmp_path):
    session = fitted(table[::3], name)
    session = clustered(session)
    assert len(session.map.spread_coordinates()) == 80
    assert np.isfinite(session.map.spread_coordinates()).all()
    for key in session.colourings():
        assert session.colouring(key).colours.shape == (80, 4)
    assert pd.read_csv(download(session, "coordinates"))["id"].tolist() == list(table["id"][::3])
    (tmp_path / "model").write_bytes(download(session, "model").read())
    assert type(pt.load(tmp_path / "model")).__name__ == name


def test_typed_arguments_reach_the_model_and_blank_ones_keep_its_defaults(table):
    model = fitted(table, "SOM", grid="4, 6", topology="hexagonal", radius=" ").map.model
    assert (model.grid_, model.topology, model.radius) == ((4, 6), "hexagonal", pt.SOM().radius)
    with pytest.raises(ValueError, match="n_components must be a whole number from 1 to 4"):
        fitted(table, n_components="nine")
    with pytest.raises(ValueError, match="whiten must be true or false"):
        fitted(table, "PCA", whiten="no")
    with pytest.raises(ValueError, match="No column is ticked"):
        fitted_map.fit_map(table[[]], "PCA", {}, True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_choice_in_the_form_is_one_that_its_model_takes(table):
    models = {"SOM", "FactorAnalysis", "GaussianMixture", "KernelPCA", "MixturePPCA", "PCA"}
    untried, few = set(arguments.CHOICES), table.dropna()[::6]
    for name in models:
        offered = arguments.starting_arguments(name)
        small = {"n_clusters": "1"} if "n_clusters" in offered else {}
        for argument in offered.keys() & arguments.CHOICES:
            untried.discard(argument)
            assert offered[argument] in arguments.CHOICES[argument]
            for choice in arguments.CHOICES[argument]:
                model = fitted(few, name, **small, **{argument: choice}).map.model
                assert str(getattr(model, argument)) == (choice or "None")
    assert not untried


def test_the_picture_of_gaps_averages_blocks_and_hides_no_gap():
    gaps = np.zeros((1000, 3), bool)
    gaps[7, 0] = gaps[500:, 2] = True
    np.testing.assert_allclose(block_shares(gaps), gaps.reshape(200, 5, 3).mean(axis=1))
    np.testing.assert_allclose(block_shares(gaps.T), block_shares(gaps).T)
    assert list(map(percent, (0, 1e-4, 0.5, 0.999, 1))) == ["0%", "<1%", "50%", ">99%", "100%"]


def test_a_node_selects_the_rows_that_are_drawn_round_it(table):
    fit = fitted(table, "SOM", grid="4,6").map
    places = fit.spread_coordinates()
    assert len(np.unique(places, axis=0)) == len(table)
    for node, place in enumerate(fit.nodes):
        near = np.flatnonzero(np.linalg.norm(places - place, axis=1) < 0.5)
        np.testing.assert_array_equal(fit.rows_of([node]), near)


def test_the_threshold_moves_between_the_true_groups_and_one_cluster(table):
    session = fitted(table, "SOM", grid="5,5")
    session = clustered(session)
    heights = session.clustering.linkage_[:, 2]
    session = replace(session, threshold=heights[-3:-1].mean())
    assert (pd.crosstab(session.coordinates()["cluster"], table["kind"]).max() >= 78).all()
    session = replace(session, threshold=heights[-1])
    assert session.colouring("cluster").entries[0].n_rows == len(table)


def test_density_is_per_observed_cell_and_ignores_units(table):
    table.loc[0, BANDS], table.loc[1, BANDS] = np.nan, [2.0, *[np.nan] * 4]
    fit = fitted(table).map
    spread = np.sqrt(fit.model.loadings_[0] @ fit.model.loadings_[0] + fit.model.noise_variance_[0])
    alone = stats.norm(fit.model.mean_[0], spread).logpdf(2) + np.log(table["u"].std(ddof=0))
    assert np.isnan(fit.log_density[0])
    assert fit.log_density[1] == pytest.approx(alone)
    rescaled = fitted(table.assign(u=table["u"] * 1e6)).map
    np.testing.assert_allclose(rescaled.log_density, fit.log_density, atol=1e-4)


def test_profiles_are_quantiles_of_the_standardised_observed_cells(table):
    table.loc[:9, "z"] = np.nan
    session, bands = fitted(table), table[BANDS]
    expected = ((bands - bands.mean()) / bands.std(ddof=0))[:10].quantile([0.1, 0.5, 0.9])
    np.testing.assert_allclose(session.profile(np.arange(10)), expected)
    assert np.isnan(session.profile(session.selected)).all()


def test_colouring_starts_with_a_label_and_shares_of_missing_cells_are_true(table):
    session = fitted(table)
    entries = session.colouring(session.first_colouring()).entries
    assert [entry.name for entry in entries] == ["galaxy", "quasar", "star"]
    shares, missing = table[BANDS].isna().mean(axis=1), session.colouring("missing")
    assert missing.span == (0, shares.max())
    np.testing.assert_allclose(missing.colours, SCALE(shares / shares.max()))


def test_the_legend_counts_rows_tells_its_ends_apart_and_escapes_names():
    assert "&lt;b&gt; (2)" in legend(colouring_of(pd.Series(["<b>", "<b>"])))
    assert "1000000000.5" in legend(by_amount(np.array([1e9 + 0.5] * 9 + [1e9 + 1])))


def test_the_imputers_rows_are_clustered_in_standardised_units(table):
    plain, rescaled = (
        fitted(table.assign(u=table["u"] * unit)[::3], "Imputer").map.fit_clustering().labels_
        for unit in (1, 1024**2)
    )
    np.testing.assert_array_equal(plain, rescaled)


@pytest.mark.parametrize("direction", [(1, 2, -3), (0, 0, 1), (0, 0, 0)])
def test_the_sphere_is_turned_without_a_reflection(direction):
    rotation = facing(np.array(direction, float))
    np.testing.assert_allclose(rotation @ direction, [0, 0, np.linalg.norm(direction)], atol=1e-12)
    assert np.linalg.det(rotation) == pytest.approx(1)


@pytest.mark.parametrize("is_file", [True, False])
def test_the_filled_table_is_the_commands_whichever_map_is_shown(
    table, tmp_path, monkeypatch, is_file
):
    monkeypatch.chdir(tmp_path)
    table = table[::3].reset_index(drop=True).round(3).assign(grade=[1, 2, 5, 5] * 20)
    truth = table.pop("kind")
    table.insert(2, "kind", truth.mask(table.index % 9 == 1))
    table["grade"] = table["grade"].mask(table.index % 7 == 0)
    table.to_csv("in.csv", index=False, na_rep="NA")
    opened = TableFile("in.csv").read() if is_file else from_table(table)
    session = replace(Session().with_table(opened), model="SOM")
    filled = pd.read_csv(download(session.with_map(session.fit()), "filled table"))
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert filled["kind"].tolist() == truth.tolist()
    assert set(filled["grade"]) == {1, 2, 5}
    assert session.table.isna().any(axis=None)
    if is_file:
        command("impute in.csv -o out.csv")
        pd.testing.assert_frame_equal(filled, pd.read_csv("out.csv"), check_dtype=False)


def test_downloads_keep_the_index_and_columns_whose_names_clash(table):
    table = table.assign(z1="mine", row="also mine", big=2**60 + np.arange(240))
    table.index = pd.MultiIndex.from_arrays([[7] * 240, ["a", "b"] * 120], names=[None, "field"])
    session = fitted(table)
    session = session.with_selection([5, 2])
    selection = pd.read_csv(download(session, "selection"))
    assert selection[["row.1", "field", "row", "big"]].values.tolist() == [
        [7, "a", "also mine", 2**60 + 2],
        [7, "b", "also mine", 2**60 + 5],
    ]
    coordinates = pd.read_parquet(download(session, "coordinates", "parquet"))
    assert set(coordinates["z1"]) == {"mine"}
    np.testing.assert_array_equal(coordinates["z1.1"], session.map.coordinates[:, 0])
    assert "field" in pd.read_csv(download(session, "filled table"))


def test_text_stays_text_in_downloads(table):
    session = fitted(table.assign(**{"=note": TEXTS * 24}))
    session = session.with_selection(np.arange(10))
    assert pd.read_parquet(download(session, "selection", "parquet"))["=note"].tolist() == TEXTS
    sheet = openpyxl.load_workbook(download(session, "selection", "xlsx")).active
    cells = [(cell.value, cell.data_type) for cell in list(sheet.columns)[-1]]
    assert cells == [(text, "s") for text in ["=note", *TEXTS]]
    with pytest.warns(UserWarning, match="apostrophe was put before 6 cell"):
        written = pd.read_csv(download(session, "selection"), dtype=str)
    assert written["'=note"].tolist() == [f"'{text}" for text in TEXTS[:5]] + TEXTS[5:]


def test_frames_of_every_kind_open_and_download(table):
    odd = table.assign(
        flag=True,
        when=pd.Timestamp("2020-01-01", tz="UTC"),
        mixed=[1, "a", None] * 80,
        bins=pd.cut(table["id"], 3),
        count=pd.array([1, None, 3] * 80, "Int64"),
    ).rename(columns={"g": "u", "r": 3})
    session = fitted(odd)
    assert session.catalogue.measurements == ["u", "u.1", "3", "i", "z", "count"]
    assert pd.read_csv(download(session, "filled table"))["count"].notna().all()
    assert from_table(np.ones((4, 2)) / 3).measurements == ["0", "1"]


def test_tables_that_cannot_be_explored_say_why():
    with pytest.raises(ValueError, match="no column of numbers to map, only 'a'"):
        from_table(pd.DataFrame({"a": ["x", "y"]}))
    with pytest.raises(ValueError, match=r"500,001 row.*a sample"):
        from_table(np.zeros((catalogue.MOST_ROWS + 1, 1)))


def test_an_upload_is_read_with_the_typed_options():
    source = TableFile("../folder\\a.csv", b"a;b\n1,5;-200\n2,5;7,5\n")
    typed = catalogue.as_typed(ReadOptions(na=[-200, "not seen"], sep=";", date_format="%d %m"))
    opened = source.read(typed)
    assert opened.name == "a.csv"
    np.testing.assert_array_equal(opened.table, [[1.5, np.nan], [2.5, 7.5]])
    with pytest.raises(ValueError, match=r"reading options: No such option.*--nonsense"):
        source.read("--nonsense")


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.npy", "a.csv.gz"])
@pytest.mark.parametrize("content", [b"", bytes(range(256))], ids=["empty", "binary"])
def test_a_bad_upload_is_refused_by_its_own_name(name, content):
    with pytest.raises(ValueError, match=f"^{name}"):
        TableFile(name, content).read()


def run(work, before_start=lambda job: None):
    events = []
    job = Job(work, events.append, lambda *outcome: events.append(outcome), events.append)
    before_start(job)
    job.start()
    job.join()
    return events


def test_a_job_reports_steps_warnings_and_errors(table):
    events = run(lambda: pt.PPCA(2, max_iter=2).fit(table[BANDS]).n_iter_)
    assert events[0].startswith("step 1, objective")
    assert events[-1][0] == 2
    assert "did not converge" in events[-1][1][0]
    assert run(lambda: warnings.warn("old", DeprecationWarning, 1)) == [(None, [])]
    assert "'kind' holds 'star'" in run(lambda: pt.PCA().fit(table))[0]
    assert run(lambda: 1 // 0)[0].startswith("Unexpected ZeroDivisionError")


def test_a_stopped_job_abandons_its_fit(table):
    model = pt.PPCA(2)

    def stop_and_fit():
        threading.current_thread().stop()
        model.fit(table[BANDS])

    assert run(stop_and_fit) == run(lambda: model.fit(table[BANDS]), Job.stop) == []
    assert not hasattr(model, "density_")


def test_a_wide_table_shows_its_labels_and_a_sample_of_its_profile(rng):
    wide = pd.DataFrame(rng.normal(size=(8, 450))).assign(kind=list("abcdefgh"))
    session = fitted(wide, "PCA")
    session = session.with_selection([3])
    rows = RowsView(session)
    assert rows.layout.select_one({"name": "rows"}).data["c60"] == ["d"]
    band = ProfileView(session, 300).plot.select_one({"name": "profile"})
    np.testing.assert_allclose(band.data["median"], stats.zscore(wide.iloc[:, :450:3].values)[3])
