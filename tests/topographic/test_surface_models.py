"""What GTM, PPS and SphericalPPS answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.spatial import KDTree
from scipy.stats import spearmanr

import ppca_tfp as pt
from benchmarks.harness import peak_bytes
from ppca_tfp.topographic import lattice
from ppca_tfp.topographic.projection import nearest_triangles


def neighbour_errors(points, labels):
    nearest = KDTree(points).query(points, 2)[1]
    other = np.where(nearest[:, 0] == np.arange(len(points)), nearest[:, 1], nearest[:, 0])
    return (labels[other] != labels).sum()


def test_oil_flow_phases_are_kept_apart(real_data):
    oil = pd.read_csv(real_data("oil_flow.csv"))
    phases = oil.pop("phase").to_numpy()
    assert neighbour_errors(pt.GTM(random_state=0).fit_transform(oil), phases) <= 11
    gappy = pt.hide_at_random(oil, 0.3, random_state=0)
    with_gaps = neighbour_errors(pt.GTM(random_state=0).fit_transform(gappy), phases)
    filled = pt.GTM(random_state=0).fit_transform(gappy.fillna(gappy.mean()))
    assert with_gaps < neighbour_errors(filled, phases) / 2


@pytest.mark.parametrize("kind", [pt.GTM, pt.PPS])
def test_a_line_follows_a_curve(rng, kind):
    angle = rng.uniform(-2, 2, 300)
    data = rng.normal(np.column_stack([np.sin(angle), np.cos(angle)]), 0.05)
    model = kind((40,), random_state=0).fit(data)
    assert abs(spearmanr(model.transform(data)[:, 0], angle)[0]) > 0.99
    assert model.noise_variance_ == pytest.approx(0.05**2, rel=0.4)


def test_the_sphere_fits_a_shell(rng):
    directions = rng.normal(size=(600, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    data = rng.normal(3 * directions, 0.05)
    model = pt.SphericalPPS(200, n_basis=12, random_state=0).fit(data)
    assert_allclose(np.linalg.norm(model.prototypes_, axis=1), 3, atol=0.2)
    assert_allclose(model.nodes_.mean(axis=0), 0, atol=0.01)
    spacing = KDTree(model.nodes_).query(model.nodes_, 2)[0][:, 1]
    assert spacing.max() < 1.2 * spacing.min()
    rows = np.vstack([data, np.full(3, np.nan)])
    for projection in "mean", "mode", "node", "triangle":
        assert_allclose(np.linalg.norm(model.project(rows, projection), axis=1), 1)
    assert (
        model.reconstruction_error(data, "triangle") < model.reconstruction_error(data, "node") / 5
    )


@pytest.mark.parametrize("grid", [(7,), (5, 4), (3, 4, 2)])
def test_projections_summarise_the_responsibilities(rng, grid):
    data = pt.hide_at_random(rng.normal(size=(90, 6)) * [9, 3, 2, 1, 1, 1], 0.2, random_state=0)
    model = pt.PPS(grid, scale=True, random_state=0).fit(data)
    shares, nodes = model.predict_proba(data), model.nodes_
    mean, covariance = model.posterior(data)
    assert [len(np.unique(values)) for values in nodes.T] == list(grid[::-1])
    assert_allclose(mean, shares @ nodes, atol=1e-12)
    assert_allclose(model.transform(data), mean, atol=1e-12)
    assert_allclose(covariance[0], np.cov(nodes.T, aweights=shares[0], bias=True), atol=1e-12)
    assert_array_equal(model.project(data, "mode"), nodes[shares.argmax(axis=1)])
    assert_allclose(model.node_density(data), shares.mean(axis=0))
    assert_allclose(model.inverse_transform(nodes), model.prototypes_, atol=1e-9)
    distances = np.nansum(((data[:, None] - model.prototypes_) / model.scale_) ** 2, axis=2)
    assert_array_equal(model.project(data, "node"), nodes[distances.argmin(axis=1)])
    assert model.reconstruction_error(data, "node") == pytest.approx(distances.min(axis=1).mean())


@pytest.mark.parametrize("shape", [(6,), (3, 4)])
@pytest.mark.parametrize("hidden", [0, 0.4])
def test_the_nearest_triangle_is_found_on_a_crumpled_surface(rng, shape, hidden):
    nodes, triangles = rng.normal(size=(np.prod(shape), 4)), lattice.grid_triangles(shape)
    data = pt.hide_at_random(rng.normal(size=(40, 4)), hidden, random_state=0)
    data = data[~np.isnan(data).all(axis=1)]
    blend = nearest_triangles(data, nodes, np.ones(4), triangles)
    assert blend.shares.min() >= 0
    assert_allclose(blend.shares.sum(axis=1), 1)
    for row, point in zip(data, blend.of(nodes), strict=True):
        seen = ~np.isnan(row)
        # A heavy last equation makes the shares sum to 1.
        systems = (np.vstack([nodes[corners][:, seen].T, np.full(3, 1e4)]) for corners in triangles)
        # The residual that SciPy 1.15 reports can be wrong for a wide system.
        target = np.append(row[seen], 1e4)
        least = min(np.linalg.norm(system @ nnls(system, target)[0] - target) for system in systems)
        assert np.linalg.norm((row - point)[seen]) == pytest.approx(least, abs=1e-5)


def test_memory_does_not_grow_with_rows_times_nodes(rng):
    data = pt.hide_at_random(rng.normal(size=(20_000, 3)), 0.1, random_state=0)
    model = pt.GTM((30, 30), basis=(3, 3), tol=1, random_state=0)
    model.fit(data[:50])
    assert peak_bytes(lambda: model.fit_transform(data)) < len(data) * 900 * 8 / 5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pt.GTM((1, 5)), "side of grid.*at least 2"),
        (pt.GTM((2, 2, 2, 2)), "from 1 to 3 sides"),
        (pt.GTM((5, 5), basis=(3,)), "as many sides"),
        (pt.GTM((10**5, 10**5)), "limit"),
        (pt.GTM(width=0), "width"),
        (pt.GTM(regularisation=-1), "regularisation"),
        (pt.GTM(projection="median"), "projection"),
        (pt.GTM((3, 3, 3), projection="triangle"), "1-D or 2-D"),
        (pt.PPS(alpha=2.5), "above 0 and below 2.5"),
        (pt.SphericalPPS(alpha=0), "above 0"),
        (pt.SphericalPPS(3), "n_nodes"),
    ],
)
def test_bad_arguments_are_named(rng, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit_transform(rng.normal(size=(30, 5)))


@pytest.mark.parametrize("model", [pt.GTM, pt.SphericalPPS])
def test_draws_keep_to_the_clusters_and_their_sizes(model, rng):
    centres, sizes = 12 * np.eye(4)[:3], np.array([90, 45, 15])
    model = model(random_state=0).fit(centres.repeat(sizes, axis=0) + rng.normal(size=(150, 4)))
    blanks = np.tile([np.nan, np.nan, np.nan, 0], (2000, 1))
    for rows in model.sample(2000), model.sample_imputations(blanks, 1)[0]:
        distances, nearest = KDTree(centres).query(rows)
        assert np.mean(distances > 5) < 0.03
        assert_allclose(np.bincount(nearest) / 2000, sizes / 150, atol=0.1)
