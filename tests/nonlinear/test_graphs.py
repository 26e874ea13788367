"""The routines on neighbour graphs, against SciPy's general ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist

from ppca_tfp.nonlinear.isomap import connected_graph, relinked
from ppca_tfp.nonlinear.lle import residual_operator, smoothest_vectors
from ppca_tfp.nonlinear.neighbours import Search
from ppca_tfp.nonlinear.paths import path_lengths

pytestmark = pytest.mark.filterwarnings("ignore:The neighbour graph")

SHAPES = {
    "cloud": lambda n, rng: rng.normal(size=(n, 20)),
    "ring": lambda n, rng: np.sin(np.arange(n)[:, None] * 2 * np.pi / n + [0, np.pi / 2]),
    "ties": lambda n, rng: rng.integers(6, size=(n, 3)),
    "blobs": lambda n, rng: rng.normal(size=(n, 3)) + 100 * (np.arange(n)[:, None] % 5),
}


def search(shape, n_rows, rng):
    return Search(np.column_stack([SHAPES[shape](n_rows, rng), np.zeros((n_rows, 2))]))


@pytest.mark.parametrize("shape", SHAPES)
def test_neighbours_are_the_nearest_and_the_same_in_any_batch(shape, rng):
    rows = search(shape, 300, rng)
    queries = rows.points[:20] + np.eye(1, rows.points.shape[1]) / 2
    distances, found = rows.nearest(queries, 5)
    assert_allclose(distances, np.sort(cdist(queries, rows.points))[:, :5])
    assert_array_equal(found, [rows.nearest(query[None], 5)[1][0] for query in queries])


def test_relinking_gives_what_a_new_search_does(rng):
    rows, kept = search("cloud", 100, rng), np.flatnonzero(rng.random(100) < 0.9)
    fewer = Search(rows.points[kept])
    assert_allclose(relinked(fewer, kept, *rows.nearest_others(4)), fewer.nearest_others(4))


@pytest.mark.parametrize("shape", SHAPES)
def test_paths_are_the_shortest_in_a_joined_graph(shape, rng):
    rows = search(shape, 200, rng)
    graph = connected_graph(rows.points, *rows.nearest_others(4))
    sources = rng.integers(200, size=70)
    lengths = path_lengths(graph, sources)
    assert np.isfinite(lengths).all()
    assert_allclose(lengths, floyd_warshall(graph)[:, sources], 1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n_neighbours", [1, 4, 12])
def test_the_smoothest_vectors_are_the_last_singular_ones(shape, n_neighbours, rng):
    operator, anchor = residual_operator(search(shape, 250, rng), n_neighbours, 1e-3)
    vectors = smoothest_vectors(operator, anchor, 3, rng)
    wanted = np.linalg.svd(operator.toarray(), compute_uv=False)[::-1][1:4]
    assert_allclose(np.linalg.norm(operator @ vectors, axis=0), wanted, 1e-5)
    with_constant = np.column_stack([vectors, np.full(250, 250**-0.5)])
    assert_allclose(with_constant.T @ with_constant, np.eye(4), atol=1e-7)
