"""What Stage 2 returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.effects.audit import Audit, build_edit_effect_audit, build_theta_audit
from causalab_concepts.effects.crossfit import CrossFit
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.doubleml_export import build_doubleml_model
from causalab_concepts.effects.edit_effect.fitting import (
    fit_unscaled_edit_effects,
    select_directed_subspaces,
)
from causalab_concepts.effects.edit_effect.result import EditEffects, Measurement
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.nuisance.interface import Controls
from causalab_concepts.effects.options import Options
from causalab_concepts.effects.partially_linear.estimands import Estimands
from causalab_concepts.effects.partially_linear.score import LinearFunctional, ResidualRegression
from causalab_concepts.errors import InputError, Refused, format_suggestion
from causalab_concepts.subspace.result import Subspace

if TYPE_CHECKING:
    from doubleml import DoubleMLPLR


class Slopes(BaseModel):
    """Estimates in the outcome's units. A concept with more than two values has no `per_edit`."""

    per_edit: Estimate | None
    per_sd: Estimate
    per_unit: list[Estimate]

    @property
    def headline(self) -> Estimate:
        """The estimate that is reported first: `per_edit`, or `per_sd` where there is none."""
        return self.per_edit or self.per_sd


class ConceptEffect(Slopes):
    """The adjusted slopes of one concept.

    Attributes:
        unadjusted: The slopes with no controls.
        within: The slopes with the fixed effects as the only controls.
        measurement: Present when `per_edit` is the effect of a real edit, estimated from the pairs.
        joint_p_value: Of the test that θ is 0 on all the concept's axes.
    """

    unadjusted: Slopes
    within: Slopes | None = None
    measurement: Measurement | None = None
    joint_p_value: float
    exploratory: bool


def _label_estimates_by_scale(slopes: Slopes) -> dict[str, Estimate]:
    estimates = {"per_edit": slopes.per_edit} if slopes.per_edit else {}
    estimates["per_sd"] = slopes.per_sd
    for axis, estimate in enumerate(slopes.per_unit, 1):
        estimates[f"per_unit_{axis}"] = estimate
    return estimates


def _build_table_rows(name: str, concept: ConceptEffect) -> list[dict[str, Any]]:
    slopes_by_controls: dict[str, Slopes | None] = {
        "all": concept,
        "fixed effects": concept.within,
        "nothing": concept.unadjusted,
    }
    rows = []
    for controls, slopes in slopes_by_controls.items():
        if slopes is None:
            continue
        suffix = "_within" if slopes is concept.within else ""
        for scale, estimate in _label_estimates_by_scale(slopes).items():
            row = {
                "concept": name,
                "scale": scale + suffix,
                "adjusted": slopes is concept,
                **dict(estimate),
                "exploratory": concept.exploratory,
                "held_fixed": controls,
            }
            rows.append(row)
    return rows


@dataclass(frozen=True, repr=False)
class PartiallyLinearFit:
    """A cross-fitted regression for θ, with all that is needed to recompute it.

    `names` are those of the K treatments or coordinates.
    """

    names: list[str]
    design: Design
    fit: CrossFit
    regression: ResidualRegression
    controls: Controls

    @property
    def activations(self) -> np.ndarray:
        """H, (n, d)."""
        return self.controls.states

    @property
    def basis(self) -> np.ndarray:
        """U, (d, K)."""
        return self.controls.basis

    @property
    def z(self) -> np.ndarray:
        """The (n, K) coordinates or treatments Z."""
        return self.fit.z

    @property
    def r(self) -> np.ndarray:
        """The (n, d) remainder R = H − Z Uᵀ."""
        return self.controls.rest()

    @property
    def theta(self) -> np.ndarray:
        """The (K,) coefficients of Z."""
        return self.regression.theta

    @property
    def overlap(self) -> float:
        """The fraction of Z's variance that the controls leave, in its weakest direction."""
        return self.fit.overlap

    @property
    def folds(self) -> np.ndarray:
        """(repeats, n) each row's fold."""
        return self.fit.folds

    @property
    def residuals(self) -> np.ndarray:
        """(repeats, n, 1 + K) Ỹ and Z̃, whose regression gives θ.

        They do not give the default `per_edit`, whose residuals are in `Effect.get_audit`.
        """
        return self.fit.residuals

    def to_doubleml(self) -> DoubleMLPLR:
        """Return a fitted DoubleMLPLR with these folds and predictions, which treats U as known.

        Its coefficients are θ. They are not the default `per_edit`; see `Effect.get_audit`.
        """
        return build_doubleml_model(self.names, self.design, self.fit, self.r)


