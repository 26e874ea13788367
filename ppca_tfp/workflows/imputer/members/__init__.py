"""The models that the Imputer averages, and the three questions that it asks of any of them."""

from typing import Any

import numpy as np

from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.threads import map_items
from ppca_tfp.typing import Array, Mask
from ppca_tfp.workflows.imputer.members.gaussians import Gaussians, average_moments
from ppca_tfp.workflows.imputer.members.local_gaussians import LocalGaussians

Member = Density | Gaussians | LocalGaussians


def gap_moments(members: list[Member], data: Array, chosen: Mask) -> Array:
    """Return the mean and variance (2, C) of the chosen gaps, by rows, under an even mixture.

    The members are all of one class.
    """
    if precise := [member for member in members if isinstance(member, Gaussians)]:
        return average_moments(precise, data, chosen)
    each = np.array(map_items(lambda member: _gap_moments(member, data, chosen), members))
    return np.array([each[:, 0].mean(axis=0), each[:, 1].mean(axis=0) + each[:, 0].var(axis=0)])


def _gap_moments(member: Member, data: Array, chosen: Mask) -> Array:
    if isinstance(member, Density):
        return np.array(predict.gap_moments(member, data, chosen))
    return member.gap_moments(data, chosen)


def sample_gaps(member: Member, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Complete `data` (N, D) several times: (n_draws, N, D)."""
    if isinstance(member, Density):
        return sampling.sample_gaps(member, data, n_draws, rng)
    return member.sample_gaps(data, n_draws, rng)


def sample(member: Member, n_rows: int, rng: np.random.Generator) -> Array:
    """Draw independent rows, (n_rows, D)."""
    if isinstance(member, Density):
        return sampling.sample(member, n_rows, rng)
    return member.sample(n_rows, rng)


def restored(member: Any) -> Member:
    """Give a member read from a model file its class again, which its number of fields shows."""
    if isinstance(member, Density):
        return member
    return (Gaussians if len(member) == len(Gaussians._fields) else LocalGaussians)(*member)
