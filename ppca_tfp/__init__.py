"""Continuous latent variable models for tables with gaps, on TensorFlow Probability.

Names load on first use, so TensorFlow and Matplotlib are imported only by calls that need them.
"""

from importlib import import_module
from typing import Any

from ppca_tfp.base.registry import SAVED_MODELS

__version__ = "0.2.0"

_HOMES = SAVED_MODELS | {
    "observed": "data.sources",
    "measured": "data.measured",
    "load": "base.saving",
    "cross_check": "analysis.cross_check",
    "compare_models": "analysis.comparison",
    "select_n_components": "analysis.dimension",
    "pool": "analysis.pooling",
    "pool_test": "analysis.pooling",
    "check_synthetic": "analysis.synthetic_check",
    "read_table": "io",
    "explore": "app.explorer",
    "make_low_rank": "analysis.synthetic",
    "hide_at_random": "analysis.synthetic",
    "hide_blocks": "analysis.synthetic",
    "hide_below_limit": "analysis.synthetic",
}
_SUBPACKAGES = ("joints", "plots")

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBPACKAGES, "__version__"])
