"""A dimension that the table's form has raised does not pass in silence."""

import numpy as np
import pytest

import ppca_tfp as pt
from ppca_tfp.data.weighted import FrequencyWeightsWarning
from ppca_tfp.linear.totals import TotalColumnWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TABLE = pt.make_low_rank(300, 12, 3, random_state=0).data


@pytest.mark.parametrize("model", [pt.BayesianPCA(), pt.PPCA("auto")], ids=str)
def test_a_total_is_named_with_its_parts(model):
    assert model.fit(TABLE).n_components_ == 3
    with pytest.warns(TotalColumnWarning, match="columns 1, 4,? (and )?12 is"):
        model.fit(np.column_stack([TABLE, TABLE[:, 1] + TABLE[:, 4]]).round(2))


def test_the_default_ceiling_is_reported():
    with pytest.warns(UserWarning, match="Raise max_components"):
        pt.BayesianPCA().fit(pt.make_low_rank(600, 100, 70, random_state=0).data)


def test_whole_survey_weights_are_told_from_counts(rng):
    weights = rng.integers(500, 3000, 300)
    with pytest.warns(FrequencyWeightsWarning, match="300 rows count as"):
        assert pt.BayesianPCA().fit(TABLE, sample_weight=weights).n_components_ > 3
    assert pt.BayesianPCA().fit(TABLE, sample_weight=weights / weights.mean()).n_components_ == 3
    pt.PPCA(3).fit(TABLE, sample_weight=rng.poisson(1, 300))
    answers, counts = np.unique(rng.integers(3, size=(5000, 3)), axis=0, return_counts=True)
    pt.PPCA(1).fit(answers, sample_weight=counts)
