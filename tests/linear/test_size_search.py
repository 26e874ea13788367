import numpy as np
import pytest

from ppca_tfp.selection.holdout import hidden_cells, hidden_folds
from ppca_tfp.selection.size_search import best_size, climb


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
    hidden = hidden_cells(data, rng)
    assert not hidden[np.isnan(data)].any()
    assert not hidden[:, 30:].any()
    assert hidden.sum() / np.isfinite(data).sum() == pytest.approx(0.1, abs=0.015)
    assert np.sum(hidden_folds(np.arange(500) % 5, 4, rng), axis=0).max() == 1
