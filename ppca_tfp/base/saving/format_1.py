"""The migration from format 1, which held records as bare tuples and lacked some of the state.

It works on plain data and imports no model, so it is the only code that knows the old layout.
What it supplies leaves a model's answers as they were when it was saved.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppca_tfp.base.saving.encoding import Record
from ppca_tfp.linalg.small_systems import pack
from ppca_tfp.typing import Array

# The fields of format 1's tuples, in its order, under the tags that they have now.
_FIELDS = {
    "memory": "n_seen n_rows counts",
    "warp": "centre width offset scale low high least most",
    "low_rank_member": "point_estimate uncertainty",
    "group": "name warp members weights",
    "lines": "centre level slope low high spread noise slope_variance curvature trust need",
    "trend": "warp linear lines",
    "category": "start stop is_exhaustive",
    "domain": "low high is_open is_piled is_whole levels knots categories",
    "score_calibration": "scale quantiles",
}


def migrate(name: str, arguments: dict[str, Any], state: dict[str, Any]) -> None:
    """Bring one model's state up to date, in place. Any models within it already are."""
    if "n_features_in_" in state:
        is_numeric = state.pop("_is_numeric_", np.ones(state["n_features_in_"], bool))
        state["_schema_"] = _record("schema", names=state.pop("_columns_"), is_numeric=is_numeric)
    if "_memory_" in state:
        state["_memory_"] = memory = _named("memory", state["_memory_"])
        # Only the density is left to describe the rows that a stream has seen.
        mean, variance = _column_moments(**state["density_"].fields)
        counts = memory.fields["counts"]
        state["_marginals_"] = _record("marginals", counts=counts, mean=mean, variance=variance)
        state["_n_seen_at_test_"] = 0
        if name == "PCA":
            state["_column_variances_"] = np.ones(len(mean)) if arguments["scale"] else variance
    if "_carried_" in state:
        state["_unpruned_density_"] = state.pop("_carried_")
    if "_ensemble_" in state:
        state["_ensemble_"] = _ensemble(*state["_ensemble_"])
        chance, spread, floor = np.zeros((3, len(state["_constants_"])))
        state["_doubt_"] = _record("doubt", chance=chance, spread=spread, floor=floor)
        sources = np.arange(state["_is_modelled_"].sum())
        state["_expansion_"] = _record("expansion", factors={}, sources=sources)
        state["_encoding_"] = _record(
            "encoding", labels={}, bounds=np.full((2, len(floor)), np.nan)
        )
        state["_classifiers_"], state["_untested_"], schema = {}, {}, state["_schema_"].fields
        state |= {"_rules_": [], "_dates_": {}, "_fixed_times_": np.empty(0), "_sampler_": None}
        others = np.array(schema["names"] or [], object)[np.flatnonzero(~schema["is_numeric"])]
        index = pd.Index(others.tolist(), name="column")
        state["passed_through_"] = pd.DataFrame({"kind": "excluded", "gaps": np.nan}, index)


def _record(tag: str, **fields: Any) -> Record:
    return Record(tag, fields)


def _named(tag: str, values: tuple[Any, ...], **further: Any) -> Record:
    """Name a tuple's values, and add or replace the `further` fields."""
    return Record(tag, dict(zip(_FIELDS[tag].split(), values, strict=True)) | further)


def _column_moments(
    weights: Array, means: Array, loadings: Array, noise: Array, sign: int, **_: Any
) -> tuple[Array, Array]:
    """Return the mean and variance (D,) of each column under a density's point estimate."""
    mean = means[0] + weights @ (means - means[0])
    return mean, weights @ (noise + sign * np.square(loadings).sum(axis=2) + (means - mean) ** 2)


def _ensemble(groups: Any, trend: Any, domain: Any, calibration: Any) -> Record:
    warp, linear, lines = trend
    n_columns = len(calibration[0])
    # Columns with this many cells, and this much room, are given no caution for scarce data.
    vast = np.full(n_columns, 1e100)
    return _record(
        "ensemble",
        groups=[_group(*group) for group in groups],
        trend=_named("trend", (_warp(warp), _member(linear), _named("lines", lines))),
        domain=_named(
            "domain",
            domain,
            categories=[_named("category", c) for c in domain[-1]],
            steps=1.0 * domain[_FIELDS["domain"].split().index("is_whole")],
        ),
        calibration=_named("score_calibration", calibration, reach=np.full(n_columns, np.inf)),
        marginals=_record("marginals", counts=vast, mean=np.zeros(n_columns), variance=vast),
        separations=[],
    )


def _group(name: str, warp: Any, members: Any, weights: Array) -> Record:
    return _named("group", (name, _warp(warp), list(map(_member, members)), weights))


def _warp(values: tuple[Array, ...]) -> Record:
    return _named("warp", values, smear=np.zeros(len(values[0])))


def _member(values: tuple[Any, ...]) -> Record:
    """Format 1 told the kinds of member apart by their lengths."""
    match values:
        case (log_peaks, means, precisions):
            # With its columns reversed, Λ = R Rᵀ gives C = L Lᵀ for L = R⁻ᵀ.
            reversed_roots = np.linalg.cholesky(precisions.T[:, ::-1, ::-1])
            roots = np.linalg.inv(reversed_roots)[:, ::-1, ::-1].swapaxes(1, 2)
            weights = softmax(log_peaks + np.log(roots.diagonal(0, 1, 2)).sum(axis=1))
            return _gaussians(weights, means.T.copy(), roots)
        case (weights, centres, means, by_columns):
            roots = np.zeros((*means.shape, means.shape[1]), by_columns.dtype)
            roots.swapaxes(1, 2)[:, *np.triu_indices(means.shape[1])] = by_columns
            gaussians = _gaussians(weights, means, roots)
            return _record("local_gaussians_member", gaussians=gaussians, centres=centres)
    return _named("low_rank_member", values)


def _gaussians(weights: Array, means: Array, roots: np.ndarray) -> Record:
    return _record("gaussians", weights=weights, means=means, packed_roots=pack(roots), cutoff=8.0)
