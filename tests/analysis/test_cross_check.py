import numpy as np
import pytest
from numpy.testing import assert_allclose

import ppca_tfp as pt
from ppca_tfp.analysis.cross_check import _largest_angle
from ppca_tfp.linear.bayesian_pca import estimator as bayesian
from ppca_tfp.linear.factor_analysis import fitting as factors
from ppca_tfp.linear.ica import fitting as separating


def mixed_sources(seed=0):
    rng = np.random.default_rng(seed)
    sources = [rng.laplace(size=800), rng.uniform(-2, 2, 800), rng.exponential(size=800)]
    table = np.transpose(sources) @ rng.normal(size=(3, 8)) + rng.normal(0, 0.3, (800, 8))
    return pt.hide_at_random(table, 0.1, random_state=0)


@pytest.mark.parametrize(
    ("model", "most", "methods", "module", "pilot"),
    [
        ("BayesianPCA", 6, ["em", "vb", "vi"], bayesian, "fit_vb"),
        ("FactorAnalysis", 3, ["em", "vi"], factors, "fit_em"),
        ("ICA", 3, ["ep", "vi"], separating, "gaussian_start"),
    ],
    ids=["BayesianPCA", "FactorAnalysis", "ICA"],
)
def test_routes_agree_though_vi_has_no_numpy_start(
    model, most, methods, module, pilot, monkeypatch
):
    calls, original = [], getattr(module, pilot)

    def counted(*arguments, **options):
        calls.append(pilot)
        return original(*arguments, **options)

    monkeypatch.setattr(module, pilot, counted)
    table = pt.cross_check(mixed_sources(), most, model, random_state=0)
    assert len(calls) == 1
    assert list(table.index) == methods
    assert (table.n_components == 3).all()
    assert table.shortfall.max() < 2e-3
    assert table.angle.max() < 2
    assert_allclose(table.noise_variance, table.noise_variance["vi"], rtol=0.05)


def test_every_route_finds_nothing_in_noise():
    noise = np.random.default_rng(0).normal(size=(300, 6))
    table = pt.cross_check(noise, 2, "BayesianPCA", random_state=0)
    assert (table.n_components == 0).all()
    assert (table.angle == 0).all()


def test_sources_that_span_one_subspace_can_still_disagree():
    mixing, (cos, sin) = np.eye(3, 2), (np.cos(np.pi / 9), np.sin(np.pi / 9))
    fits = {
        "true": pt.ICA.from_parameters(np.zeros(3), mixing, 0.01),
        "turned": pt.ICA.from_parameters(np.zeros(3), mixing @ [[sin, cos], [cos, -sin]], 0.01),
    }
    assert_allclose(_largest_angle(*fits.values()), 20)


def test_an_unknown_model_is_refused():
    with pytest.raises(ValueError, match="model must be one of 'PPCA'"):
        pt.cross_check(mixed_sources(), 2, "GTM")
