"""From ψ and ρ to the effect per edit, given each concept's scale or labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import BaseModel

from causalab_concepts.data.labels import Labels
from causalab_concepts.data.pairs_spec import Scale
from causalab_concepts.effects.edit_effect.concept_fit import ConceptFit
from causalab_concepts.effects.edit_effect.estimator import EditEffectEstimator
from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.edit_effect.label_correction import (
    LabelCorrection,
    correct_with_labels,
)
from causalab_concepts.effects.inference.estimate import Estimate


class Measurement(BaseModel):
    """How well the model measures the concept.

    Attributes:
        share: The attenuation factor ρ: the fraction of a binary concept's effect that ψ recovers.
        graded, binary: The effect per edit under each `scale`, which is ψ and ψ / ρ.
        features: The kinds of feature in the outcome's model.
        labels: How many rows have a label. With any, `per_edit` rests on them and not on `scale`.
    """

    scale: Scale | None
    share: float
    graded: Estimate
    binary: Estimate
    features: list[str]
    labels: int = 0


@dataclass(frozen=True)
class EditEffects:
    """Each concept's fit of ψ, with its declared scale or its correction from labels."""

    estimator: EditEffectEstimator
    concept_fits: Mapping[str, ConceptFit]
    scales: Mapping[str, Scale | None] = field(default_factory=dict)
    labels: Labels = field(default_factory=Labels)
    label_corrections: Mapping[str, LabelCorrection] = field(default_factory=dict)

    def get_identification_bounds(
        self, concept: str, graded_effect: InfluenceEstimate | None = None
    ) -> list[InfluenceEstimate]:
        """Return the point estimate, then the other bound if the concept's scale is unknown.

        `graded_effect` replaces the concept's ψ, as for a subgroup. Labels do not correct it.
        """
        fit = self.concept_fits[concept]
        if graded_effect is None:
            if concept in self.label_corrections:
                return self.label_corrections[concept].vertex_effects
            graded_effect = fit.graded_effect
        scale = self.scales.get(concept)
        if scale == "graded":
            return [graded_effect]
        attenuation_factor = fit.attenuation_factor
        if scale == "binary":
            return [graded_effect.divide_by(attenuation_factor)]
        if fit.min_attenuation_factor > attenuation_factor.value:
            attenuation_factor = InfluenceEstimate.from_constant(fit.min_attenuation_factor)
        return [graded_effect, graded_effect.divide_by(attenuation_factor)]

    def estimate_per_edit(
        self, concept: str, graded_effect: InfluenceEstimate | None = None
    ) -> Estimate:
        """Return the point estimate, with an interval that covers its identification bounds."""
        bounds = self.get_identification_bounds(concept, graded_effect)
        return self.estimator.variance_estimator.build_interval(*bounds)

    def build_measurement(self, concept: str) -> Measurement:
        fit = self.concept_fits[concept]
        variance_estimator = self.estimator.variance_estimator
        binary_effect = fit.graded_effect.divide_by(fit.attenuation_factor)
        features = ["activations"]
        if self.estimator.has_text_features(concept):
            features += ["words", "length"]
        return Measurement(
            scale=self.scales.get(concept),
            share=fit.attenuation_factor.value,
            graded=variance_estimator.build_interval(fit.graded_effect),
            binary=variance_estimator.build_interval(binary_effect),
            features=features,
            labels=int(np.isfinite(self.labels.sides.get(concept, [])).sum()),
        )

    def estimate_contrast(self, weights: Mapping[str, float]) -> Estimate:
        """Return a weighted sum of the effects, each of which may lie at either of its bounds."""
        point_terms = []
        lower_terms = []
        upper_terms = []
        for concept, weight in weights.items():
            bounds = self.get_identification_bounds(concept)
            order = np.argsort([weight * bound.value for bound in bounds], kind="stable")
            point_terms.append((weight, bounds[0]))
            lower_terms.append((weight, bounds[order[0]]))
            upper_terms.append((weight, bounds[order[-1]]))
        return self.estimator.variance_estimator.build_interval(
            InfluenceEstimate.combine_linearly(point_terms),
            InfluenceEstimate.combine_linearly(lower_terms),
            InfluenceEstimate.combine_linearly(upper_terms),
        )


def apply_labels(effects: EditEffects, labels: Labels) -> EditEffects:
    """Return `effects` with a correction for each concept that has `labels`, and for no other."""
    corrections = {
        concept: correct_with_labels(fit, labels, concept, effects.estimator.design)
        for concept, fit in effects.concept_fits.items()
        if concept in labels.sides
    }
    return replace(effects, labels=labels, label_corrections=corrections)
