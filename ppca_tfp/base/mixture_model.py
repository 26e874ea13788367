"""The calls that mixtures and maps add to those of a density."""

from numpy.typing import ArrayLike

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian import predict
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Indices, TableLike


class MixtureModel(DensityModel):
    """A density whose components are clusters, or the nodes of a map."""

    def predict_proba(self, X: TableLike) -> Array:
        """Return each component's responsibility for each row, given its observed cells, (N, K)."""
        data = self._new_source(X)
        shape = (len(data), self.density_.n_clusters)
        check_size("These responsibilities", shape, "Pass fewer rows at a time.")
        return predict.responsibilities(self.density_, data)

    def predict(self, X: TableLike) -> Indices:
        """Return each row's most responsible component, (N,)."""
        data = self._new_source(X)
        return predict.most_responsible(self.density_, data)

    def fit_predict(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Fit, and return each row's most responsible component, (N,)."""
        return self.fit(X, y, sample_weight).predict(X)
