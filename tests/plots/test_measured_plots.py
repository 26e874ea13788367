import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt

TRUTH = pd.DataFrame(pt.make_low_rank(80, 4, 2, random_state=0).data).add_prefix("x")
TABLE = pt.hide_below_limit(TRUTH, 0.2)
X = pt.measured(TABLE, below=TABLE.min(), errors=0.1)


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def test_rows_are_placed_by_their_limits():
    model = pt.PPCA(2).fit(X)
    for draw in (pt.plots.projection, pt.plots.latent_scatter):
        np.testing.assert_allclose(
            np.sort(points(draw(model, X)), 0), np.sort(model.transform(X), 0)
        )
    error = np.sqrt(np.mean((model.impute(X) - TRUTH).to_numpy()[TABLE.isna()] ** 2))
    assert f"RMSE {error:.3g}" in pt.plots.imputed_against_true(model, X, TRUTH).get_title()


def test_a_ringed_row_is_drawn_beyond_its_limit():
    ax = pt.plots.cluster_scatter(pt.GaussianMixture(2, random_state=0).fit(X), X)
    assert (points(ax)[:, 0] < TABLE.x0.min()).sum() == TABLE.x0.isna().sum()


def test_maps_and_tables_take_a_measured_table():
    gtm = pt.GTM((4, 4), basis=(2, 2), random_state=0).fit(X)
    for draw in (pt.plots.mean_map, pt.plots.mode_map, pt.plots.responsibilities, pt.plots.hits):
        assert draw(gtm, X).collections
    globe = pt.SphericalPPS(20, n_basis=6, random_state=0).fit(X)
    assert pt.plots.sphere(globe, X, TABLE.x0.isna()).collections
    assert len(pt.plots.scatter_matrix(X).child_axes) == 10
    assert len(pt.plots.signals(X).collections) == 4
