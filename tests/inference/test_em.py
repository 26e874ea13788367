import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import ppca_tfp as pt
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls

RATES = np.array([0.99, 0.9, 0.5])
PLAIN = Coordinates(flatten=lambda x: x, unflatten=lambda x: x)


def shrink(x):
    return -x @ x, RATES * x


def test_leaps_reach_the_same_point_in_far_fewer_steps():
    plain, leaping = (run_em(shrink, np.ones(3), Controls(5000, 1e-12), c) for c in (None, PLAIN))
    assert plain.converged and leaping.converged
    assert_allclose([plain.parameters, leaping.parameters], 0, atol=1e-5)
    assert len(leaping.history) < len(plain.history) / 20


def test_bad_leaps_fall_back_on_the_plain_step():
    broken = Coordinates(flatten=lambda x: x, unflatten=lambda x: np.full(3, np.nan))
    plain, guarded = (run_em(shrink, np.ones(3), Controls(20), c) for c in (None, broken))
    assert_allclose(guarded.history, plain.history)


def test_divergence_keeps_the_last_finite_parameters():
    fit = run_em(lambda x: (x if x < 3 else np.nan, x + 1), 0, Controls())
    assert (fit.parameters, fit.converged, list(fit.history)) == (2, False, [0, 1, 2])


def test_with_patience_a_fall_is_ridden_out_and_the_best_is_kept():
    levels = [0, 1, 0.5, 0.7, 3, 2, 2.5, 1, 9]
    fit = run_em(lambda x: (levels[x], x + 1), 0, Controls(), patience=3)
    assert (fit.parameters, fit.converged) == (4, True)
    assert list(fit.history) == [0, 1, 1, 1, 3, 3, 3, 3]


def test_a_real_fall_is_not_called_convergence():
    fit = run_em(lambda x: (-abs(x - 2), x + 1), 0, Controls())
    assert (fit.parameters, fit.converged) == (2, False)


def test_only_running_out_of_steps_advises_more_of_them():
    fallen = run_em(lambda x: (-abs(x - 2), x + 1), 0, Controls())
    with pytest.warns(ConvergenceWarning, match="more steps will not help") as caught:
        pt.PPCA()._record(fallen.with_parameters(None))
    assert "max_iter" not in str(caught[0].message)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        pt.PPCA()._record(run_em(shrink, np.ones(3), Controls(3)))
