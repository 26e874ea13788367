"""A linear dynamical system whose state is s = (1, z, u, b).

    z_t = a + A z_(t-1) + N(0, Q)            shared by the columns, (M,)
    u_t = c + ρ ∘ u_(t-1) + N(0, diag q)     each column's persistent noise, (D,)
    b                                        a series' offset, (D,), if there are several series
    x_t = μ + W z_t + u_t + b + N(0, diag ψ)

The leading 1 carries a, c and μ, so that s_t = T s_(t-1) + noise and x_t = H s_t + noise.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic.times import BEGINS, RESUMES
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices


class Moves(NamedTuple):
    """The way to each row's state from the one before: s ← T s + N(0, Q), of J kinds."""

    kinds: Indices  # (N,)
    transitions: Array  # (J, K, K)
    innovations: Array  # (J, K, K)


@record("dynamical_system")
class System(NamedTuple):
    """The parameters, for K states.

    transition, innovation : (K, K), T and the covariance of a step's noise.
    emission, noise : H (D, K) and ψ (D,).
    first_mean, first_covariance : (K,) and (K, K), of the state when a series begins.
    """

    n_components: int
    transition: Array
    innovation: Array
    emission: Array
    noise: Array
    first_mean: Array
    first_covariance: Array

    @property
    def shared(self) -> slice:
        """Where z lies in the state."""
        return slice(1, 1 + self.n_components)

    @property
    def own(self) -> Indices:
        """Where u lies."""
        return 1 + self.n_components + np.arange(len(self.noise))

    @property
    def offsets(self) -> Indices:
        """Where b lies. It may be empty."""
        return np.arange(1 + self.n_components + len(self.noise), len(self.transition))

    def moves(self, steps: Indices) -> Moves:
        """Return the moves for a timeline's steps, (N,)."""
        distinct, kinds = np.unique(steps, return_inverse=True)
        pairs = np.empty((2, len(distinct), *self.transition.shape))
        for kind, n_steps in enumerate(distinct.tolist()):
            pairs[:, kind] = self._fresh(n_steps) if n_steps < 0 else self._after(n_steps)
        return Moves(kinds, pairs[0], pairs[1])

    def _fresh(self, how: int) -> tuple[Array, Array]:
        assert how in (BEGINS, RESUMES)
        transition, innovation = np.zeros_like(self.transition), self.first_covariance.copy()
        transition[:, 0] = self.first_mean
        if how == RESUMES:
            transition[self.offsets, self.offsets] = 1
            innovation[np.ix_(self.offsets, self.offsets)] = 0
        return transition, innovation

    def _after(self, n_steps: int) -> tuple[Array, Array]:
        """Compose that many steps, by repeated squaring."""
        transition, innovation = np.eye(len(self.transition)), np.zeros_like(self.innovation)
        T, Q = self.transition, self.innovation
        while n_steps:
            if n_steps % 2:
                transition, innovation = T @ transition, T @ innovation @ T.T + Q
            if n_steps := n_steps // 2:
                T, Q = T @ T, T @ Q @ T.T + Q
        return transition, innovation
