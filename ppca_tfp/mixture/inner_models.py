"""Models that another model fits inside itself."""

from typing import Any

import numpy as np
from sklearn.base import clone


def inner_copy(model: Any, rng: np.random.Generator, progress: bool | None) -> Any:
    """Clone an estimator. Its `random_state` and `progress`, if None, follow the outer model's."""
    copy = clone(model)
    own = copy.get_params()
    if own.get("random_state", 0) is None:
        copy.set_params(random_state=int(rng.integers(2**31)))
    if own.get("progress", False) is None:
        copy.set_params(progress=progress)
    return copy
