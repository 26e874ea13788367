import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt

TABLE = pd.DataFrame({"whole": [1, 2, 3, 4], "x": [1, None, 2, 2], "$g": [None, "b", None, "a"]})


def test_gaps_are_sorted_by_pattern_or_left_in_order():
    ax = pt.plots.gap_pattern(TABLE)
    assert ax.images[0].get_array().tolist() == [[1, 1, 0], [0, 0, 1]]
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$g (2)", "x (1)"]
    assert "3 patterns; 1 of 4 rows" in ax.get_title()
    ax = pt.plots.gap_pattern(TABLE, sort=False)
    assert ax.images[0].get_array().tolist() == [[0, 1, 0, 0], [1, 0, 1, 0]]
    with pytest.raises(ValueError, match="no gaps"):
        pt.plots.gap_pattern(np.ones((3, 2)))


def test_a_long_table_is_drawn_in_stripes(rng):
    X = pt.hide_at_random(np.ones((10_000, 70)), 0.3, rng)
    image = pt.plots.gap_pattern(X, sort=False).images[0].get_array()
    assert image.shape == (70, 2000)
    assert_allclose(image.mean(axis=1), np.isnan(X).mean(axis=0))


def test_levels_get_bars_of_their_shares():
    draws = [TABLE.fillna({"$g": level, "x": 2}) for level in "aac"]
    ax = pt.plots.imputed_beside_observed(TABLE, draws, "$g")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "c"]
    assert_allclose([bar.get_width() for bar in ax.patches], [0.5, 0.5, 0, 2 / 3, 0, 1 / 3])
    ax = pt.plots.imputed_beside_observed(TABLE, draws[0], "x")
    assert_allclose([bar.get_width() for bar in ax.patches], [1 / 3, 2 / 3, 0, 1])
    with pytest.raises(ValueError, match="gaps that the draws fill"):
        pt.plots.imputed_beside_observed(TABLE, draws, "whole")
    with pytest.raises(ValueError, match="X's shape"):
        pt.plots.imputed_beside_observed(TABLE, TABLE[:2], "x")


def test_numbers_get_histograms_of_observed_and_imputed_cells():
    X = np.append(np.arange(45.0), [np.nan] * 5)[:, None]
    draws = np.array([np.nan_to_num(X, nan=fill) for fill in (50, 59)])
    *bars, outline = pt.plots.imputed_beside_observed(X, draws, 0).patches
    assert_allclose([bar.get_height() for bar in bars[:22]], 1 / 45)
    x, y = outline.get_xy().T
    assert x[y > 0].min() > 49 and y.max() == 0.25


def test_an_imputers_categories_are_reported_and_left_out_of_its_intervals(rng):
    x = rng.normal(size=120)
    truth = pd.DataFrame({"x": x, "y": rng.normal(x), "code": 1.0 * (x > 0) + (x > 1)})
    gaps = pt.hide_at_random(truth, 0.2, rng)
    model = pt.Imputer(categorical=["code"], effort=0.1, random_state=0).fit(gaps)
    ax, report = pt.plots.imputer_report(model), model.report_
    errors = report.relative_rmse.fillna(report.wrong / report.commonest_wrong)
    assert_allclose([bar.get_width() for bar in ax.patches], sorted(errors))
    covered, missed, _ = pt.plots.imputed_against_true(model, gaps, truth).lines
    assert len(covered.get_xdata()) + len(missed.get_xdata()) == gaps[["x", "y"]].isna().sum().sum()
