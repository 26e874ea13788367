"""Where a map's nodes lie in latent space, and the basis functions over them.

A grid's shape is that of an array, (rows, columns), and its nodes are numbered row by row.
Coordinates run the other way, (x, y), as a plot takes them: x counts columns and y rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from ppca_tfp.arguments import check_count
from ppca_tfp.typing import Array, Indices

Shape = tuple[int, ...]

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def check_shape(name: str, value: object, most_sides: int) -> Shape:
    """Return the sides of a grid, given as a sequence or, for a line, as one number."""
    sides = list(value) if isinstance(value, tuple | list | np.ndarray) else [value]
    if isinstance(value, str) or not 1 <= len(sides) <= most_sides:
        raise ValueError(
            f"{name} must be None, or have from 1 to {most_sides} sides, such as 20 or (20, 20); "
            f"got {value!r}."
        )
    return tuple(check_count(f"Each side of {name}", side, 2) for side in sides)


def grid_positions(shape: Shape, hexagonal: bool = False) -> Array:
    """Return the coordinates (K, Q) of a grid whose neighbours are 1 apart."""
    positions = np.indices(shape, dtype=np.float64).reshape(len(shape), -1)[::-1].T.copy()
    if hexagonal and len(shape) == 2:
        positions[:, 0] += positions[:, 1] % 2 / 2
        positions[:, 1] *= np.sqrt(3) / 2
    return positions


def grid_spacing(shape: Shape) -> Array:
    """Return the steps (Q,) of a grid that spans -1 to 1 in each coordinate."""
    return 2 / (np.array(shape[::-1]) - 1)


def grid_points(shape: Shape) -> Array:
    """Return a grid (K, Q) that spans -1 to 1 in each coordinate."""
    return grid_positions(shape) * grid_spacing(shape) - 1


def grid_triangles(shape: Shape) -> Indices:
    """Return the corners (T, 3) of two triangles a cell. A line's segments repeat one end."""
    number = np.arange(np.prod(shape)).reshape(shape)
    if len(shape) == 1:
        return np.column_stack([number[:-1], number[1:], number[1:]])
    diagonal = number[:-1, 1:].ravel(), number[1:, :-1].ravel()
    tips = number[:-1, :-1].ravel(), number[1:, 1:].ravel()
    return np.vstack([np.column_stack([tip, *diagonal]) for tip in tips])


def sphere_points(count: int) -> Array:
    """Return unit vectors (K, 3) on a Fibonacci spiral, which gives each about the same area."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, radius = _GOLDEN_ANGLE * np.arange(count), np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])


def sphere_triangles(points: Array) -> Indices:
    """Return the corners (T, 3) of triangles that cover the sphere."""
    return ConvexHull(points).simplices.astype(np.intp)


def sphere_frames(points: Array) -> Array:
    """Return two orthonormal tangents, (n, 3, 2), at each unit vector (n, 3)."""
    return np.linalg.qr(points[:, :, None], mode="complete")[0][:, :, 1:]


@dataclass(frozen=True, eq=False)
class Basis:
    """φ_b(z) = exp(-|(z - c_b) / width|² / 2), and last the constant 1: B functions in all.

    Attributes
    ----------
    centres : c, (B - 1, Q).
    width : (Q,).
    """

    centres: Array
    width: Array

    def __call__(self, points: Array) -> Array:
        """Return φ, (n, B), at latent points (n, Q)."""
        values = np.ones((len(points), len(self.centres) + 1))
        # Subnormal numbers would slow every product that they enter.
        exponent = np.minimum(np.square(self._offsets(points)).sum(axis=1) / 2, 100)
        values[:, :-1] = np.exp(-exponent)
        return values

    def slopes(self, points: Array) -> Array:
        """Return ∂φ/∂z, (n, Q, B)."""
        slopes = np.zeros((*points.shape, len(self.centres) + 1))
        slopes[..., :-1] = -self._offsets(points) / self.width[:, None]
        return slopes * self(points)[:, None]

    def _offsets(self, points: Array) -> Array:
        return (points[:, :, None] - self.centres.T) / self.width[:, None]
