import numpy as np
import pytest

from ppca_tfp.selection.holdout import deal_cells, hide_cells
from ppca_tfp.selection.size_search import best_size, climb, grow, walk


@pytest.mark.parametrize("least", [0, 1])
def test_the_ladder_finds_any_single_peak_and_scores_few_sizes_once(least):
    for peak in range(least, 65):
        tried = []

        def score(size, peak=peak, tried=tried):
            tried.append(size)
            return -abs(size - peak)

        assert best_size(climb(score, least, 64)) == peak
        assert len(tried) == len(set(tried)) <= 20


def test_hidden_cells_are_a_tenth_of_the_observed_and_spare_scarce_columns(rng):
    data = np.where(rng.random((400, 60)) < 0.3, np.nan, 1.0)
    data[2:, 30:] = np.nan
    (hidden,) = hide_cells(np.isnan(data), np.isfinite(data), 1, rng)
    assert not hidden[np.isnan(data)].any()
    assert not hidden[:, 30:].any()
    assert hidden.sum() / np.isfinite(data).sum() == pytest.approx(0.1, abs=0.015)
    assert np.sum(deal_cells(np.arange(500) % 5, rng.random(500), 4, rng), axis=0).max() == 1


@pytest.mark.parametrize("guess", [1, 7, 40, 100])
def test_the_ladder_finds_a_single_peak_from_any_guess(guess):
    for peak in range(1, 65):
        assert best_size(climb(lambda size, peak=peak: -abs(size - peak), 1, 64, guess)) == peak
    assert sorted(walk(lambda size: -abs(size - 9), 1, 64, guess=10)) == [6, 9, 14]


def test_growth_stops_at_the_first_size_that_is_enough_or_at_the_most():
    assert grow(lambda size: size, lambda _, size: size > 20, 10, 64) == 32
    assert grow(lambda size: size, lambda *_: False, 10, 50) == 50


def test_cells_are_hidden_together_where_the_gaps_are(rng):
    gaps = (rng.random((2000, 1)) < 0.3) & (np.arange(6) < 3)
    (hidden,) = hide_cells(gaps, ~gaps, 1, rng)
    assert (hidden[:, :3] == hidden[:, :1]).all()
    assert (hidden[:, 3] & hidden[:, 4]).mean() < 0.02
    np.testing.assert_allclose(hidden.sum(axis=0) / (~gaps).sum(axis=0), 0.1, atol=0.03)
