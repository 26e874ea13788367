import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppca_tfp.linalg.eigen import Product, leading_eigenpairs


def with_spectrum(values, rng):
    axes = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    return (axes * values) @ axes.T, axes


@pytest.mark.parametrize("route", ["direct", "every_value", "lanczos", "product"])
@pytest.mark.parametrize(("size", "rank"), [(5, 5), (40, 3), (250, 4)])
@pytest.mark.parametrize("spectrum", ["falling", "negative", "tied", "zero"])
def test_every_route_finds_a_known_spectrum(route, size, rank, spectrum, rng):
    values = {
        "falling": 0.97 ** np.arange(size),
        "negative": np.linspace(1, -3, size),
        "tied": (np.arange(size) < 2) + 1.0,
        "zero": np.zeros(size),
    }[spectrum]
    matrix, _ = with_spectrum(values, rng)
    found = leading_eigenpairs(
        Product(matrix.__matmul__, size) if route == "product" else matrix,
        rank,
        rng if route in ("lanczos", "product") else None,
        tol=1e-13,
        every_value=route == "every_value",
    )
    assert found.converged
    assert_allclose(found.values, values[: size if route == "every_value" else rank], atol=1e-10)
    assert_allclose(found.vectors.T @ found.vectors, np.eye(rank), atol=1e-10)
    assert_allclose(matrix @ found.vectors, found.vectors * values[:rank], atol=1e-5)


def test_one_step_is_enough_only_from_a_warm_start(rng):
    values = 0.97 ** np.arange(100)
    matrix, axes = with_spectrum(values, rng)
    product = Product(matrix.__matmul__, 100)
    warm = leading_eigenpairs(product, 3, rng, start=axes[:, :3], max_steps=1)
    cold = leading_eigenpairs(product, 3, rng, max_steps=1)
    assert_allclose(warm.values, values[:3])
    assert not cold.converged
    assert cold.values[0] < 0.9
