"""Fit the classifiers, and weigh each against the latent models on the hidden cells."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppca_tfp.imputer.columns.classifier import Classifier, fit_classifier
from ppca_tfp.imputer.columns.corrections import Lesson
from ppca_tfp.imputer.columns.levels import LevelMeans
from ppca_tfp.imputer.columns.predictors import Predictors
from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.factors import Expansion, Factor
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array, Indices, Mask

# The prior of (a, b) for the table, its spread, and the columns' spread about the table's.
_PRIOR_WEIGHTS, _TABLE_SPREAD, _COLUMN_SPREAD = np.array([0.15, 0.85]), 0.08, 0.1
_NEWTON_STEPS = 4


class Trial(NamedTuple):
    """A classifier, and for its hidden cells the two kinds of evidence (c, K, 2) and the levels."""

    classifier: Classifier
    evidence: Array
    levels: Indices
    masked: Array
    level_means: LevelMeans | None

    def chances(self) -> Array:
        """Return the probabilities (c, L) that it gives without having seen those cells."""
        blind = self.classifier._replace(level_means=self.level_means)
        return blind.chances(self.evidence @ blind.weights, self.masked)

    def derivatives(self, weights: Array) -> tuple[Array, Array]:
        """Return the gradient (2,) and the information (2, 2) of the cells' log-likelihood."""
        factor = self.classifier.factor
        chances = softmax(
            np.log(factor.class_shares.clip(1e-300)) + self.evidence @ weights, axis=1
        )
        centred = self.evidence - np.einsum("ck,ckj->cj", chances, self.evidence)[:, None]
        gradient = centred[np.arange(len(centred)), factor.classes[self.levels]].sum(axis=0)
        return gradient, np.einsum("ck,cki,ckj->ij", chances, centred, centred)


def fit_classifiers(
    data: Array,
    codes: dict[int, Array],
    two_valued: Indices,
    expansion: Expansion,
    domain: Domain,
    predictors: Predictors,
    hidden: HiddenCells,
    mean: Array,
    std: Array,
    rng: np.random.Generator,
) -> dict[int, Trial]:
    """Fit the columns of `codes` (N,), and the `two_valued` numbers of the table (N, E).

    `mean` and `std` (C,) are the latent models' for the hidden cells.
    """
    warped = predictors.warped(data)

    def fit(job: tuple[int, np.random.Generator]) -> Trial:
        column, rng = job
        cells = np.isin(hidden.columns, places := expansion.places(column))
        centre, spread = (part[cells].reshape(-1, len(places)) for part in (mean, std))
        if column in codes:
            factor, own = expansion.factors[column], codes[column]
        else:
            low, high = domain.levels[int(places[0])]
            own, centre = (
                (np.round((data[:, places[0]] - low) / (high - low))),
                (centre - low) / (high - low),
            )
            factor = Factor.of_values(own, np.arange(2.0))
        latent = factor.evidence(centre, spread**2)
        return _tried(factor, own, places, warped, predictors, hidden.masks, latent, rng)

    columns = [*codes, *expansion.sources[two_valued].tolist()]
    trials = map_items(fit, list(zip(columns, rng.spawn(len(columns)), strict=True)))
    return dict(zip(columns, _weighted(trials), strict=True))


def _tried(
    factor: Factor,
    codes: Array,
    places: Indices,
    warped: Array,
    predictors: Predictors,
    masks: list[Mask],
    latent: Array,
    rng: np.random.Generator,
) -> Trial:
    """Fit a column of codes (N,), which stands at `places` in a table (N, E), to the other columns.

    `latent` (c, K) is the latent models' evidence for its cells that the `masks` hide.
    """
    own = np.array([mask[:, places[0]] for mask in masks]).reshape(len(masks), len(codes))
    lesson = Lesson.of(warped, ~np.isnan(codes), own, masks, rng)
    inputs = predictors.chosen(np.delete(np.arange(warped.shape[1]), places), places)
    codes, warped = codes[lesson.rows], warped[lesson.rows]
    classifier, fitted = fit_classifier(factor, codes, warped, predictors, inputs, rng)
    given = predictors.rows(lesson.masked, inputs)
    tried = fitted.model.predict(given, lesson.folds) - fitted.optimism[lesson.places]
    evidence = np.stack([latent, classifier.averaged(predictors, given, tried)], axis=2)
    levels, blind = codes.astype(np.intp), None
    if classifier.level_means is not None:
        rest = np.delete(np.arange(len(levels)), lesson.places)
        blind = LevelMeans.of(warped[rest][:, inputs], levels[rest], len(factor.shares))
    return Trial(classifier, evidence, levels[lesson.places], lesson.masked, blind)


def _weighted(trials: list[Trial]) -> list[Trial]:
    """Give each classifier the weights that its hidden cells and the whole table's call for."""

    def best(own: list[Trial], prior: Array, spread: float) -> Array:
        weights = prior
        for _ in range(_NEWTON_STEPS):
            gradient, information = (prior - weights) / spread**2, np.eye(2) / spread**2
            for more, sharper in (trial.derivatives(weights) for trial in own):
                gradient, information = gradient + more, information + sharper
            weights = weights + np.linalg.solve(information, gradient).clip(-0.3, 0.3)
        return weights.clip(0)

    typical = best(trials, _PRIOR_WEIGHTS, _TABLE_SPREAD)
    return [
        trial._replace(
            classifier=trial.classifier._replace(weights=best([trial], typical, _COLUMN_SPREAD))
        )
        for trial in trials
    ]
