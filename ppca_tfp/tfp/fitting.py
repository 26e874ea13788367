"""From a program and a table with gaps to a posterior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.data.rows import some_rows
from ppca_tfp.inference.adam import STAGE_STEPS, run_adam
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import batch_rows
from ppca_tfp.tfp import checks, start
from ppca_tfp.tfp.compiled import Compiled
from ppca_tfp.tfp.posterior import Encoder, Response, SharedPosterior
from ppca_tfp.tfp.response import linear_response
from ppca_tfp.tfp.rows import RowGaussians
from ppca_tfp.tfp.surrogates import Given, MeanField
from ppca_tfp.tfp.variational import ProgramElbo
from ppca_tfp.typing import Array

_ENCODED_ROWS, _EXPANSIONS = 2000, 3
# A stage visits at least this share of the rows, or most would keep their first guesses.
_STAGE_SHARE = 0.25


class Variational(NamedTuple):
    """The posteriors of u and of each row's v, the guess at v for a new row, and joint moves."""

    shared: SharedPosterior
    rows: RowGaussians
    encoder: Encoder
    response: Response


def fit_variational(
    compiled: Compiled,
    data: Array,
    labels: Sequence[Any],
    surrogate: Any,
    rng: np.random.Generator,
    controls: Controls,
) -> Fit[Variational]:
    """Fit a table (N, D), whose columns have these `labels`, with any `surrogate` of the user's."""
    program, n_rows, size = compiled.program, len(data), batch_rows(len(data))
    shared_prior, local_prior = start.prior_extents(program, rng)
    checks.check_support(compiled, shared_prior.centre, local_prior.centre, data, labels)
    sampled = some_rows(n_rows, _ENCODED_ROWS, rng)
    encoder = start.first_encoder(data[sampled], compiled.typical, local_prior, rng)
    rows = encoder.guesses(data)

    first = rng.permutation(sampled)[:size]
    found = start.regression(
        compiled, shared_prior, compiled.cells(data[first]), rows.take(first), n_rows / size, rng
    )
    checks.check_rows_are_alike(compiled, found.centre, rows.means[first], data[first])
    if surrogate is None:
        trained: MeanField | Given = MeanField(found, shared_prior.width, n_rows)
    else:
        trained = Given(surrogate, program, found.centre)
    elbo = ProgramElbo(compiled, data, trained, rows, size, rng)
    stage_steps = max(STAGE_STEPS, round(_STAGE_SHARE * n_rows / size))
    for _ in range(_EXPANSIONS if program.n_local else 0):
        run_adam(
            elbo, lambda: None, replace(controls, max_iter=stage_steps), stage_steps=stage_steps
        )
        elbo.expand()
    fit = run_adam(elbo, lambda: None, controls, stage_steps=stage_steps)
    shared = trained.posterior()
    if fit.obstacle:
        raise checks.divergence(compiled, shared.mean, rows.means[elbo.latest], data[elbo.latest])
    response = Response.none(program.n_shared, program.n_local)
    if surrogate is None:
        cells = compiled.cells(data[elbo.latest])
        response = linear_response(compiled, shared, cells, rows.take(elbo.latest), n_rows, rng)
    encoder = encoder.refitted(data[sampled], rows.take(sampled))
    return fit.with_parameters(Variational(shared, rows, encoder, response))
