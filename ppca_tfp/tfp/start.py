"""Where a fit begins, whatever the program and the data's units.

The rows' variables start at the table's principal components, stretched to their priors' widths.
With those held, the shared variables are fitted as a regression's coefficients would be.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.inference.tensorflow import new_seed, tf
from ppca_tfp.tfp.compiled import Compiled, Observed
from ppca_tfp.tfp.likelihood import unwrapped
from ppca_tfp.tfp.posterior import Encoder
from ppca_tfp.tfp.program import Program, support
from ppca_tfp.tfp.rows import RowGaussians, block_size, cubature
from ppca_tfp.typing import Array

_PRIOR_DRAWS = 64
# At first a row's variables are this share of their prior's width, and the shared ones stray by it.
_FIRST_SHARE = 0.1
_REGRESSION_STEPS, _GROWTH, _PROBES, _STARTS = 120, 1.3, 8, 4


class Normals(NamedTuple):
    """The centre and width of each of some unconstrained variables."""

    centre: Array
    width: Array


def prior_extents(program: Program, rng: np.random.Generator) -> tuple[Normals, Normals]:
    """Return the medians and widths of u and v, each given its parents at their medians."""
    shared, local = np.empty((2, program.n_shared)), np.empty((2, program.n_local))

    def choose(name: str, distribution: Any) -> Any:
        bijector, variable = support(unwrapped(distribution)), program.variables[name]
        seed = new_seed(rng)
        draws = bijector.inverse(tf.identity(distribution.sample(_PRIOR_DRAWS, seed=seed))).numpy()
        with np.errstate(invalid="ignore"):
            low, centre, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0, method="nearest")
            width = (high - low) / 2
        # Draws from a very vague prior underflow, and a centre that near to 0 is only their noise.
        is_known = np.isfinite(width) & (width > 0)
        centre = np.where(is_known & (np.abs(centre) > width / 2), centre, 0).astype(draws.dtype)
        extents = shared if variable.row_axis is None else local
        extents[:, variable.part] = centre.ravel(), np.where(is_known, width, 1).ravel()
        return bijector(centre)

    program.run(1, choose)
    return Normals(*shared), Normals(*local)


def first_encoder(rows: Array, centre: Array, prior: Normals, rng: np.random.Generator) -> Encoder:
    """Give each of a row's variables a principal component, while there are any."""
    n_local, size = len(prior.centre), block_size(len(prior.centre))
    encoder = Encoder.of(rows, centre, max(min(2 * n_local, 64), 1), rng)
    slopes = np.eye(encoder.axes.shape[1], n_local) * prior.width
    origin = prior.centre - encoder.scores(rows)[:, :-1].mean(axis=0) @ slopes
    root = _FIRST_SHARE * prior.width.reshape(-1, size, 1) * np.eye(size)
    return encoder._replace(matrix=np.vstack([slopes, origin]), root=root)


def regression(
    compiled: Compiled,
    prior: Normals,
    cells: Observed,
    rows: RowGaussians,
    weight: float,
    rng: np.random.Generator,
) -> Normals:
    """Fit u to some rows that each stand for `weight`. Return it, and its posterior's widths."""
    points = tf.constant(rows.points(cubature(compiled.program.n_local, rng)))
    evenly = np.full(points.shape[:2], weight / len(points))

    def gradients(shared: Array, weights: Array = evenly) -> tuple[Array, ...]:
        return tuple(
            part.numpy() for part in compiled.gradients(shared, points, cells, weights)[:2]
        )

    # With no variables of the rows to break symmetries, as in a mixture, starts end far apart.
    ends = [
        _rprop(gradients, prior, rng) for _ in range(1 if compiled.program.n_local else _STARTS)
    ]
    levels = [np.sum(compiled.values(end, points, cells)[1]) for end in ends]
    found = ends[np.argmax(np.nan_to_num(levels, nan=-np.inf))]
    # With a random sign for each row, a gradient's square estimates the Fisher information.
    flips = rng.choice([-1, 1], (_PROBES, points.shape[1]))
    information = np.mean([gradients(found, evenly * flip)[1] ** 2 for flip in flips], 0) / weight
    return Normals(found, (information + (_FIRST_SHARE * prior.width) ** -2) ** -0.5)


def _rprop(
    gradients: Callable[[Array], tuple[Array, ...]], prior: Normals, rng: np.random.Generator
) -> Array:
    """Give each coordinate a step that grows while its gradient keeps its sign, to find any scale.

    That is Rprop (Riedmiller and Braun, 1993). A variable that the rows depend on has its prior
    held as it started. Otherwise a prior's own scale could collapse and take its children with it.
    """
    steps = _FIRST_SHARE * np.minimum(prior.width, 1)
    shared = sound = prior.centre + steps * rng.standard_normal(len(steps))
    signs = np.zeros(len(steps))
    for _ in range(_REGRESSION_STEPS):
        of_prior, of_rows = gradients(shared)
        slope = np.where(of_rows == 0, of_prior, of_rows + (prior.centre - shared) / prior.width**2)
        if not np.isfinite(slope).all():
            shared, steps, signs = sound, steps / 2, 0 * signs
            continue
        agreement = np.sign(slope) * signs
        steps *= np.choose(agreement.astype(int) + 1, [0.5, 1, _GROWTH])
        signs = np.sign(slope) * (agreement >= 0)
        sound, shared = shared, shared + signs * steps
    return sound
