"""Seeded synthetic tables, and ways to put gaps in a table. Inputs are never changed."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Mask, Seed, TableLike


class LowRankData(NamedTuple):
    """A table (N, D) with the latent (N, M), loadings (D, M), mean (D,) and noise behind it."""

    data: Array
    latent: Array
    loadings: Array
    mean: Array
    noise_variance: float


def make_low_rank(
    n_rows: int,
    n_columns: int,
    n_components: int,
    *,
    noise_variance: float = 0.25,
    random_state: Seed = None,
) -> LowRankData:
    """Draw x = W z + μ + ε, with standard normal entries in W, z and μ."""
    shape = check_count("n_rows", n_rows, 1), check_count("n_columns", n_columns, 1)
    check_count("n_components", n_components, 0, n_columns)
    check_between("noise_variance", noise_variance, 0, include_low=True)
    check_size("This table", shape, "Ask for fewer rows.")
    rng = generator(random_state, "low rank")
    loadings = rng.standard_normal((n_columns, n_components))
    mean = rng.standard_normal(n_columns)
    latent = rng.standard_normal((n_rows, n_components))
    data = rng.normal(latent @ loadings.T + mean, np.sqrt(noise_variance))
    return LowRankData(data, latent, loadings, mean, noise_variance)


@any_frame
def hide_at_random(X: TableLike, fraction: float, random_state: Seed = None) -> TableLike:
    """Hide each cell independently, with probability `fraction`."""
    data = _checked(X, fraction)
    return _without(X, data, generator(random_state, "cells").random(data.shape) < fraction)


@any_frame
def hide_blocks(
    X: TableLike,
    fraction: float,
    random_state: Seed = None,
    *,
    block_shape: tuple[int, int] | None = None,
) -> TableLike:
    """Hide `fraction` of the table in rectangles, as when instruments fail for a while.

    The table is tiled by blocks of `block_shape`, by default a twentieth of the rows by a fifth
    of the columns, and whole tiles are hidden.
    """
    data = _checked(X, fraction)
    n_rows, n_columns = data.shape
    if block_shape is not None and np.shape(block_shape) != (2,):
        raise ValueError(f"block_shape must be (rows, columns); got {block_shape!r}.")
    height, width = block_shape or (max(n_rows // 20, 1), max(n_columns // 5, 1))
    tile_row = np.arange(n_rows) // check_count("A block's height", height, 1)
    tile_column = np.arange(n_columns) // check_count("A block's width", width, 1)
    tiles = np.zeros((-(-n_rows // height), -(-n_columns // width)), dtype=bool)
    chosen = generator(random_state, "blocks").permutation(tiles.size)
    tiles.flat[chosen[: round(fraction * tiles.size)]] = True
    return _without(X, data, tiles[np.ix_(tile_row, tile_column)])


@any_frame
def hide_below_limit(X: TableLike, fraction: float) -> TableLike:
    """Hide the lowest `fraction` of each column, as a detection limit does.

    Such gaps depend on the hidden values themselves, so imputations of them come out too high.
    Cells that tie with the limit are kept, so a column of many ties loses less.
    """
    data = _checked(X, fraction)
    return _without(X, data, data < np.nanquantile(data, fraction, axis=0))


def _checked(X: TableLike, fraction: float) -> Array:
    check_between("fraction", fraction, 0, 1, include_low=True)
    return frames.as_array(X)


def _without(X: TableLike, data: Array, hidden: Mask) -> TableLike:
    return frames.like(X, np.where(hidden, np.nan, data))
