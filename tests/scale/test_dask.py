import copy
import os

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose

import ppca_tfp as pt
from ppca_tfp.base.progress import listening
from tests.contract.cases import (
    ANSWERS,
    IN_TIME,
    answers,
    assert_same_answers,
    complete_table,
    fit,
    fitted,
    make,
    models,
    table_with_gaps,
)
from tests.scale.test_memory_maps import BY_BLOCKS

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.mark.parametrize("name", BY_BLOCKS)
def test_a_fit_on_a_cluster_equals_the_fit_in_memory(name, client):
    data = table_with_gaps()
    model = fit(name, da.from_array(data, chunks=(50, 3)))
    assert_same_answers(answers(model, data), answers(fitted(name), data), 1e-8)


def test_a_fit_survives_the_death_of_a_worker(client):
    data = pt.hide_at_random(pt.make_low_rank(4000, 12, 3, random_state=0).data, 0.4, 0)
    process_ids, steps = client.run(os.getpid), []

    def kill_at_the_second_step(objective):
        steps.append(objective)
        if len(steps) == 2:
            holdings = client.has_what()
            os.kill(process_ids[max(holdings, key=lambda worker: len(holdings[worker]))], 9)

    with listening(kill_at_the_second_step):
        model = fit("PPCA", da.from_array(data, chunks=(500, 12)), init="random")
    assert len(steps) > 3
    assert process_ids.keys() - client.nthreads().keys()
    assert_allclose(model.loadings_, fit("PPCA", data, init="random").loadings_, atol=1e-8)


@pytest.mark.parametrize("name", BY_BLOCKS)
def test_a_complete_frame_with_an_empty_partition(name):
    frame = pd.DataFrame(complete_table(), columns=list("abcde"))
    lazy = dd.from_pandas(frame.assign(keep=frame.index >= 30), npartitions=4)
    model = fit(name, lazy[lazy.keep].drop(columns="keep"))
    assert list(model.feature_names_in_) == list("abcde")
    assert_same_answers(answers(model, frame), answers(fit(name, frame[30:]), frame), 1e-8)


@models(without=IN_TIME)
def test_answers_are_lazy_and_equal_those_in_memory(name):
    model, data = fitted(name), table_with_gaps()
    frame = pd.DataFrame(data, index=range(1000, 1120))
    wanted = answers(model, data)
    for table in (
        da.from_array(data, chunks=((70, 0, 50), (2, 3))),
        dd.from_pandas(frame, npartitions=2),
    ):
        lazy = {call: getattr(model, call)(table) for call in ANSWERS if hasattr(model, call)}
        got = {call: np.asarray(answer.compute(), float) for call, answer in lazy.items()}
        assert_same_answers(got, wanted, 1e-6)
    if "impute" in lazy:
        assert lazy["impute"].compute().index.equals(frame.index)


def test_a_pending_answer_outlives_a_refit():
    data = table_with_gaps()
    model = fit("PPCA", data)
    wanted, pending = model.impute(data), model.impute(da.from_array(data, chunks=(50, 5)))
    model.fit(3 * data)
    assert_allclose(pending.compute(), wanted)


def test_bad_cells_and_unsuited_models_are_named():
    data = table_with_gaps()
    data[57, 2] = np.inf
    with pytest.raises(ValueError, match="partition 1: The cell in row 7, column 2"):
        fit("PPCA", da.from_array(data, chunks=(50, 5)))
    with pytest.raises(TypeError, match=r"X.compute\(\)"):
        fit("Isomap", da.from_array(data))


@models("set_output", without=IN_TIME)
def test_a_transform_stays_lazy_under_set_output(name):
    frame = pd.DataFrame(table_with_gaps(), range(1000, 1120))
    model = copy.deepcopy(fitted(name)).set_output(transform="pandas")
    array = frame.to_numpy()
    for table, lazy in (frame, dd.from_pandas(frame, 2)), (array, da.from_array(array, (70, 5))):
        pd.testing.assert_frame_equal(
            model.transform(lazy).compute(), model.transform(table), check_column_type=False
        )


def test_fit_transform_stays_lazy_under_the_global_output_setting():
    frame = pd.DataFrame(table_with_gaps(), range(1000, 1120), list("abcde"))
    with sklearn.config_context(transform_output="pandas"):
        wanted, lazy = (make("PPCA").fit_transform(X) for X in (frame, dd.from_pandas(frame, 2)))
    pd.testing.assert_frame_equal(lazy.compute(), wanted)


def test_a_frame_may_have_a_column_named_chunks_and_has_a_bic():
    frame = pd.DataFrame(table_with_gaps(), columns=["chunks", *"bcde"])
    lazy = dd.from_pandas(frame, 2)
    model = fit("GaussianMixture", lazy)
    assert_allclose(model.impute(lazy).compute(), model.impute(frame))
    assert_allclose(model.bic(lazy), model.bic(frame))
