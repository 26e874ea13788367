"""`run`, an experiment: hide cells, fit each model, score them, and write tables and figures."""

import inspect
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from click import echo
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from ppca_tfp.analysis.cross_check import compare_fits
from ppca_tfp.app.commands.config import Config, Plot
from ppca_tfp.app.commands.datasets import Dataset
from ppca_tfp.app.commands.models import can, checked, coordinates, fit_model, remember
from ppca_tfp.app.commands.outputs import check_outputs
from ppca_tfp.app.commands.printing import print_fit, tabulated
from ppca_tfp.base.files import replacing
from ppca_tfp.data.measured import plain_table
from ppca_tfp.io import Qualifiers, Sheet, write_sheet, write_table
from ppca_tfp.linear.ppca import PPCA

_LEVEL = 0.9
_MEANINGS = {
    "rmse": "root mean squared error on the hidden cells, in the data's units",
    "scaled_rmse": "the same, in each column's standard deviations",
    "coverage": f"share of the hidden cells inside their {_LEVEL:.0%} intervals",
    "rand_index": "adjusted Rand index of the groups against the labels (1 is a perfect match)",
    "source_match": "lowest correlation of a true source with its estimate",
}


def run_experiment(config: Config, folder: Path) -> None:
    """Run an experiment, print its results, and write them to `folder`."""
    dataset = config.load()
    truth = data = dataset.sheet.measurements
    if config.hide:
        data = config.hide(truth)
        echo(f"Hid {_hidden(data, truth).sum():,} of {truth.count().sum():,} observed cells.")
    sheet = replace(dataset.sheet, measurements=data)
    if config.tells_limits:
        sheet = replace(sheet, qualifiers=_with_hidden_below(sheet.qualifiers, data, truth))
    X, restored = sheet.qualifiers.modelled(data), sheet.qualifiers.restored
    for model in config.models.values():
        checked(model, X)
    folder.mkdir(parents=True, exist_ok=True)

    def path(name: str) -> Path:
        check_outputs([folder / name], config.inputs)
        return folder / name

    scores = {}
    for name, model in config.models.items():
        started = time.perf_counter()
        fit_model(model, X, dataset.labels)
        remember(model, sheet.gap_codes, sheet.qualifiers)
        scores[name] = {"seconds": time.perf_counter() - started}
        print_fit(model, f"[{name}] Fitted")
        model.save(path(f"{name}.ppca"))
        if can(model, "impute") and data.isna().any(axis=None):
            filled = restored(model.impute(X))
            write_sheet(path(f"{name}.filled.csv"), sheet, filled)
            scores[name] |= _errors(filled, data, truth) | _coverage(model, sheet, truth)
        if can(model, "embed"):
            embedding = coordinates(model, X)
            write_sheet(path(f"{name}.embedding.csv"), dataset.sheet.with_results(embedding))
            scores[name] |= _recovery(embedding, dataset)
    if _hidden(data, truth).any():
        scores["column means"] = _errors(data.fillna(data.mean()), data, truth)

    fits = {name: model for name, model in config.models.items() if type(model) is PPCA}
    if len(fits) > 1 and len({(fit.n_components_, fit.scale) for fit in fits.values()}) == 1:
        agreement = compare_fits(fits, X)
        echo(f"\nCross-check (nats per observed cell; angles in degrees)\n{tabulated(agreement)}")
        write_table(path("cross_check.csv"), agreement.reset_index())
    results = pd.DataFrame(list(scores.values()), index=pd.Index(list(scores), name="model"))
    echo(f"\nResults\n{tabulated(results)}")
    for column in results.columns.intersection(list(_MEANINGS)):
        echo(f"  {column}: {_MEANINGS[column]}")
    write_table(path("results.csv"), results.reset_index())

    plt.switch_backend("agg")
    true_cells = plain_table(sheet.qualifiers.modelled(truth))
    supplied = {"X": X, "truth": true_cells, "labels": dataset.labels}
    for name, plot in config.plots.items():
        for stem, models in _figures(name, plot, config.models).items():
            _draw(path(f"{stem}.png"), plot, supplied | models)
    echo(f"\nWrote the models, tables and figures to {folder}.")


def _hidden(data: pd.DataFrame, truth: pd.DataFrame) -> np.ndarray:
    return (data.isna() & truth.notna()).to_numpy()


def _with_hidden_below(known: Qualifiers, data: pd.DataFrame, truth: pd.DataFrame) -> Qualifiers:
    """Put each hidden cell below its column's least observed value."""
    limits = pd.DataFrame(np.where(_hidden(data, truth), data.min(), np.nan), columns=data.columns)
    return replace(known, below=limits if known.below is None else limits.fillna(known.below))


def _errors(filled: pd.DataFrame, data: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    hidden = _hidden(data, truth)
    if not hidden.any():
        return {}
    errors, std = (filled - truth).to_numpy(), truth.std().to_numpy()
    scaled = errors / np.where(std > 0, std, 1)
    return {
        "rmse": np.sqrt(np.mean(errors[hidden] ** 2)),
        "scaled_rmse": np.sqrt(np.mean(scaled[hidden] ** 2)),
    }


def _coverage(model: Any, sheet: Sheet, truth: pd.DataFrame) -> dict[str, float]:
    hidden, known = _hidden(sheet.measurements, truth), sheet.qualifiers
    if not hidden.any() or not hasattr(model, "impute_interval"):
        return {}
    low, high = map(
        known.restored, model.impute_interval(known.modelled(sheet.measurements), _LEVEL)
    )
    return {"coverage": ((low <= truth) & (truth <= high)).to_numpy()[hidden].mean()}


def _recovery(embedding: pd.DataFrame, dataset: Dataset) -> dict[str, float]:
    """Score groups against the labels, and coordinates against the true sources."""
    scores = {}
    if dataset.labels is not None and "cluster" in embedding:
        codes = pd.factorize(dataset.labels)[0]
        scores["rand_index"] = adjusted_rand_score(codes[codes >= 0], embedding.cluster[codes >= 0])
    latent = embedding.filter(regex=r"^z\d").to_numpy()
    if dataset.sources is not None and latent.shape[1] >= (n_sources := dataset.sources.shape[1]):
        correlations = np.abs(np.corrcoef(dataset.sources.T, latent.T)[:n_sources, n_sources:])
        scores["source_match"] = correlations[linear_sum_assignment(-correlations)].min()
    return scores


def _figures(name: str, plot: Plot, models: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Name one figure for a plot that compares models, or else one for each model."""
    if "models" in inspect.signature(plot.draw).parameters:
        return {name: {"models": {key: models[key] for key in plot.models}}}
    return {f"{key}.{name}": {"model": models[key]} for key in plot.models}


def _draw(path: Path, plot: Plot, supplied: dict[str, Any]) -> None:
    wanted = set(inspect.signature(plot.draw).parameters) & set(supplied)
    try:
        plot.draw(**{name: supplied[name] for name in wanted}, **plot.arguments)
        with replacing(path) as draft:
            plt.savefig(draft, dpi=150)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot draw {path.name}: {error}") from error
    finally:
        plt.close()
