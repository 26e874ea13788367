import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppca_tfp as pt


def test_low_rank_data_is_what_it_says():
    made = pt.make_low_rank(3000, 10, 2, noise_variance=0.3, random_state=0)
    residual = made.data - made.latent @ made.loadings.T - made.mean
    assert residual.var() == pytest.approx(0.3, rel=0.03)
    assert_array_equal(
        made.data, pt.make_low_rank(3000, 10, 2, noise_variance=0.3, random_state=0).data
    )


@pytest.mark.parametrize("hide", [pt.hide_at_random, pt.hide_blocks, pt.hide_below_limit])
def test_gaps_take_their_share_of_a_copy(hide, rng):
    frame = pd.DataFrame(rng.normal(size=(1000, 10)), index=range(5, 1005))
    gappy = hide(frame, 0.3)
    assert gappy.isna().to_numpy().mean() == pytest.approx(0.3, abs=0.025)
    assert frame.notna().to_numpy().all()
    pd.testing.assert_frame_equal(gappy.fillna(frame), frame)
    with pytest.raises(ValueError, match="fraction"):
        hide(frame, 30)


def test_blocks_are_whole_and_limits_take_the_lowest(rng):
    data = rng.normal(size=(40, 6))
    gaps = np.isnan(pt.hide_blocks(data, 0.5, random_state=0, block_shape=(10, 3)))
    assert sorted(gaps.reshape(4, 10, 2, 3).mean(axis=(1, 3)).ravel()) == [0] * 4 + [1] * 4
    assert_array_equal(
        np.nanmin(pt.hide_below_limit(data, 0.25), axis=0), np.sort(data, axis=0)[10]
    )
