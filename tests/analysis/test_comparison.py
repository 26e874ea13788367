import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import IsolationForest
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppca_tfp as pt
from ppca_tfp.inference.tensorflow import tf, tfd
from tests.tfp.programs import program

TRUTH = pt.make_low_rank(40, 6, 2, random_state=0).data
GAPPY = pt.hide_at_random(TRUTH, 0.1, random_state=0)


def test_leaving_one_out_matches_scikit_learn_and_a_paired_t_test():
    models = {"kernels": KernelDensity(), "two": pt.PPCA(2)}
    table = pt.compare_models(models, TRUTH, n_folds=40)
    worse, best = (cross_val_score(each, TRUTH, cv=LeaveOneOut()) for each in models.values())
    assert list(table.index) == ["two", "kernels"]
    assert_allclose(table.log_density, [best.mean(), worse.mean()])
    assert_allclose(table.difference, [0, worse.mean() - best.mean()])
    ratio = table.difference["kernels"] / table.standard_error["kernels"]
    assert_allclose(ratio, stats.ttest_rel(worse, best).statistic)
    assert not table.is_lower_bound.any()


def test_a_seed_fixes_the_table_and_the_models_are_left_alone():
    fitted = pt.PPCA(2).fit(10 * TRUTH)
    models = {"fitted": fitted, "new": pt.PPCA(2), "mixture": pt.GaussianMixture(2)}
    frame = pd.DataFrame(np.vstack([GAPPY, np.full(6, np.nan)]), index=[7] * 41).add_prefix("c")
    table = pt.compare_models(models, frame, random_state=1)
    pd.testing.assert_frame_equal(table, pt.compare_models(models, GAPPY, random_state=1))
    assert table.log_density["fitted"] == table.log_density["new"]
    assert_allclose(fitted.mean_, 10 * TRUTH.mean(axis=0))
    assert not hasattr(models["new"], "n_features_in_")


def test_a_density_cannot_beat_the_true_mass_by_spiking_on_whole_numbers():
    @program
    def poisson(n_rows, n_columns):
        rate = yield tfd.LogNormal(tf.zeros(n_columns), 2, name="rate")
        yield tfd.Poisson(rate + tf.zeros([n_rows, 1]), name="x")

    counts = np.random.default_rng(0).poisson(0.04, (600, 3)).astype(float)
    truth, spikes = stats.poisson(0.04).logpmf(counts).sum(axis=1).mean(), pt.PPCA(1)
    assert spikes.fit(counts).score(counts) > truth
    models = {"gaussian": spikes, "poisson": pt.JointModel(poisson)}
    table = pt.compare_models(models, counts, n_folds=2, random_state=0)
    assert list(table.is_lower_bound.items()) == [("poisson", False), ("gaussian", True)]
    assert_allclose(table.log_density["poisson"], truth, atol=0.03)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pt.Isomap(), "has no density"),
        (IsolationForest(), "has no density"),
        (make_pipeline(StandardScaler(), pt.PPCA(2)), "is a Pipeline"),
        (pt.PPCA, "is a class"),
    ],
)
def test_a_model_without_a_density_of_the_table_is_named(model, message):
    with pytest.raises(TypeError, match=f"'odd' .*{message}"):
        pt.compare_models({"usual": pt.PPCA(2), "odd": model}, TRUTH)


def test_a_failing_fit_is_named():
    with pytest.raises(ValueError, match="This came from 'large'"):
        pt.compare_models({"large": pt.PPCA(9)}, TRUTH)
