"""Choose PPCA's latent dimension by scoring the candidates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppca_tfp.analysis.parallel import eigenvalues_and_chance
from ppca_tfp.arguments import check_choice, generator
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.base.floors import with_own_floors
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.linear.dimension import CRITERIA, MOST_COMPONENTS, judge_ranks
from ppca_tfp.linear.model import check_rank
from ppca_tfp.linear.ppca import PPCA
from ppca_tfp.typing import Array, Seed, TableLike


@dataclass(frozen=True, eq=False)
class Selection:
    """A chosen dimension, and the case for it.

    Attributes
    ----------
    n_components : the best candidate (for "cv", the smallest within one standard error of it),
        less any minor axes that "auto" dropped; 0 if the table looks like noise.
    criterion : "minka", "bic", "cv" or "parallel".
    scores : by candidate, higher being better. "minka" and "bic" are in nats for the table, and
        "cv" is in nats per hidden cell. Where each candidate needs a fit, only some are tried.
        For "parallel", how far each eigenvalue lies above chance; the choice ends at the first
        that does not.
    eigenvalues : for "parallel", each "observed" eigenvalue and its 95th percentile by "chance".
    """

    n_components: int
    criterion: str
    scores: pd.Series
    eigenvalues: pd.DataFrame | None = None

    def __repr__(self) -> str:
        table = self.scores.to_frame() if self.eigenvalues is None else self.eigenvalues
        shown = table.to_string(float_format="{:,.3f}".format, max_rows=30)
        return f"Selection(n_components={self.n_components}, criterion={self.criterion!r})\n{shown}"


@any_frame
def select_n_components(
    X: TableLike,
    criterion: str = "auto",
    *,
    max_components: int | None = None,
    scale: bool = False,
    random_state: Seed = None,
    progress: bool | None = None,
) -> Selection:
    """Score latent dimensions from 0 to `max_components`: by default min(N, D) - 1, up to 64.

    `criterion` is "minka" (Laplace's approximation of the evidence; no gaps), "bic", or "cv" (the
    predictive density of held-out cells). "auto" takes "minka" for a complete table with more rows
    than columns and "cv" otherwise, as `PPCA(n_components="auto")` does. On a long table it also
    drops a tail of minor components, which a named criterion keeps. Constant columns and copies are
    left out. A `measured` table has only "bic", which "auto" then takes.

    "parallel" is Horn's parallel analysis, with or without gaps. It counts the leading eigenvalues
    of the correlations, whatever `scale` is, that exceed those of shuffled columns.
    """
    check_choice("criterion", criterion, ("auto", *CRITERIA, "parallel"))
    table = PPCA(scale=scale)._training_table(with_own_floors(X))
    most = MOST_COMPONENTS
    if max_components is not None:
        most = check_rank("max_components", max_components, table, others="None")
    # PPCA's own stream, so that one seed gives both the same answer.
    rng = generator(random_state, "fit")
    with serial_blas(), progress_bar("select_n_components", progress) as report:
        if criterion == "parallel" and not table.is_partly_known:
            return _by_parallel_analysis(*eigenvalues_and_chance(table, rng, report), most)
        criterion, (rank, scores, _) = judge_ranks(
            table, criterion, most, rng, Controls(report=report)
        )
    series = pd.Series(scores, name=criterion).rename_axis("n_components")
    return Selection(rank, criterion, series)


def _by_parallel_analysis(observed: Array, chance: Array, most: int) -> Selection:
    index = pd.RangeIndex(1, len(observed) + 1, name="n_components")
    eigenvalues = pd.DataFrame({"observed": observed, "chance": chance}, index)[:most]
    margins = (eigenvalues["observed"] - eigenvalues["chance"]).rename("parallel")
    return Selection(int(np.cumprod(margins > 0).sum()), "parallel", margins, eigenvalues)
