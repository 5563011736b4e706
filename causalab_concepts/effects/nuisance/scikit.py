"""Cross-fitting with any scikit-learn estimator."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.nuisance.interface import Controls, Halves, Residuals
from causalab_concepts.effects.nuisance.scikit_estimators import build_seeded_estimator
from causalab_concepts.effects.partially_linear.half_samples import HalfSampleFits
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.geometry import compute_coordinates


@dataclass(frozen=True)
class ScikitLearner:
    """One estimator for the outcome and one for the treatments, fitted in `jobs` threads."""

    outcome_estimator: BaseEstimator
    treatment_estimator: BaseEstimator
    jobs: int | None

    @classmethod
    def from_specification(
        cls, learner: object, options: Mapping[str, Any], seed: int, jobs: int | None
    ) -> ScikitLearner:
        """Return the learner for a name, an estimator, or an (outcome, treatment) pair of them."""
        if not isinstance(learner, tuple):
            learner = (learner, learner)
        outcome_learner, treatment_learner = learner
        return cls(
            outcome_estimator=build_seeded_estimator(outcome_learner, options, seed),
            treatment_estimator=build_seeded_estimator(treatment_learner, options, seed),
            jobs=jobs,
        )

    def check(self, design: Design) -> None:
        """Refuse covariates with rare levels, and weights that an estimator cannot use."""
        design.require_common_levels()
        if not design.is_weighted:
            return
        for estimator in (self.outcome_estimator, self.treatment_estimator):
            _, final_step = _get_final_step(estimator)
            if not has_fit_parameter(final_step, "sample_weight"):
                raise InputError(
                    f"{type(estimator).__name__} takes no weights. Choose a `learner` whose `fit` "
                    "has `sample_weight`."
                )

    def residuals(
        self,
        design: Design,
        treatments: np.ndarray,
        controls: Controls,
        splits: Iterable[np.ndarray],
        halves: Halves | None = None,
    ) -> Residuals:
        """Return the out-of-fold residuals. With `halves`, every basis needs a complete refit."""
        split_residuals = []
        for folds in splits:
            split_residuals.append(self._residualize_split(design, treatments, controls, folds))
        values = np.array(split_residuals)
        if halves is None:
            return Residuals(values)
        half_residuals = self._residualize_half_samples(design, controls, folds, halves)
        half_sample_fits = HalfSampleFits(
            gram_matrices=design.compute_gram(half_residuals),
            full_sample_gram=design.compute_gram(split_residuals[-1][:, 1:]),
            pair_unit_count=halves.units,
            compute_residuals=partial(np.take, half_residuals.transpose(1, 0, 2), axis=0),
        )
        return Residuals(values, half_sample_fits)

    def _residualize_half_samples(
        self, design: Design, controls: Controls, folds: np.ndarray, halves: Halves
    ) -> np.ndarray:
        """Return (splits, n, 2 + 2K) residuals under one half's basis, beside the other's."""
        residuals_by_split = []
        for complementary_bases in halves.bases:
            residuals_by_half = []
            for basis in complementary_bases:
                z = compute_coordinates(controls.states, basis)
                half_controls = replace(controls, basis=basis)
                residuals_by_half.append(self._residualize_split(design, z, half_controls, folds))
            residuals_by_split.append(np.hstack(residuals_by_half))
        return np.array(residuals_by_split)

    def _residualize_split(
        self, design: Design, treatments: np.ndarray, controls: Controls, folds: np.ndarray
    ) -> np.ndarray:
        """Return the (n, 1 + K) out-of-fold residuals for one sample split.

        Fixed effects are absorbed from the residuals and not from the features, since demeaning
        does not commute with a nonlinear function.
        """
        features = _build_features(design, controls)
        targets = np.column_stack([design.outcome, treatments])
        estimators = [self.outcome_estimator] + [self.treatment_estimator] * treatments.shape[1]
        weights = design.weights if design.is_weighted else None
        test_masks = [folds == fold for fold in range(folds.max() + 1)]
        tasks = list(itertools.product(range(targets.shape[1]), test_masks))
        predict = delayed(_predict_held_out_rows)
        predictions = Parallel(n_jobs=self.jobs, prefer="threads")(
            predict(estimators[column], features, targets[:, column], weights, test_mask)
            for column, test_mask in tasks
        )
        residuals = targets.copy()
        for (column, test_mask), prediction in zip(tasks, predictions, strict=True):
            residuals[test_mask, column] -= prediction
        return design.absorb_fixed_effects(residuals)


def _build_features(design: Design, controls: Controls) -> np.ndarray:
    """Return the covariates and the varying columns of R, then their means in absorbed groups."""
    r = controls.rest() if controls.fixed else np.empty((len(design), 0))
    is_varying = np.ptp(r, axis=0) > 0
    features = np.hstack([design.covariates, r[:, is_varying]])
    if not features.size:
        raise InputError("There are no controls for the learner to use. Give `covariates`.")
    if design.absorbed_effects is None:
        return features
    group_means = features - design.absorb_fixed_effects(features)
    return np.hstack([features, group_means])  # the means represent the groups (Mundlak, 1978)


def _get_final_step(estimator: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Return the prefix that routes a fit parameter to a pipeline's last step, and that step."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    step_name, step = estimator.steps[-1]
    return f"{step_name}__", step


def _predict_held_out_rows(
    estimator: BaseEstimator,
    features: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray | None,
    test_mask: np.ndarray,
) -> np.ndarray:
    """Return the conditional mean of `target` in `test_mask`, from a fit on the other rows."""
    train_mask = ~test_mask
    fit_parameters = {}
    if weights is not None:
        prefix, _ = _get_final_step(estimator)
        fit_parameters[f"{prefix}sample_weight"] = weights[train_mask]
    try:
        model = clone(estimator).fit(features[train_mask], target[train_mask], **fit_parameters)
    except ValueError as error:
        raise InputError(
            f"{type(estimator).__name__} cannot learn these values: {error} A concept's coordinate "
            "takes any real value. To use this learner for the outcome alone, give a pair, as in "
            "learner=(it, 'ridge')."
        ) from error
    if is_classifier(model):
        return model.predict_proba(features[test_mask]) @ model.classes_
    return np.ravel(model.predict(features[test_mask]))
