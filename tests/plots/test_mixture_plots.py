import numpy as np
import pandas as pd
import pytest

import ppca_tfp as pt
from ppca_tfp.plots.mixtures import bic_curve, cluster_scatter
from tests.mixture.simulated import table, truth


def test_an_ellipse_holds_its_share_of_its_cluster():
    frame = pd.DataFrame(table(50, hidden=0.1), columns=list("abcdef"))
    ax = cluster_scatter(truth(), frame, columns=("e", 1), level=0.8)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("e", "b")
    outlines = ax.collections[-1]
    points = truth().sample(4000, 0, cluster=1)[:, [4, 1]] - outlines.get_offsets()[1]
    turned = points @ [1, 1j] * np.exp(-1j * np.radians(outlines.get_angles()[1]))
    radii = np.hypot(
        turned.real / outlines.get_widths()[1], turned.imag / outlines.get_heights()[1]
    )
    assert np.mean(radii < 0.5) == pytest.approx(0.8, abs=0.03)
    with pytest.raises(ValueError, match="'z'"):
        cluster_scatter(truth(), frame, columns=("a", "z"))


def test_the_bic_curve_marks_its_lowest_point():
    curve, chosen = bic_curve(pt.MixturePPCA(n_components=2, random_state=0).fit(table())).lines
    assert chosen.get_xydata().tolist() == [[3, min(curve.get_ydata())]]
    with pytest.raises(ValueError, match="auto"):
        bic_curve(truth())
