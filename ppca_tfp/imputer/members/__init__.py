"""The models that the Imputer averages. Each has `gap_moments`, `sample_gaps` and `sample`."""

import numpy as np

from ppca_tfp.imputer.members.gaussians import Gaussians, average_moments
from ppca_tfp.imputer.members.local_gaussians import LocalGaussians
from ppca_tfp.imputer.members.low_rank import LowRank
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array, Mask

Member = LowRank | Gaussians | LocalGaussians


def gap_moments(members: list[Member], data: Array, chosen: Mask) -> Array:
    """Return the mean and variance (2, C) of the chosen gaps, by rows, under an even mixture.

    The members are all of one class.
    """
    if precise := [member for member in members if isinstance(member, Gaussians)]:
        return average_moments(precise, data, chosen)
    each = np.array(map_items(lambda member: member.gap_moments(data, chosen), members))
    return np.array([each[:, 0].mean(axis=0), each[:, 1].mean(axis=0) + each[:, 0].var(axis=0)])
