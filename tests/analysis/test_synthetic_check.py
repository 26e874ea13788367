import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppca_tfp as pt


def people(n, rng):
    group = rng.integers(3, size=n)
    x = rng.normal(group)
    return pd.DataFrame(
        {
            "x": x,
            "y": np.exp(rng.normal(-x, 0.5)),
            "group": np.array(["a", "b", "c"])[group],
            "flag": rng.random(n) < 0.2 + 0.3 * group,
        }
    )


def test_distances_and_associations_match_scipy(rng):
    real, synthetic = people(120, rng), people(90, rng).assign(x=lambda t: t.x.round() + 3)
    report = pt.check_synthetic(real, synthetic)
    columns, pairs = report.columns, report.associations
    assert columns.distance["x"] == pytest.approx(stats.ks_2samp(real.x, synthetic.x).statistic)
    shares = [table.group.value_counts(normalize=True) for table in (real, synthetic)]
    assert columns.distance["group"] == pytest.approx((shares[0] - shares[1]).abs().sum() / 2)
    assert columns.new["x"] == np.mean(synthetic.x > real.x.max()) > 0
    for role, table in [("real", real), ("synthetic", synthetic)]:
        assert pairs[role]["x", "y"] == pytest.approx(stats.spearmanr(table.x, table.y).statistic)
        cramer = stats.contingency.association(pd.crosstab(table.group, table.flag))
        assert pairs[role]["group", "flag"] == pytest.approx(cramer)
        ranks = table.x.rank()
        ratio = ranks.groupby(table.group).transform("mean").std() / ranks.std()
        assert pairs[role]["x", "group"] == pytest.approx(ratio)
    assert np.isnan(report.nearer_to_training) and "not tested" in str(report)


def test_swapped_levels_and_broken_links_are_seen(rng):
    real, unseen, fresh = (people(300, rng) for _ in range(3))
    fair = pt.check_synthetic(real, fresh, unseen)
    assert abs(fair.auc - 0.5) < 0.08 and abs(fair.nearer_to_training - 0.5) < 0.08
    swapped = real.assign(group=real.group.map({"a": "c", "b": "b", "c": "a"}))
    report = pt.check_synthetic(real, swapped, unseen)
    pair = report.associations.loc["x", "group"]
    assert (
        pair.real == pytest.approx(pair.synthetic) and pair.distance > 1 > 5 * pair.unseen_distance
    )
    assert report.auc > 0.7


@pytest.mark.parametrize(("n_real", "n_unseen"), [(900, 100), (150, 900)])
def test_nearness_counts_copies_whatever_the_sizes(rng, n_real, n_unseen):
    real, unseen = people(n_real, rng), people(n_unseen, rng)
    synthetic = pd.concat([real.sample(1200, replace=True, random_state=0), people(1800, rng)])
    report = pt.check_synthetic(real, synthetic, unseen)
    assert (report.copies, report.unseen_copies) == (0.4, 0)
    assert report.nearer_to_training == pytest.approx(0.7, abs=0.04)
    assert np.mean(report.nearest["synthetic"] == 0) == 0.4


def test_ties_are_no_leak_and_common_rows_are_still_judged(rng):
    real, unseen, fresh = (people(n, rng)[["group", "flag"]] for n in (900, 600, 600))
    report = pt.check_synthetic(real, fresh.assign(flag=rng.permutation(fresh.flag) * 1.0), unseen)
    assert report.copies == report.unseen_copies == 1
    assert report.nearer_to_training == pytest.approx(0.5, abs=0.05)
    assert report.auc > 0.58


def test_duplicates_do_not_sway_the_classifier(rng):
    real = people(200, rng)
    assert pt.check_synthetic(real, real).auc == pytest.approx(0.5)
    repeated = pd.concat([real] * 3)
    assert pt.check_synthetic(repeated, people(600, rng)).auc < 0.6


def test_gaps_dates_and_ids(rng):
    def table(first_id):
        days = pd.to_timedelta(rng.integers(900, size=200), "D")
        ids = [f"P{first_id + i}" for i in range(200)]
        return people(200, rng).assign(seen=pd.Timestamp("2020") + days, patient=ids)

    real, synthetic = table(0), table(150)
    real = real.assign(x=real.x.mask(rng.random(200) < 0.5), unused=np.nan)
    report = pt.check_synthetic(real, synthetic.assign(seen=synthetic.seen.astype(str)))
    assert report.auc < 0.6
    assert report.columns.kind["seen"] == "date" and report.columns.distance["seen"] < 0.15
    assert report.columns.real_gaps["x"] == real.x.isna().mean()
    assert report.copied_text == {"patient": 0.25} and "25.00% of 'patient'" in str(report)
    columns, pairs, nearness = pt.plots.synthetic_report(report, n_columns=3)
    assert [bar.get_width() for bar in columns.patches] == sorted(report.columns.distance)[-3:]
    assert len(pairs.collections[0].get_offsets()) == 10 and len(nearness.lines) == 2


def test_rare_levels_and_empty_columns_are_named(rng):
    real, synthetic = people(60, rng), people(60, rng).assign(y=np.nan)
    real.loc[:2, "group"], synthetic.loc[0, "group"] = ["d", "d", "e"], "d"
    report = pt.check_synthetic(real, synthetic)
    assert (report.rare_levels, report.left_empty) == ({"group": ["d"]}, ["y"])
    assert "Rare levels   in 'group'" in str(report) and "y" not in report.columns.index


def test_arrays_of_one_column(rng):
    report = pt.check_synthetic(rng.normal(size=(10, 1)), rng.normal(9, size=(30, 1)))
    assert report.columns.distance[0] == pytest.approx(1) and report.auc > 0.9
    assert "Associations" not in str(report)
    pt.plots.synthetic_report(report)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="y"), "synthetic has no values in 'y'"),
        (lambda t: t[:3], "synthetic needs at least 10 rows"),
        (lambda t: np.ones((20, 3)), "real has 4 columns, but synthetic has 3"),
        (lambda t: t.assign(x="tall"), "column 'x' holds 'tall'"),
        (lambda t: t[["x", "x"]], "more than one column named 'x'"),
    ],
)
def test_bad_tables_are_named(rng, change, message):
    real = people(20, rng)
    with pytest.raises(ValueError, match=message):
        pt.check_synthetic(real, change(real))
