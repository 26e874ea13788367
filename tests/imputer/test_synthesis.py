"""Synthetic rows: their likeness, their rules, and what they and the file give away."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp
from sklearn.datasets import load_diabetes

import ppca_tfp as pt
from ppca_tfp.gaussian.full_moments import Gaussians


def quick(table, **arguments):
    return pt.Imputer(effort=0.05, random_state=0, **arguments).fit(table)


def staff(n_rows, rng):
    town, age = rng.integers(30, size=n_rows), rng.integers(18, 65, n_rows)
    is_insured = rng.random(n_rows) < age / 80
    start = pd.Timestamp("2020-01-01", tz="Europe/Paris").tz_localize(None) + pd.to_timedelta(
        rng.integers(900, size=n_rows), "D"
    )
    pay, bonus = np.exp(rng.normal(7 + age / 50, 0.3)).round(2), 50.0 * rng.poisson(4, n_rows)
    return pd.DataFrame(
        {
            "age": age,
            "town": pd.Categorical([f"town {each}" for each in town]),
            "region": np.array(["north", "south", "east"])[town % 3],
            "is_insured": is_insured,
            "claims": np.where(is_insured, np.exp(rng.normal(5, 1, n_rows)).round(2), 0),
            "pay": pay,
            "bonus": bonus,
            "total": (pay + bonus).round(2),
            "start": start.tz_localize("Europe/Paris"),
            "end": (start + pd.to_timedelta(rng.geometric(0.2, n_rows), "D")).strftime("%Y-%m-%d"),
        }
    )


def assert_rules_hold(table):
    assert_allclose(table["pay"] + table["bonus"], table["total"], rtol=1e-12)
    assert (table["claims"][~table["is_insured"].astype(bool)] == 0).all()
    assert (table.groupby("town", observed=True)["region"].nunique() == 1).all()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    real, path = staff(800, np.random.default_rng(0)), tmp_path_factory.mktemp("staff") / "model"
    quick(real, groups=None).save(path)
    return real, pt.load(path), path


def test_rows_keep_the_tables_form_shapes_and_rules(fitted):
    real, model, _ = fitted
    rows = model.sample(6000)
    pd.testing.assert_series_equal(rows.dtypes, real.dtypes)
    pd.testing.assert_series_equal(model.sample(0).dtypes, real.dtypes)
    assert_rules_hold(rows)
    assert (rows["start"].dt.tz_localize(None) < pd.to_datetime(rows["end"])).all()
    assert (rows["start"] == rows["start"].dt.normalize()).all()
    assert_array_equal(rows[["pay", "claims"]], rows[["pay", "claims"]].round(2))
    assert (rows["bonus"] % 50 == 0).all()
    for name in "age", "claims", "pay", "bonus", "total", "start":
        assert real[name].min() <= rows[name].min() <= rows[name].max() <= real[name].max()
        assert ks_2samp(*(t[name].astype("int64") for t in (real, rows))).statistic < 0.04
    (slope, _), covariance = np.polyfit(real["age"], real["pay"], 1, cov=True)
    found = np.polyfit(rows["age"], rows["pay"], 1)[0]
    assert found == pytest.approx(slope, abs=np.sqrt(covariance[0, 0]))


def test_given_columns_condition_the_rest_wherever_they_are_in_the_chain(fitted):
    _, model, _ = fitted
    population = staff(100_000, np.random.default_rng(1))
    rows = model.sample(1500, given={"pay": 3200.0, "region": "east"})
    assert (rows["pay"] == 3200).all() and (rows["region"] == "east").all()
    assert_rules_hold(rows)
    like = population[population["pay"].between(3100, 3300)]
    assert rows["age"].mean() == pytest.approx(like["age"].mean(), abs=2)
    each = model.sample(600, given={"pay": population["pay"][:600]})
    assert_array_equal(each["pay"], population["pay"][:600])
    assert each["age"].corr(each["pay"]) == pytest.approx(
        population["age"].corr(population["pay"]), abs=0.1
    )
    with pytest.raises(ValueError, match="'west', which is not one of that column's levels"):
        model.sample(3, given={"region": "west"})


def test_gaps_are_drawn_within_the_rules_too(fitted, rng):
    real = fitted[0].drop(columns=["start", "end"]).astype({"is_insured": "boolean"})
    table = real.mask(rng.random(real.shape) < 0.15)
    model = quick(table, groups=None)
    filled = model.impute(table)
    assert_allclose(filled["pay"] + filled["bonus"], filled["total"], rtol=1e-8)
    for draw in model.sample_imputations(table, 3):
        assert_rules_hold(draw)
        assert (draw[["pay", "bonus"]] >= 0).all(axis=None)


def test_the_pattern_of_gaps_can_be_kept(rng):
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=["income", "a", "b"])
    table["works"] = np.where(rng.random(600) < 0.7, "yes", "no")
    table.loc[table["works"] == "no", "income"] = np.nan
    table.loc[rng.random(600) < 0.2, ["a", "b"]] = np.nan
    model = quick(table)
    assert model.sample(50).notna().all(axis=None)
    rows = model.sample(4000, gaps=True)
    assert (rows["income"].isna() == (rows["works"] == "no")).mean() > 0.99
    assert (rows["a"].isna() == rows["b"].isna()).mean() > 0.99
    assert_allclose(rows.isna().mean(), table.isna().mean(), atol=0.03)


def test_neither_the_file_nor_the_rows_hold_a_columns_values(fitted):
    real, model, path = fitted
    with np.load(path) as file:
        stored = np.concatenate([file[name].ravel() for name in file if name.isdigit()])
    for name in "claims", "pay":
        values = real[name][real[name] > 0]
        assert np.isin(values, stored).sum() <= 4
        assert model.sample(800)[name].isin(values).mean() < 0.05


def test_no_cluster_is_a_row_and_members_cannot_be_told_from_others():
    table = np.random.default_rng(0).permutation(load_diabetes(scaled=False).data)
    inside, outside, unit = table[:221], table[221:], table.std(axis=0)
    model = pt.Imputer(random_state=0).fit(inside)
    for group in model._ensemble_.groups:
        for member in (each for each in group.members if isinstance(each, Gaussians)):
            assert cdist(group.warp.inverse(member.means) / unit, inside / unit).min() > 0.2
    near, far = (cdist(model.sample(2000) / unit, t / unit).min(axis=1) for t in (inside, outside))
    assert np.mean(near < far) < 0.6


@pytest.mark.parametrize("levels", [("common", "rare"), (0.0, 1.0)])
def test_a_row_that_is_alone_in_its_level_is_not_given_away(rng, levels):
    table = pd.DataFrame(rng.normal(size=(400, 6))).rename(columns=str).assign(kind=levels[0])
    table.loc[0] = [2, -2, 2, -2, 2, -2, levels[1]]
    model = quick(table)
    only_level = table[:1].assign(**dict.fromkeys("012345", np.nan))
    assert model.impute(only_level).iloc[0, :6].abs().max() < 0.5
    rows = model.sample(20_000)
    rare = rows[rows["kind"] == levels[1]].iloc[:, :6]
    assert 15 < len(rare) < 120
    assert rare.mean().abs().max() < 0.6


def test_dates_come_back_in_their_own_forms(rng):
    days = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=80), "D"))
    forms = {
        "month": days.dt.to_period("M"),
        "text": days.dt.strftime("%m/%d/%Y"),
        "zoned": days.dt.tz_localize("dateutil/Europe/Paris"),
        "wait": days - days.min(),
        "odd": days.dt.strftime("%d %b %y"),
    }
    with pytest.warns(UserWarning, match="'odd' is left empty"):
        rows = quick(pd.DataFrame({"x": rng.normal(size=80), **forms})).sample(200)
    assert rows["month"].dtype == forms["month"].dtype
    assert rows["month"].between(forms["month"].min(), forms["month"].max()).all()
    drawn = pd.to_datetime(rows["text"], format="%m/%d/%Y")
    assert (rows["zoned"].dt.tz_localize(None) == drawn).all()
    assert (drawn - rows["wait"] == days.min()).all()


def test_small_groups_keep_their_likeness_without_their_own_means(rng):
    def correlation(table):
        groups = table.groupby("town")["y"]
        return (
            1
            - np.square(table["y"] - groups.transform("mean")).sum()
            / (len(table) - len(groups))
            / table["y"].var()
        )

    town = rng.integers(300, size=1200)
    real = pd.DataFrame(
        {"town": town.astype(str), "y": rng.normal(rng.normal(size=300)[town], 0.4)}
    )
    rows = quick(real, groups=None).sample(6000)
    assert correlation(rows) == pytest.approx(correlation(real), abs=0.08)
    means = pd.concat([table.groupby("town")["y"].mean() for table in (real, rows)], axis=1)
    assert abs(means[real["town"].value_counts() < 5].corr().iloc[0, 1]) < 0.2


def test_ratings_that_seldom_disagree_are_not_forbidden_to(rng):
    scores = rng.normal(0.85 * rng.normal(size=(400, 1)), 0.53, (400, 6))
    assert quick(np.digitize(scores, [-1, -0.3, 0.3, 1]))._rules_ == []


def test_a_short_table_keeps_its_ranges_and_its_total(rng):
    parts = rng.integers(50, size=(40, 3))
    real = np.column_stack([parts, parts.sum(axis=1)])
    rows = quick(real).sample(400)
    assert_array_equal(rows[:, :3].sum(axis=1), rows[:, 3])
    assert ((real.min(axis=0) <= rows) & (rows <= real.max(axis=0))).all()


def test_a_person_with_many_rows_is_not_copied(rng):
    people = pd.DataFrame(
        {"age": rng.uniform(30, 80, 60), "height": rng.normal(170, 9, 60).round(2)}
    )
    visits = people.loc[people.index.repeat(8)].reset_index(names="patient_id")
    rows = quick(visits.assign(dose=rng.normal(visits["age"])), groups=None).sample(1000)
    assert not rows["age"].isin(people["age"]).any()
    assert rows["age"].corr(rows["dose"]) > 0.97


def test_a_few_amounts_among_zeros_are_not_copied(rng):
    payouts = np.append(rng.gamma(2, 900, 6).round(2), np.zeros(194))
    drawn = quick(np.column_stack([payouts, rng.normal(size=200)])).sample(3000)[:, 0]
    assert np.mean(drawn > 0) == pytest.approx(0.03, abs=0.02)
    assert not np.isin(payouts[:6], drawn).any()


def test_a_slope_within_many_sites_is_kept(rng):
    def within(table):
        x, y = (table[name] - table.groupby("site")[name].transform("mean") for name in "xy")
        return x @ y / (x @ x)

    site = rng.integers(60, size=900)
    offset = rng.normal(size=60)[site]
    real = pd.DataFrame({"site": site.astype(str), "x": rng.normal(offset)})
    real["y"] = rng.normal(0.5 * real["x"] + 2 * offset)
    assert within(quick(real, groups=None).sample(9000)) == pytest.approx(within(real), abs=0.07)


@pytest.mark.parametrize("n_labelled", [1, 15])
def test_a_lone_level_of_a_wide_table_does_not_lead_to_its_row(n_labelled, rng):
    numbers = pt.make_low_rank(100, 110, 6, noise_variance=0.1, random_state=0).data
    labels = rng.choice(["clerk", "nurse"], (100, n_labelled)).astype(object)
    labels[np.arange(n_labelled), np.arange(n_labelled)] = "bishop"
    table = pd.DataFrame(numbers).add_prefix("x").join(pd.DataFrame(labels).add_prefix("job"))
    model, row = pt.Imputer(effort=0.2, random_state=0).fit(table), n_labelled - 1
    drawn = model.sample(200, given={f"job{row}": "bishop"}).iloc[:, :110].mean().to_numpy()
    offset, own = drawn - numbers.mean(axis=0), numbers[row] - numbers.mean(axis=0)
    assert abs(offset @ own) < 0.25 * own @ own
    assert model.impute(table.mask(rng.random(table.shape) < 0.1)).notna().all(axis=None)


@pytest.mark.parametrize("usual, lone", [(0.0, 1.0), ("clerk", "bishop")])
def test_a_value_seen_once_does_not_move_the_other_fills(usual, lone):
    table = pd.DataFrame(pt.make_low_rank(60, 20, 3, random_state=0).data).add_prefix("x")
    table["job"] = [lone] + [usual] * 59
    model, rows = pt.Imputer(effort=0.2, random_state=0).fit(table), table.iloc[[0, 0]].copy()
    rows.iloc[:, 2:20], rows.iloc[1, 20] = np.nan, np.nan
    filled = model.impute(rows)
    assert filled["job"].iloc[0] == lone
    assert np.allclose(*filled.iloc[:, :20].to_numpy())
    assert not model.outlier_cells(rows).any(axis=None)
    assert [draw["job"].iloc[0] for draw in model.sample_imputations(rows, 2)] == [lone, lone]
