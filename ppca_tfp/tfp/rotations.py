"""Finding the rotations that a program leaves free, and taking them out of its draws.

In `latent @ loadings`, turning an axis of each leaves the density as it was, so chains drift round
and their means shrink to nothing. The program does not say so, but trying a rotation shows it.
"""

from itertools import combinations

import numpy as np
from scipy.stats import special_ortho_group

from ppca_tfp.linalg.eigen import nearest_rotation
from ppca_tfp.tfp.checks import terms_at
from ppca_tfp.tfp.compiled import Compiled
from ppca_tfp.tfp.program import Program
from ppca_tfp.typing import Array

#: Axes that turn together: each one's place in its variable's shape, by the variable's name.
Axes = dict[str, int]

_MOST_TOGETHER, _TRIED_ROWS = 3, 16


def free_rotations(
    compiled: Compiled, shared: Array, local: Array, data: Array, rng: np.random.Generator
) -> list[Axes]:
    """Return each set of axes whose rotation changes no term, near u (P,) and v (N, L)."""
    program, rows = compiled.program, data[:_TRIED_ROWS]
    # Away from the fit, since rounding would swamp its small residuals.
    point = [part + rng.normal(0, 0.1, part.shape) for part in (shared, local[:_TRIED_ROWS])]
    before = terms_at(compiled, point[0], point[1], rows)

    def is_free(axes: Axes, size: int) -> bool:
        turn = special_ortho_group.rvs(size, random_state=rng)
        turned = [
            _turned(program, point[of_rows], axes, turn, of_rows) for of_rows in (False, True)
        ]
        after = terms_at(compiled, turned[0], turned[1], rows)
        return all(np.allclose(after[name], before[name], 1e-4, 1e-4) for name in before)

    by_size: dict[int, list[tuple[str, int]]] = {}
    for name, (shape, _, _) in program.variables.items():
        for axis, size in enumerate(shape):
            by_size.setdefault(size, []).append((name, axis))
    found: list[Axes] = []
    for size, candidates in by_size.items():
        for count in range(1, _MOST_TOGETHER + 1 if size > 1 else 0):
            for axes in map(dict, combinations(candidates, count)):
                is_new = len(axes) == count and not any(axes.keys() & old for old in found)
                # With fewer vectors than this, aligning would take away more than a rotation.
                is_fixable = _vectors(program, shared, axes).size >= size**2
                if is_new and is_fixable and is_free(axes, size):
                    found.append(axes)
    return found


def aligned(program: Program, draws: Array, target: Array, axes: Axes) -> Array:
    """Turn each draw of u, (S, C, P), as near to `target` (P,) as it goes (Schönemann, 1966)."""
    wanted, turned = _vectors(program, target, axes), np.empty(draws.shape)
    for place in np.ndindex(draws.shape[:-1]):
        rotation = nearest_rotation(_vectors(program, draws[place], axes).T @ wanted)
        turned[place] = _turned(program, draws[place], axes, rotation, of_rows=False)
    return turned


def _vectors(program: Program, shared: Array, axes: Axes) -> Array:
    """Stack the shared variables' vectors along these axes, (count, size)."""
    stacks = [
        np.moveaxis(shared[part].reshape(shape), axes[name], -1).reshape(-1, shape[axes[name]])
        for name, (shape, row_axis, part) in program.variables.items()
        if name in axes and row_axis is None
    ]
    return np.vstack(stacks) if stacks else np.empty((0, 0))


def _turned(program: Program, values: Array, axes: Axes, turn: Array, of_rows: bool) -> Array:
    """Turn these axes in u (P,), or in v (n, L) if `of_rows`."""
    values = values.copy()
    for name, (shape, row_axis, part) in program.variables.items():
        if name in axes and (row_axis is not None) == of_rows:
            own, axis = values[..., part].reshape(-1, *shape), 1 + axes[name]
            own = np.moveaxis(np.moveaxis(own, axis, -1) @ turn, -1, axis)
            values[..., part] = own.reshape(*values.shape[:-1], -1)
    return values
