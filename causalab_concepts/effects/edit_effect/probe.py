"""The probability that a text has the concept, from a logistic probe fitted to the pairs."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from causalab_concepts.core.grouping import assign_folds, find_connected_components
from causalab_concepts.effects.estimator_constants import CONSTANTS


class ProbeProbabilities(NamedTuple):
    """Those of the (n,) observed texts, and the out-of-fold ones of the (2, m) pairs' texts."""

    observed: np.ndarray
    pairs: np.ndarray


class _LogisticModel(NamedTuple):
    coefficients: np.ndarray
    intercept: float


def _has_enough_groups(codes: np.ndarray) -> bool:
    """Return whether the groups are numerous and even enough to be split into folds."""
    max_group_size = CONSTANTS.max_wording_group_fraction * len(codes)
    group_sizes = np.bincount(codes)
    has_dominant_group = group_sizes.max() > max_group_size
    return len(group_sizes) >= CONSTANTS.min_wording_groups and not has_dominant_group


def _choose_fold_groups(units: np.ndarray, wordings: np.ndarray | None) -> np.ndarray:
    if wordings is not None:
        for codes in (find_connected_components(units, wordings), wordings):
            if _has_enough_groups(codes):
                return codes
    return units


def assign_probe_folds(units: np.ndarray, wordings: np.ndarray | None, seed: int) -> np.ndarray:
    """Return (m,) folds. A held-out pair has a new text and a new wording, if the pairs allow."""
    fold_count = CONSTANTS.probe_fold_count
    if len(units) >= CONSTANTS.min_pairs_for_fewer_folds:
        fold_count = CONSTANTS.reduced_probe_fold_count
    rng = np.random.default_rng([seed, CONSTANTS.probe_fold_stream])
    return assign_folds(_choose_fold_groups(units, wordings), fold_count, rng)


def _fit_logistic_model(pair_features: np.ndarray) -> _LogisticModel:
    """Return a classifier of the side of (2, m, p) features, negative side first."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    classifier = LogisticRegression(
        alpha=CONSTANTS.probe_penalty,
        tol=CONSTANTS.probe_tolerance,
        max_iter=CONSTANTS.max_probe_iterations,
    )
    sides = np.repeat([0, 1], pair_features.shape[1])
    classifier.fit(np.concatenate(pair_features), sides)
    return _LogisticModel(classifier.coef_[0], classifier.intercept_[0])


def _estimate_prior_logit(observed_logits: np.ndarray, pair_logits: np.ndarray) -> float:
    """Return the log-odds of the concept's prevalence, from the observed mean probability."""
    negative_mean, positive_mean = expit(pair_logits).mean(axis=1)
    separation = max(positive_mean - negative_mean, CONSTANTS.min_probe_separation)
    prevalence = (expit(observed_logits).mean() - negative_mean) / separation
    return logit(np.clip(prevalence, CONSTANTS.min_prevalence, 1 - CONSTANTS.min_prevalence))


def predict_concept_probabilities(
    observed_features: np.ndarray, pair_features: np.ndarray, folds: np.ndarray
) -> ProbeProbabilities:
    """Return the probabilities for (n, p) `observed_features` and (2, m, p) `pair_features`.

    The probe is calibrated on held-out pairs (Platt scaling), and then shifted to the prevalence of
    the concept in the observed texts.
    """
    # The thread limit below reaches only the libraries that are loaded already.
    import sklearn.linear_model  # noqa: F401

    pair_features = pair_features.astype(np.float32)
    pair_logits = np.empty(pair_features.shape[:2])
    models = []
    with threadpool_limits(1):  # NumPy's idle threads and SciPy's would compete at every step
        for fold in np.unique(folds):
            in_fold = folds == fold
            model = _fit_logistic_model(pair_features[:, ~in_fold])
            pair_logits[:, in_fold] = (
                pair_features[:, in_fold] @ model.coefficients + model.intercept
            )
            models.append(model)
    mean_coefficients = np.mean([model.coefficients for model in models], axis=0)
    mean_intercept = np.mean([model.intercept for model in models], axis=0)
    observed_logits = observed_features @ mean_coefficients + mean_intercept

    logit_sd = pair_logits.std() or 1
    calibration = _fit_logistic_model(pair_logits[..., None] / logit_sd)
    slope = calibration.coefficients[0]
    observed_logits = slope * observed_logits / logit_sd + calibration.intercept
    pair_logits = slope * pair_logits / logit_sd + calibration.intercept

    prior_logit = _estimate_prior_logit(observed_logits, pair_logits)
    return ProbeProbabilities(
        expit(observed_logits + prior_logit), expit(pair_logits + prior_logit)
    )
