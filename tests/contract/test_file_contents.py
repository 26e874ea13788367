"""What each model's file holds of its training rows, against the table in the manual."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ppca_tfp as pt
from ppca_tfp.base.registry import SAVED_MODELS
from tests.contract.cases import fit

MANUAL = (Path(__file__).parents[2] / "docs" / "model-files.md").read_text("utf-8")
STATED = {
    name: (rows, besides)
    for names, rows, besides in re.findall(r"^\| (`[A-Z].*?) \| (.*?) \|(.*)\|$", MANUAL, re.M)
    for name in re.findall(r"`(\w+)`", names)
}
# Sizes at which a cluster or a node is free to settle on one row.
ROOMY = {
    "KMeans": {"n_clusters": 3},
    "GaussianMixture": {"n_clusters": 3},
    "MixturePPCA": {"n_clusters": 4},
    "GTM": {"grid": (6, 6), "basis": (6, 6)},
    "PPS": {"grid": (6, 6), "basis": (6, 6)},
    "SphericalPPS": {"n_nodes": 40, "n_basis": 40},
    "SOM": {"grid": (12, 12)},
    "Autoencoder": {"max_iter": 1, "density_model": pt.MixturePPCA(4, 1, random_state=0)},
}

TABLE = pt.make_low_rank(53, 9, 2, noise_variance=0.3, random_state=1).data + 7
SPREAD = TABLE.std(axis=0)
TABLE[0] += 30 * SPREAD * (-1) ** np.arange(9)


def arrays_in(path):
    """Return every array of numbers in a file, those written as JSON lists included."""

    def lists(value):
        items = list(value.values()) if isinstance(value, dict) else value
        if isinstance(items, list) and items:
            is_flat = all(isinstance(item, int | float) for item in items)
            yield from [np.array(items)] if is_flat else (a for item in items for a in lists(item))

    with zipfile.ZipFile(path) as archive:
        found = list(lists(json.loads(archive.read("model.json"))))
        found += [np.load(archive.open(name)) for name in archive.namelist() if ".npy" in name]
    return [array.astype(float) for array in found if array.dtype.kind in "fiu" and array.size]


def along(arrays, length):
    """Yield each array as (-1, length), for each of its axes of that length."""
    for array in arrays:
        for axis in np.flatnonzero(np.array(array.shape) == length):
            yield np.moveaxis(array, axis, -1).reshape(-1, length)


def rows_held(arrays):
    """Return the rows that a vector repeats, as they are or centred or standardised."""
    mean, std, is_held = TABLE.mean(axis=0), TABLE.std(axis=0), np.zeros(len(TABLE), bool)
    for vectors in along(arrays, TABLE.shape[1]):
        for guesses in vectors, vectors + mean, vectors * std + mean:
            is_held |= (np.abs(TABLE[:, None] - guesses) < 0.1 * SPREAD).all(axis=2).any(axis=1)
    return np.flatnonzero(is_held).tolist()


def share_recovered(arrays):
    """Return the most of the ordinary rows' variance that a narrow array gives, in any units."""
    best = 0
    for columns in along(arrays, len(TABLE)):
        if len(columns) < len(TABLE) / 4:
            design = np.column_stack([columns.T, np.ones(len(TABLE))])[1:]
            errors = TABLE[1:] - design @ np.linalg.lstsq(design, TABLE[1:])[0]
            best = max(best, 1 - errors.var(axis=0).sum() / TABLE[1:].var(axis=0).sum())
    return best


def saved(model, folder):
    model.save(folder / "model")
    return arrays_in(folder / "model")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SAVED_MODELS)
def test_the_manual_says_which_rows_a_file_holds(name, tmp_path):
    if name == "JointModel":
        model = pt.JointModel(lambda n, d: pt.joints.ppca.ppca(n, d, 2), max_iter=2).fit(TABLE)
    else:
        model = fit(name, TABLE, **ROOMY.get(name, {}))
    arrays, (rows, besides) = saved(model, tmp_path), STATED[name]
    if name == "Imputer":  # Its clusters are saved in warped units.
        arrays += [
            group.warp.inverse(centres)
            for group in model._ensemble_.groups
            for centres in along(arrays, TABLE.shape[1])
        ]
    held = rows_held(arrays)
    found = "all" if share_recovered(arrays) > 0.9999 else "lone ones" if held else "none"
    assert found == rows, held
    is_by_row = any(True for _ in along(arrays, len(TABLE)))
    assert is_by_row == besides.strip().startswith("every row's")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mean_field_fit_holds_its_rows_but_for_their_noise(tmp_path):
    model = pt.PPCA(3, method="vi", surrogate="mean_field", max_iter=20, random_state=0)
    assert 0.7 < share_recovered(saved(model.fit(TABLE), tmp_path)) < 0.99
