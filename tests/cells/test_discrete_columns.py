"""Each discrete likelihood, against quadrature, simulation and its TFP joint."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import ppca_tfp as pt
from ppca_tfp.likelihoods import poisson_site
from ppca_tfp.likelihoods.categorical import Categorical
from ppca_tfp.likelihoods.column import Belief
from ppca_tfp.likelihoods.ordinal import Ordinal
from ppca_tfp.likelihoods.poisson import Poisson


def lone(mean, variance):
    return Belief(np.array([[mean]]), np.array([[[variance]]]))


@pytest.mark.parametrize("count", [0.0, 1.0, 20.0, 1e6])
def test_a_count_has_the_moments_of_quadrature(count):
    for variance in 1e-8, 0.1, 2.0, 100.0:
        for mean in np.log(count + 0.5) + np.array([-20, -1, 0, 5]):
            gradient = lambda y, m=mean, v=variance: (m - y) / v + count - np.exp(y)  # noqa: E731
            mode = optimize.brentq(gradient, -1e3, 50, xtol=1e-14)
            steps = np.linspace(-40, 12, 4001) / np.sqrt(1 / variance + np.exp(mode))
            y = mode + steps
            logs = stats.norm.logpdf(y, mean, np.sqrt(variance))
            logs += count * y - np.exp(y) - special.gammaln(count + 1)
            shares = special.softmax(logs)
            shift = shares @ steps
            spread = shares @ (steps - shift) ** 2

            log_mass, slope, bend = poisson_site.tilt(
                mean, variance, count, special.gammaln(count + 1)
            )
            expected = special.logsumexp(logs) + np.log(steps[1] - steps[0])
            assert log_mass == pytest.approx(expected, abs=1e-5, rel=1e-12)
            assert abs(mean + variance * slope - mode - shift) < 1e-4 * np.sqrt(spread)
            assert variance * (1 - variance * bend) == pytest.approx(spread, rel=1e-4)


@pytest.mark.parametrize(("mean", "variance"), [(-2, 1), (1, 0.01), (1, 0.3), (3, 1.5), (6, 1e-4)])
def test_a_count_is_predicted_as_poisson_lognormal(mean, variance):
    def average(function):
        of_score = lambda u: stats.norm.pdf(u) * function(np.exp(mean + u * variance**0.5))  # noqa: E731
        return integrate.trapezoid(of_score(grid := np.linspace(-10, 12, 4001)), grid)

    column, belief = Poisson(0, 1, True), lone(mean, variance)
    expected = average(lambda rate: rate)
    assert column.fill(belief) == pytest.approx(expected)
    assert column.std(belief) ** 2 == pytest.approx(average(lambda r: r + r**2) - expected**2)
    for level in 0.05, 0.5, 0.95:
        (k,) = column.quantile(belief, level)
        below, at = (average(lambda r, k=k: stats.poisson.cdf(k, r)) for k in (k - 1, k))
        assert below < level <= at


def test_the_margin_of_counts_is_recovered():
    rng = np.random.default_rng(0)
    for mean, variance in (-1, 2), (9, 0.5):
        counts = rng.poisson(np.exp(rng.normal(mean, variance**0.5, 5000)))
        column = Poisson.of(*np.array(np.unique(counts, return_counts=True), float))
        assert (column.mean, column.variance) == pytest.approx((mean, variance), rel=0.1)


def test_thresholds_give_each_level_its_share_and_tails_keep_their_digits():
    column = Ordinal(np.array([1.0, 2, 5]), np.array([10.0, 30, 60]))
    assert column.probabilities(lone(0, 1))[0] == pytest.approx([0.1, 0.3, 0.6])
    assert column.std(lone(0, 1)) == pytest.approx(np.repeat([1, 2, 5], [1, 3, 6]).std())
    assert [column.quantile(lone(0, 1), level)[0] for level in (0.09, 0.11, 0.41)] == [1, 2, 5]
    far = column.probabilities(lone(-20, 1))[0, 2]
    assert np.log(far) == pytest.approx(stats.norm.logsf(20 + stats.norm.ppf(0.4)))


def test_a_tree_follows_its_levels_and_its_probabilities_match_draws():
    centres = np.array([[10.0], [0], [11], [1], [3]])
    column = Categorical.of(np.arange(5.0), np.full(5, 20.0), centres)
    assert column.turns[:, 0].tolist() == [-1, 1, -1, 1, 1]

    rng = np.random.default_rng(0)
    mean, factor = rng.normal(0, 0.5, 4), rng.normal(size=(4, 2))
    covariance = factor @ factor.T + 0.5 * np.eye(4)
    drawn = column.draw(rng.multivariate_normal(mean, covariance, 100_000), rng)
    shares = column.probabilities(Belief(mean[None], covariance[None]))[0]
    assert shares.sum() == pytest.approx(1)
    assert shares == pytest.approx(np.bincount(drawn.astype(int)) / len(drawn), abs=0.01)


def test_scores_and_latent_means_agree_with_the_tfp_joint():
    """The joint knows nothing of sites. Its z, and each count's log rate, are summed on a grid."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300, 1)) * 0.7 + rng.normal(size=(300, 5)) * 0.7
    X = np.column_stack(
        [
            y[:, 0],
            y[:, 1] > 0.5,
            np.digitize(y[:, 2], [-1, 0, 0.5]),
            np.digitize(y[:, 3], [-0.5, 0.5]) * 2 % 3,
            rng.poisson(np.exp(1 + y[:, 4])),
        ]
    )
    names = ["gaussian", "bernoulli", "ordinal", "categorical", "poisson"]
    model = pt.FactorAnalysis(1, likelihood=dict(enumerate(names))).fit(pd.DataFrame(X))
    z, log_rate = (part.ravel() for part in np.mgrid[-6:6:61j, -6:6:121j])
    joint, log_area = model.joint_distribution(len(z)), np.log(0.2 * 0.1)
    draw = joint.sample(seed=0)
    for row in X[:3]:
        value = {f"x{d}": np.full(len(z), cell) for d, cell in enumerate(row)}
        value |= {"latent": z[:, None], "log_rate_x4": log_rate}
        value = type(draw)(**{name: value[name] for name in draw._fields})
        parts = joint.sample_distributions(value=value)[0]
        logs = sum(
            np.ravel(getattr(part, "distribution", part).log_prob(cells))
            for part, cells in zip(parts, value, strict=True)
        )
        expected = special.logsumexp(logs) + log_area
        assert model.score_samples(row[None])[0] == pytest.approx(expected, abs=3e-3)
        assert model.transform(row[None])[0, 0] == pytest.approx(
            special.softmax(logs) @ z, abs=3e-3
        )
