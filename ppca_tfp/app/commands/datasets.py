"""The data of an experiment: a user's file, a table that scikit-learn ships, or a simulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from click import echo
from sklearn import datasets

from ppca_tfp.analysis.synthetic import make_low_rank
from ppca_tfp.app.commands.printing import print_table
from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.io import ReadOptions, Sheet, read_sheet
from ppca_tfp.typing import Array

PACKAGED = ("digits", "wine", "iris", "breast_cancer", "diabetes")


@dataclass(frozen=True)
class Dataset:
    """A table, with each row's label (N,) and true sources (N, M) where those are known."""

    sheet: Sheet
    labels: pd.Series | None = None
    sources: Array | None = None


def from_file(path: Path, label: str | None, reading: ReadOptions) -> Dataset:
    """Read a user's table. The column `label` is not modelled."""
    sheet = read_sheet(path, replace(reading, keep=(*reading.keep, *filter(None, [label]))))
    print_table(path, sheet)
    return Dataset(sheet, sheet.classes(label) if label else None)


def packaged(name: str) -> Dataset:
    """Load one of scikit-learn's bundled tables."""
    data, labels = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    return _dataset(f"scikit-learn's {name}", data, labels)


def low_rank(
    seed: int, n_rows: int, n_columns: int, n_components: int, noise_variance: float = 0.25
) -> Dataset:
    """Simulate the PPCA model."""
    simulated = make_low_rank(
        n_rows, n_columns, n_components, noise_variance=noise_variance, random_state=seed
    )
    return _dataset(f"Simulated data with {n_components} components", simulated.data)


def sources(
    seed: int, n_rows: int, n_columns: int, n_components: int, noise_variance: float = 0.01
) -> Dataset:
    """Mix independent sources of unit variance, by turns heavy-tailed and uniform."""
    mixing = make_low_rank(n_rows, n_columns, n_components, random_state=seed).loadings
    check_between("noise_variance", noise_variance, 0, include_low=True)
    rng = generator(seed, "sources")
    latent = rng.laplace(scale=0.5**0.5, size=(n_rows, n_components))
    latent[:, 1::2] = rng.uniform(-(3**0.5), 3**0.5, latent[:, 1::2].shape)
    data = rng.normal(latent @ mixing.T, noise_variance**0.5)
    return replace(_dataset(f"A simulated mixture of {n_components} sources", data), sources=latent)


def swiss_roll(seed: int, n_rows: int, noise_variance: float = 0.01) -> Dataset:
    """Simulate a sheet rolled up in three dimensions, labelled by position along the roll."""
    noise = check_between("noise_variance", noise_variance, 0, include_low=True) ** 0.5
    n_rows = check_count("n_rows", n_rows, 2, 10**8)
    data, position = datasets.make_swiss_roll(n_rows, noise=noise, random_state=seed)
    return _dataset("A simulated Swiss roll", data, pd.Series(position, name="position"))


SYNTHETIC: dict[str, Callable[..., Dataset]] = {
    "low_rank": low_rank,
    "sources": sources,
    "swiss_roll": swiss_roll,
}


def _dataset(title: str, data: pd.DataFrame | Array, labels: pd.Series | None = None) -> Dataset:
    if not isinstance(data, pd.DataFrame):
        data = pd.DataFrame(data, columns=[f"x{j}" for j in range(1, data.shape[1] + 1)])
    echo(f"{title}: {len(data):,} rows, {data.shape[1]:,} columns.")
    passed = {} if labels is None else {str(labels.name): "label"}
    whole = Sheet.of(pd.concat([data, labels], axis=1))
    return Dataset(replace(whole, measurements=data.astype(np.float64), passed=passed), labels)
