"""A few facts about a fitted model, as a notebook shows them."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.data.frames import listing

_MOST_REPORT_ROWS = 20
_FACTS = {
    "method": "method_",
    "solver": "solver_",
    "latent dimensions": "n_components_",
    "clusters": "n_clusters_",
    "grid": "grid_",
    "neighbours": "n_neighbors_",
    "noise variance": "noise_variance_",
    "steps": "n_iter_",
    "converged": "converged_",
}


def summary_html(model: Any) -> str:
    """Return the model's call, a table of what it found, and any report, with all text escaped."""
    names = model._schema_.names
    facts = {"columns": f"{model.n_features_in_:,}" + (f": {listing(names)}" if names else "")}
    for label, attribute in _FACTS.items():
        if (value := getattr(model, attribute, None)) is not None:
            facts[label] = _brief(value)
    if hasattr(model, "explained_variance_ratio_"):
        facts["variance explained"] = f"{np.sum(model.explained_variance_ratio_):.1%}"
    rows = "".join(
        f'<tr><th>{label}</th><td style="text-align: left">{escape(fact)}</td></tr>'
        for label, fact in facts.items()
    )
    html = f"<pre>{escape(repr(model))}</pre><table>{rows}</table>"
    if isinstance(report := getattr(model, "report_", None), pd.DataFrame):
        html += report.to_html(max_rows=_MOST_REPORT_ROWS, float_format="{:.3g}".format)
    return without_maths(html)


def without_maths(html: str) -> str:
    """Keep a notebook from typesetting what lies between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.min():.3g} to {value.max():.3g}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
