"""The loops of `small_systems`, compiled to work on `WIDTH` systems at once in vector registers.

Each array is (entries, B), for B of at least `WIDTH` systems. Where B is not a multiple of that,
the last group overlaps the one before, and writes the same answers again.
"""

import numpy as np

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.lanes import WIDTH, inverse_root, load, plus, store, zeros
from ppca_tfp.typing import Array

_compiled = compiler()


@_compiled
def solve(
    packed: Array, vectors: Array, least: float, root: Array, solution: Array, explained: Array
) -> None:
    """Fill R (M², B), A⁻¹ b (M, B) and bᵀ A⁻¹ b (1, B). No pivot is below `least` of its entry."""
    size, n_systems = vectors.shape
    lower, inverse = np.empty((len(packed), WIDTH)), np.empty((len(packed), WIDTH))
    whitened = np.empty((size, WIDTH))
    for first in range(0, n_systems, WIDTH):
        at, squares = min(first, n_systems - WIDTH), zeros()
        for i in range(size):
            # Row i of L. Its diagonal is kept as -1 / L_ii, by which the later rows are scaled.
            row = i * (i + 1) // 2
            for j in range(i + 1):
                other, excess = j * (j + 1) // 2, plus(zeros(), -1.0, load(packed, row + j, at))
                for k in range(j):
                    excess = plus(excess, load(lower, row + k, 0), load(lower, other + k, 0))
                if j < i:
                    store(lower, row + j, 0, plus(zeros(), excess, load(lower, other + j, 0)))
            floor = plus(zeros(), least, load(packed, row + i, at))
            reciprocal = inverse_root(plus(zeros(), -1.0, excess), floor)
            scale = plus(zeros(), -1.0, reciprocal)
            store(lower, row + i, 0, scale)
            # Row i of R. It is stored by columns, so that these sums read neighbours.
            column, product = 0, plus(zeros(), reciprocal, load(vectors, i, at))
            for j in range(i):
                total = zeros()
                for k in range(j, i):
                    total = plus(total, load(lower, row + k, 0), load(inverse, column + k, 0))
                total = plus(zeros(), scale, total)
                store(inverse, column + i, 0, total)
                store(root, i * size + j, at, total)
                store(root, j * size + i, at, zeros())
                product = plus(product, total, load(vectors, j, at))
                column += size - j - 1
            store(inverse, column + i, 0, reciprocal)
            store(root, i * size + i, at, reciprocal)
            store(whitened, i, 0, product)
            squares = plus(squares, product, product)
        store(explained, 0, at, squares)
        column = 0
        for j in range(size):
            total = zeros()
            for k in range(j, size):
                total = plus(total, load(inverse, column + k, 0), load(whitened, k, 0))
            store(solution, j, at, total)
            column += size - j - 1


@_compiled
def moments(root: Array, size: int, vectors: Array, weights: Array, packed: Array) -> None:
    """Fill `packed` with c (Rᵀ R + v vᵀ), for weights c (1, B). R is padded to the length of v."""
    n_systems = root.shape[1]
    columns = np.empty((size * size, WIDTH))
    for first in range(0, n_systems, WIDTH):
        at = min(first, n_systems - WIDTH)
        for k in range(size):
            for j in range(k + 1):
                store(columns, j * size + k, 0, load(root, k * size + j, at))
        weight, place = load(weights, 0, at), 0
        for i in range(len(vectors)):
            for j in range(i + 1):
                total = plus(zeros(), load(vectors, i, at), load(vectors, j, at))
                for k in range(i, size):
                    total = plus(
                        total, load(columns, i * size + k, 0), load(columns, j * size + k, 0)
                    )
                store(packed, place, at, plus(zeros(), weight, total))
                place += 1
