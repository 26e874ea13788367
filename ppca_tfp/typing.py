"""Type aliases shared by every layer.

Shapes in docstrings use one glossary: N rows (n in a block of rows), D columns, M latent
dimensions, K components of a mixture.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

#: An array, a masked array, a DataFrame or nested lists, with one observation a row.
TableLike: TypeAlias = Any

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

#: A factor of a posterior as plain data: the name of a TFP distribution and its arguments.
Factor: TypeAlias = tuple[str, dict[str, Any]]

#: The name of every column's likelihood, or a mapping from some columns to theirs.
Likelihood: TypeAlias = str | Mapping[Any, str]
