"""Dense layers, written so that the same lines run on arrays and on tensors."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ppca_tfp.typing import Array

#: Named as in `tf.nn`, whose versions serve in training.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda values: np.maximum(values, 0),
    "elu": lambda values: np.maximum(values, np.expm1(np.minimum(values, 0))),
    "tanh": np.tanh,
}


def forward(layers: Sequence[Any], values: Any, activate: Callable[[Any], Any]) -> Any:
    """Pass rows through [weights, bias, weights, bias, ...]. The last layer is linear."""
    for index in range(0, len(layers), 2):
        values = (activate(values) if index else values) @ layers[index] + layers[index + 1]
    return values


def random_layers(sizes: Sequence[int], rng: np.random.Generator) -> list[Array]:
    """Draw weights (in, out) as Glorot and Bengio (2010) do, with biases (1, out) of zero."""
    layers = []
    for n_in, n_out in pairwise(sizes):
        layers += [rng.normal(0, np.sqrt(2 / (n_in + n_out)), (n_in, n_out)), np.zeros((1, n_out))]
    return layers
