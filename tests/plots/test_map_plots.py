import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import ppca_tfp as pt
from ppca_tfp.plots import maps, merging, projections
from ppca_tfp.plots.canvas import shuffled
from tests.topographic.groups import separated_groups

ROWS, LABELS = separated_groups(3, 4, seed=0, n_rows=200)
FRAME = pd.DataFrame(pt.hide_at_random(ROWS, 0.1, 0), columns=["a", "b", "c", r"$\bad{$"])


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def assert_same_points(collection, points):
    assert_allclose(np.sort(collection.get_offsets(), axis=0), np.sort(points, axis=0))


def test_hexagons_lie_on_their_nodes():
    som = pt.SOM((11, 7), topology="hexagonal", random_state=0).fit(FRAME)
    for ax, values in [
        (maps.u_matrix(som), som.u_matrix()),
        (maps.hits(som, FRAME), som.hits(FRAME)),
        (maps.component_plane(som, FRAME.columns[3]), som.component_planes()[3]),
    ]:
        (cells,) = drawn(ax).collections
        assert_allclose(cells.get_array(), values.ravel())
        centres = [path.vertices[:6].mean(axis=0) for path in cells.get_paths()]
        assert_allclose(centres, som.nodes_, atol=1e-12)
        assert ax.get_ylim()[1] > ax.get_xlim()[1]


@pytest.mark.parametrize("grid", [(9,), (5, 6)])
def test_surface_plots_show_the_model(grid):
    gtm = pt.GTM(grid, random_state=0).fit(FRAME)
    means = drawn(maps.mean_map(gtm, FRAME, LABELS)).collections[0].get_offsets()
    places = gtm.transform(FRAME)[shuffled(len(FRAME))]
    is_on_node = cdist(places, gtm.nodes_).min(axis=1) < 0.02
    assert 0 < is_on_node.sum() < len(FRAME)
    assert_allclose(means[~is_on_node, 0], places[~is_on_node, 0])
    assert_allclose(means[:, 0], places[:, 0], atol=1 / (grid[-1] - 1))
    modes = np.sort(maps.mode_map(gtm, FRAME).collections[0].get_offsets()[:, 0])
    assert_allclose(modes, np.sort(gtm.project(FRAME, "mode")[:, 0]), atol=1 / (grid[-1] - 1))
    shares = maps.responsibilities(gtm, FRAME.iloc[3]).collections[0].get_array()
    assert_allclose(shares, gtm.predict_proba(FRAME)[3], atol=1e-15)
    assert_allclose(maps.magnification(gtm).collections[0].get_array(), gtm.magnification())


def test_the_sphere_and_projections():
    globe = pt.SphericalPPS(60, random_state=0).fit(FRAME)
    x, y, z = globe.transform(FRAME).T
    mesh, rows = drawn(maps.sphere(globe, FRAME, LABELS)).collections
    assert mesh.get_array().max() == pytest.approx(60 * globe.node_density(FRAME).max())
    places = np.column_stack([np.arctan2(y, x), np.arcsin(z)])[shuffled(len(FRAME))]
    is_on_node = (
        cdist(globe.transform(FRAME), globe.nodes_).min(axis=1)[shuffled(len(FRAME))] < 0.02
    )
    assert_allclose(rows.get_offsets()[~is_on_node], places[~is_on_node])
    assert_allclose(rows.get_offsets()[:, 1], places[:, 1], atol=0.25)
    flat = projections.projection(globe, FRAME, dimensions=(2, 0))
    assert_same_points(flat.collections[0], np.column_stack([z, x]))
    assert drawn(projections.projection(globe, FRAME, LABELS, dimensions=(0, 1, 2))).name == "3d"
    with pytest.raises(ValueError, match="1-D or 2-D grid"):
        maps.mean_map(globe, FRAME)
    with pytest.raises(TypeError, match="needs a SOM"):
        maps.u_matrix(globe)


def test_a_scatter_matrix_uses_the_rows_that_observe_each_pair():
    assert len(drawn(projections.scatter_matrix(FRAME, LABELS)).child_axes) == 10
    ax = projections.scatter_matrix([[0, 9], [1, 0], [0.5, np.nan]])
    (image,) = ax.child_axes[1].images
    assert np.argwhere(image.get_array()[..., 3] > 0).tolist() == [[1, 48], [48, 1]]
    with pytest.raises(ValueError, match="from 2 to 12"):
        projections.scatter_matrix(np.zeros((5, 13)))


def test_merge_plots_show_the_linkage():
    model = pt.NegentropyClustering(random_state=0).fit(ROWS)
    (links,) = drawn(merging.dendrogram(model)).collections
    assert_allclose([link[1, 1] for link in links.get_segments()], model.linkage_[:, 2])
    counts, edges, _ = drawn(merging.cluster_counts(model)).patches[0].get_data()
    assert counts[np.searchsorted(edges, model.threshold_) - 1] == model.n_clusters_ == 3
    one_leaf = pt.NegentropyClustering().fit(np.ones((5, 2)))
    assert drawn(merging.dendrogram(one_leaf)).collections[0].get_segments() == []
