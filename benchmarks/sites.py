"""Simulated multi-site trials: does imputation keep the sites' likeness, and honest intervals?

Treatment is given to whole sites. An outcome is missing more often where a covariate is high. Each
completed table is analysed on its site means, and the analyses are pooled by Rubin's rules.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import ppca_tfp as pt
from benchmarks.harness import show

EFFECT, N_DRAWS = 0.5, 10
# Sites, their mean size, the intraclass correlation, and the share of sites with no outcome at all.
DESIGNS = [(40, 10, 0.5, 0), (20, 30, 0.1, 0), (60, 5, 0.3, 0.1)]


def trial(n_sites, size, icc, unmeasured, rng):
    """Return a complete trial, and the same with gaps."""
    site = np.repeat(np.arange(n_sites), 2 + rng.poisson(size - 2, n_sites))
    treated, x = (site % 2).astype(float), rng.normal(size=len(site))
    noise = np.sqrt(icc) * rng.normal(size=n_sites)[site]
    noise += np.sqrt(1 - icc) * rng.normal(size=len(site))
    full = pd.DataFrame(
        {"y": EFFECT * treated + 0.5 * x + noise, "x": x, "treated": treated, "site": site}
    )
    full["site"] = "site " + full["site"].astype(str)
    gaps = rng.random(len(site)) < 1 / (1 + np.exp(0.9 - 0.7 * x))
    return full, full.assign(y=full["y"].mask(gaps | (rng.random(n_sites) < unmeasured)[site]))


def intraclass_correlation(table):
    """Of the outcome's residuals, by a one-way analysis of variance."""
    design = np.column_stack([np.ones(len(table)), table["x"], table["treated"]])
    left = table["y"] - design @ np.linalg.lstsq(design, table["y"].to_numpy())[0]
    by_site = left.groupby(table["site"])
    sizes, n_rows = by_site.size(), len(table)
    within = ((left - by_site.transform("mean")) ** 2).sum() / (n_rows - len(sizes))
    among = (sizes * by_site.mean() ** 2).sum() / (len(sizes) - 1)
    between = (among - within) * (len(sizes) - 1) / (n_rows - (sizes**2).sum() / n_rows)
    return between / (between + within)


def site_effect(table):
    """Return the treatment's effect, its variance and the degrees of freedom."""
    means = table.groupby("site").mean()
    design = np.column_stack([means["treated"], np.ones(len(means)), means["x"]])
    slopes, (squares,) = np.linalg.lstsq(design, means["y"].to_numpy())[:2]
    freedom = len(means) - 3
    return slopes[0], squares / freedom * np.linalg.inv(design.T @ design)[0, 0], freedom


def pooled_interval(tables):
    """Rubin's rules, with Barnard and Rubin's degrees of freedom."""
    effects, variances, (freedom, *_) = np.transpose([site_effect(table) for table in tables])
    between = (1 + 1 / len(tables)) * effects.var(ddof=1)
    total = variances.mean() + between
    lost = between / total
    observed = (freedom + 1) / (freedom + 3) * freedom * (1 - lost)
    reach = stats.t.ppf(0.975, 1 / (lost**2 / (len(tables) - 1) + 1 / observed)) * np.sqrt(total)
    return effects.mean() - reach, effects.mean() + reach


def one_trial(design, seed):
    full, gappy = trial(*design, np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):
        tables = pt.Imputer(random_state=seed).fit(gappy).sample_imputations(gappy, N_DRAWS)
    low, high = pooled_interval(tables)
    effect, variance, freedom = site_effect(full)
    return {
        "ICC, complete": intraclass_correlation(full),
        "ICC, imputed": np.mean([intraclass_correlation(table) for table in tables]),
        "effect": (low + high) / 2,
        "95% intervals cover": float(low <= EFFECT <= high),
        "complete tables cover": float(
            abs(effect - EFFECT) <= stats.t.ppf(0.975, freedom) * np.sqrt(variance)
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30, help="for each design")
    n_trials, rows = parser.parse_args().trials, []
    for at, design in enumerate(DESIGNS):
        trials = pd.DataFrame([one_trial(design, at * n_trials + k) for k in range(n_trials)])
        name = "{} sites of {}, ICC {}, {:.0%} of sites unmeasured".format(*design)
        rows.append({"design": name, **trials.mean()})
    every = {"design": "all", **pd.DataFrame(rows).mean(numeric_only=True)}
    show(f"{n_trials} trials of each design, with a true effect of {EFFECT}", [*rows, every])


if __name__ == "__main__":
    main()
