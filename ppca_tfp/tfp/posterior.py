"""What a fit keeps. It is all arrays, so a model file needs none of the program's code."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.linalg.eigen import Product, leading_eigenpairs
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.records import record
from ppca_tfp.tfp.rows import RowGaussians
from ppca_tfp.typing import Array

#: The draws that stand for a posterior.
KEPT_DRAWS = 400


@record("shared_posterior")
class SharedPosterior(NamedTuple):
    """u ~ N(mean, diag std²), each (P,); or else u is one of the `draws` (S, P)."""

    mean: Array
    std: Array
    draws: Array | None = None

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, P). Normal draws come in mirrored pairs; others repeat only if they must."""
        if self.draws is not None:
            return self.draws[np.resize(rng.permutation(len(self.draws)), count)]
        shocks = rng.standard_normal(((count + 1) // 2, len(self.mean)))
        return self.mean + self.std * np.vstack([shocks, -shocks])[:count]


@record("response")
class Response(NamedTuple):
    """Moves of all the rows' variables alike, which u follows. Each has a standard normal size.

    shared : (M, P), the change in u.
    rows : (M, L + 1, L), which take v and a 1 to the change in v.
    """

    shared: Array
    rows: Array

    @classmethod
    def none(cls, n_shared: int, n_local: int) -> "Response":
        """Return no moves."""
        return cls(np.empty((0, n_shared)), np.empty((0, n_local + 1, n_local)))

    def added(self, draws: Array, rng: np.random.Generator) -> Array:
        """Give each draw of u, (S, P), moves of its own."""
        return draws + rng.standard_normal((len(draws), len(self.shared))) @ self.shared

    def carried(self, rows: RowGaussians, fitted: SharedPosterior, shared: Array) -> RowGaussians:
        """Move posteriors solved at the mean of u by the likeliest moves behind a draw of it."""
        if not len(self.shared):
            return rows
        seen = self.shared / fitted.std
        sizes = np.linalg.solve(
            seen @ seen.T + np.eye(len(seen)), seen @ ((shared - fitted.mean) / fitted.std)
        )
        move = np.tensordot(sizes, self.rows, 1)
        return RowGaussians(
            rows.mean + rows.mean @ move[:-1] + move[-1], rows.root + move[:-1].T @ rows.root
        )


@record("encoder")
class Encoder(NamedTuple):
    """A first guess at a row's own variables, from its principal components.

    centre, spread : (D,). A cell enters as asinh((x - centre) / spread), so that a long tail or an
        outlier counts as its logarithm. The centre is a value that was observed.
    axes : (D, K), which take those to scores of about unit variance.
    matrix : (K + 1, L), which takes the scores and a 1 to the mean of v.
    root : (G, b, b), the root of that guess's covariance. So wide a start smooths over local modes.
    """

    centre: Array
    spread: Array
    axes: Array
    matrix: Array
    root: Array

    @classmethod
    def of(cls, rows: Array, centre: Array, rank: int, rng: np.random.Generator) -> "Encoder":
        """Find up to `rank` axes of rows (n, D). The last two fields are left to be set."""
        offsets = np.abs(np.nan_to_num(rows - centre))
        spread = offsets.sum(axis=0) / np.maximum((offsets > 0).sum(axis=0), 1)
        encoder = cls(centre, np.where(spread > 0, spread, 1), *np.empty((3, 0)))
        features, rank = encoder._features(rows), min(rank, len(rows), rows.shape[1])
        features -= features.mean(axis=0)
        values, axes, _ = leading_eigenpairs(Product.gram(features), rank, rng, max_steps=3)
        lengths = np.sqrt(np.maximum(values[:rank], 1e-12 * values[0]) / len(rows))
        return encoder._replace(axes=axes / np.where(lengths > 0, lengths, 1))

    def scores(self, rows: Array) -> Array:
        """Return the scores of rows (n, D) with NaN in the gaps, and a column of 1, (n, K + 1)."""
        return np.column_stack([self._features(rows) @ self.axes, np.ones(len(rows))])

    def guesses(self, rows: Array) -> RowGaussians:
        """Return a first posterior for each row's own variables."""
        return RowGaussians.alike(
            by_blocks(
                lambda part: self.scores(rows[part]) @ self.matrix,
                len(rows),
                rows.shape[1],
                self.matrix.shape[1],
            ),
            self.root,
        )

    def refitted(self, rows: Array, found: RowGaussians) -> "Encoder":
        """Regress the posteriors that a fit has found for some rows on their scores."""
        scores = self.scores(rows)
        matrix = np.linalg.lstsq(scores, found.means)[0].astype(np.float64)
        misses = (found.means - scores @ matrix).reshape(found.mean.shape)[..., None]
        covariance = np.mean(
            [part @ part.swapaxes(-1, -2) for part in (found.root, misses)], 1
        ).sum(0)
        return self._replace(matrix=matrix, root=np.linalg.cholesky(covariance))

    def _features(self, rows: Array) -> Array:
        return np.nan_to_num(np.arcsinh((rows - self.centre) / self.spread))


def typical_cells(data: Array) -> Array:
    """Return the lower median (D,) of each column of a table (N, D), which is one of its cells."""
    counts = np.isfinite(data).sum(axis=0)
    return np.sort(data, axis=0)[(counts - 1) // 2, np.arange(data.shape[1])]