@dataclass(frozen=True, repr=False)
class TableEffect(PartiallyLinearFit):
    """The effects of numeric treatments, per unit of each."""

    estimates: dict[str, Estimate]

    @property
    def covariance(self) -> np.ndarray:
        """The (K, K) covariance of `theta`."""
        return self.regression.sampling_covariance

    def __getitem__(self, name: str) -> Estimate:
        return self.estimates[name]

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {estimate}" for name, estimate in self.estimates.items())


@dataclass(frozen=True, repr=False)
class Effect(PartiallyLinearFit, NotebookDisplayMixin):
    """The effects of concepts. With one concept, `per_edit` and the rest need no name.

    An estimate has `estimate`, `se`, `p_value`, and a 95% interval from `ci_low` to `ci_high`, in
    the outcome's units. With several concepts, `effect[name]` has each one's.

    By default `per_edit` comes from its own estimator, ψ, which `get_audit` describes. `per_sd`,
    `per_unit`, `residuals`, `covariance`, `to_doubleml()` and `summary()` describe θ.

    Attributes:
        per_edit: The estimate for one edit like those of the pairs.
        per_sd: That for one SD of the texts' first coordinate.
        per_unit: That for one unit of each coordinate.
        unadjusted: The same three with no controls.
        exploratory: Whether a verdict or a setting makes it so. `notes` says why.
        refused: The refusal of each concept that was left out.
        fixed_texts: Whether this is an experiment that shows a few texts to many people.
        rows: (n,) the indices of these rows in a table that has several outcomes.

    Examples:
        >>> effect.per_edit.ci_low < 1 < effect.per_edit.ci_high, effect.z.shape
        (True, (400, 1))
    """

    concepts: dict[str, ConceptEffect]
    scales: Estimands
    notes: list[str]
    options: Options
    subspaces: dict[str, Subspace]
    texts: np.ndarray | None
    rows: np.ndarray
    edit_effects: EditEffects | None = None
    fixed_texts: bool = False
    refused: Mapping[str, Refused] = field(default_factory=dict)

    def __getitem__(self, name: str) -> ConceptEffect:
        return self.concepts[self.resolve(name)]

    def resolve(self, name: str | None) -> str:
        """Return `name` if it has an effect. None stands for the only concept."""
        if name is None:
            first_name = next(iter(self.concepts))
            if len(self.concepts) > 1:
                raise InputError(
                    f"This effect has {len(self.concepts)} concepts. Choose a concept first, as in "
                    f"effect[{first_name!r}], or pass its name."
                )
            return first_name
        if name in self.refused:
            raise self.refused[name]
        if name not in self.concepts:
            raise InputError(
                f"There is no concept {name!r}. {format_suggestion(name, self.concepts)}"
            )
        return name

    @property
    def _only_concept(self) -> ConceptEffect:
        return self.concepts[self.resolve(None)]

    @property
    def per_edit(self) -> Estimate | None:
        return self._only_concept.per_edit

    @property
    def per_sd(self) -> Estimate:
        return self._only_concept.per_sd

    @property
    def per_unit(self) -> list[Estimate]:
        return self._only_concept.per_unit

    @property
    def unadjusted(self) -> Slopes:
        return self._only_concept.unadjusted

    @property
    def exploratory(self) -> bool:
        return any(concept.exploratory for concept in self.concepts.values())

    @property
    def covariance(self) -> np.ndarray:
        """The (K, K) covariance of `theta`, from the observations and the pairs."""
        from_observations, from_pairs = self.regression.compute_observation_and_pair_covariances(
            self.scales.per_unit
        )
        return from_observations + from_pairs

    @property
    def joint_p_value(self) -> float:
        """The p-value of the test that all of `theta` is 0."""
        return self.regression.compute_joint_p_value(self.scales.per_unit)

    @property
    def predictions(self) -> np.ndarray:
        """(n, 1 + K) the out-of-fold predictions of Y and of Z from the controls."""
        return np.column_stack([self.design.outcome, self.z]) - self.fit.out_of_fold_residuals

    def axes(self, concept: str) -> np.ndarray:
        """Return the indices of the concept's columns in `z`."""
        axis_counts = [subspace.k for subspace in self.subspaces.values()]
        concept_by_axis = np.repeat(list(self.subspaces), axis_counts)
        return np.flatnonzero(concept_by_axis == concept)

    def scale(self, concept: str) -> LinearFunctional:
        """Return the linear function of θ for one edit of the concept, or else for one SD."""
        functional = self.scales.per_edit if self[concept].per_edit else self.scales.per_sd
        selector = np.array([[name == concept for name in self.concepts]], float)
        return functional.apply_contrasts(selector)

    def position(self, concept: str) -> np.ndarray:
        """Return the (K,) weights that map `z` to a position on the concept, in typical edits."""
        if self.fixed_texts:
            raise InputError(
                "`effect` must come from many different texts, but its texts are a fixed design."
            )
        step = self.subspaces[concept].typical_step()
        weights = np.zeros(len(self.theta))
        weights[self.axes(concept)] = step / (step @ step)
        return weights

    def _compute_regression_weights(
        self, treatment_residuals: np.ndarray, concept: str
    ) -> np.ndarray:
        """Return the (n,) weights on Ỹ of the concept's headline functional, given (n, K) Z̃."""
        weighted = treatment_residuals * self.design.weights[:, None]
        theta_weights = self.scale(concept).weights[0]
        return weighted @ np.linalg.solve(weighted.T @ treatment_residuals, theta_weights)

    def influence(self, concept: str) -> np.ndarray:
        """Return each row's (n,) term in the error of the concept's headline estimate."""
        if self.edit_effects and concept in self.edit_effects.concept_fits:
            point_estimate = self.edit_effects.get_identification_bounds(concept)[0]
            return point_estimate.row_influence
        outcome_residuals, treatment_residuals = np.split(self.residuals.mean(axis=0), [1], axis=1)
        weights = self._compute_regression_weights(treatment_residuals, concept)
        return weights * (outcome_residuals[:, 0] - treatment_residuals @ self.theta)

    def real_edits(self) -> EditEffects:
        """Return the fits of ψ, and fit them now if this effect has another learner."""
        if self.fixed_texts:
            raise InputError(
                "`effect` must come from many different texts, but its texts are a fixed design."
            )
        subspaces = select_directed_subspaces(self.subspaces)
        if not subspaces:
            raise InputError("`effect` must have a concept with two sides, but it has none.")
        if self.edit_effects:
            return self.edit_effects
        return fit_unscaled_edit_effects(
            self.design, self.activations, self.texts, subspaces, self.folds, self.options
        )

    def get_audit(self, name: str | None = None) -> Audit:
        """Return the weights, residuals, choices and variance behind a concept's effect per edit.

        Nothing is fitted again. By default, `weights @ outcome` is `measurement.graded.estimate`.
        For fixed texts, and for `learner="auto"` with other `controls`, it is `per_edit.estimate`.

        Args:
            name: The concept, if there are several.

        Raises:
            InputError: If the concept has no `per_edit`, or the learner keeps no weights.

        Examples:
            >>> audit = effect.get_audit()
            >>> np.allclose(audit.weights @ y, effect["concept"].measurement.graded.estimate)
            True
        """
        concept = self.resolve(name)
        per_edit = self._require_per_edit(concept)
        if self.edit_effects:
            return build_edit_effect_audit(concept, self.edit_effects)
        if self.options.learner != "auto":
            raise InputError(
                f"An audit needs `learner: auto`, got {self.options.learner!r}, which keeps no "
                "weights on the outcome. Its `per_edit` is θ times the pairs' mean edit, and "
                "`residuals` and `to_doubleml()` reproduce θ."
            )
        # This learner builds Z̃ from its weights on the outcome, so the regression recovers them.
        split_weights = [
            self._compute_regression_weights(residuals[:, 1:], concept)
            for residuals in self.residuals
        ]
        return build_theta_audit(
            concept,
            "fixed_texts" if self.fixed_texts else "partially_linear",
            per_edit,
            np.mean(split_weights, axis=0),
            self.fit.inflation,
            self.design,
        )

    def _require_per_edit(self, concept: str) -> Estimate:
        per_edit = self[concept].per_edit
        if per_edit is None:
            raise InputError(
                f"Concept {concept!r} has more than two values, so it has no per-edit effect."
            )
        return per_edit

    def contrast(self, weights: Mapping[str, float]) -> Estimate:
        """Return a weighted sum of per-edit effects, such as {"food": 1, "service": -1}."""
        for concept in weights:
            self._require_per_edit(concept)
        if self.edit_effects:
            return self.edit_effects.estimate_contrast(weights)
        contrast_matrix = np.array([[weights.get(name, 0) for name in self.concepts]], float)
        return self.regression.estimate_functional(
            self.scales.per_edit.apply_contrasts(contrast_matrix)
        )[0]

    def table(self) -> pd.DataFrame:
        """Return one row for each concept, scale and adjustment."""
        rows = []
        for name, concept in self.concepts.items():
            rows.extend(_build_table_rows(name, concept))
        return pd.DataFrame(rows)

    def summary(self) -> dict[str, Any]:
        """Return what the concepts share, as JSON values.

        `variance_inflation`, `penalty`, `covariance` and the R² values describe the fit of θ. For
        the calibration factor and the penalties of the default `per_edit`, see `get_audit`.
        """
        design = self.design
        total_sds = design.compute_sd(np.column_stack([design.outcome, self.z]))
        r_squared = 1 - (design.compute_sd(self.fit.out_of_fold_residuals) / total_sds) ** 2
        return {
            "learner": str(self.options.learner),
            "rows": len(design),
            "different_texts": int(design.text_codes.max()) + 1,
            "clusters": int(design.clusters[0].max()) + 1 if design.clusters else None,
            "design": design.roles.model_dump(),
            "outcome_mean": float(np.average(design.outcome, weights=design.weights)),
            "outcome_sd": float(design.compute_sd(design.outcome)),
            "overlap": self.overlap,
            "r2_outcome": float(r_squared[0]),
            "r2_coordinates": r_squared[1:].tolist(),
            "variance_inflation": self.fit.inflation,
            "penalty": self.fit.penalty,
            "coordinates": self.names,
            "theta": self.theta.tolist(),
            "theta_by_split": self.regression.theta_by_split.tolist(),
            "covariance": self.covariance.tolist(),
            "joint_p_value": self.joint_p_value,
            "notes": self.notes,
            "refused": {name: str(refusal) for name, refusal in self.refused.items()},
        }

    def __repr__(self) -> str:
        lines = []
        for name, concept in self.concepts.items():
            suffix = " (exploratory)" if concept.exploratory else ""
            per_edit = concept.per_edit or "-"
            lines.append(f"{name}: {per_edit} per edit, {concept.per_sd} per SD{suffix}")
        refusals = [str(refusal) for refusal in self.refused.values()]
        return "\n".join([*lines, *self.notes, *refusals])
