"""ψ, the debiased mean over a concept's pairs of E[Y | positive text] − E[Y | negative text].

The features only estimate whether a text has the concept, so ψ is a binary concept's effect times
an attenuation factor ρ. ρ is the pairs' mean change in the probe's out-of-fold probability. For a
graded concept, the probe's uncertainty is real variation, and ψ is the effect itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalab_concepts.core.chunking import release_mapped_pages
from causalab_concepts.core.grouping import encode_distinct_rows, renumber_codes
from causalab_concepts.effects.design.design import Design
from causalab_concepts.effects.edit_effect.concept_fit import (
    ConceptFit,
    LabelPredictors,
    SplitRecord,
)
from causalab_concepts.effects.edit_effect.influence import InfluenceEstimate
from causalab_concepts.effects.edit_effect.probe import (
    assign_probe_folds,
    predict_concept_probabilities,
)
from causalab_concepts.effects.edit_effect.variance import PairClusters, VarianceEstimator
from causalab_concepts.effects.estimator_constants import CONSTANTS
from causalab_concepts.effects.partially_linear.score import build_pseudo_residuals
from causalab_concepts.effects.riesz.batch import Batch, iterate_batches
from causalab_concepts.effects.riesz.feature_block import FeatureBlock
from causalab_concepts.effects.riesz.feature_space import build_feature_space
from causalab_concepts.effects.riesz.features import build_spline_basis, standardize_columns
from causalab_concepts.effects.riesz.solution import BatchSolution, average_solutions
from causalab_concepts.effects.riesz.solver import RieszSolver
from causalab_concepts.subspace.edit_pairs import EditPairs
from causalab_concepts.subspace.result import Subspace


@dataclass(frozen=True)
class _BatchFit:
    """One concept's fit in one batch and one split.

    `probability_changes` is (m,), and the other arrays are (n,); see `LabelPredictors`.
    """

    batch_solution: BatchSolution
    probability_changes: np.ndarray
    probability: np.ndarray
    position: np.ndarray
    residualized_probability: np.ndarray
    residualized_outcome: np.ndarray


def _synthesize_pairs(subspace: Subspace, activations: np.ndarray) -> EditPairs:
    """Return pairs for a subspace in format 1, which saved none.

    They move observed rows by edits that have the mean and the variance of the original edits.
    """
    deviations = np.diff(subspace.half_edits, axis=1)[:, 0] / 2
    steps = subspace.edit + np.sqrt(2 * len(deviations)) * np.vstack([deviations, -deviations])
    midpoints = activations[np.linspace(0, len(activations) - 1, len(steps)).astype(int)]
    sides = np.array([midpoints - steps / 2, midpoints + steps / 2])
    return EditPairs(sides, np.arange(len(steps)), None)


def _find_pair_clusters(pairs: EditPairs) -> PairClusters:
    wordings = pairs.compute_wordings()
    if wordings and not wordings.dominant_edit and wordings.codes.any():
        return PairClusters(pairs.units, wordings.codes)
    return PairClusters(pairs.units, None)


def _solve_concept_in_batch(
    solver: RieszSolver,
    outcome: np.ndarray,
    probability: np.ndarray,
    position: np.ndarray,
    pair_slice: slice,
    moderators: np.ndarray,
) -> _BatchFit:
    """Return the fit of the concept whose pairs are at `pair_slice` among all M stacked pairs.

    Args:
        outcome: (n,) in the batch's rows.
        probability, position: (n + 2M,) each; see `LabelPredictors`.
        moderators: (n, j) in the batch's rows.
    """
    batch = solver.batch
    row_count = len(batch)
    moderator_count = moderators.shape[1]
    negative_probability, positive_probability = np.split(probability[row_count:], 2)
    probability_changes = (positive_probability - negative_probability)[pair_slice]
    stacked_pair_count = len(positive_probability)

    space = solver.space
    length_splines = [
        build_spline_basis(length, row_count) for length in space.log_character_count.T
    ]
    main_terms = np.column_stack([probability, position, space.log_lengths, *length_splines])
    main_block = batch.build_feature_block(standardize_columns(main_terms, row_count))
    # Each moderator changes the outcome's slope on the probability.
    probability_sd = probability[:row_count].std() or 1
    interactions = batch.residualize(moderators * probability[:row_count, None] / probability_sd)
    interaction_block = FeatureBlock.unchanged_by_edits(interactions, stacked_pair_count)
    unpenalized = FeatureBlock.concatenate([interaction_block, main_block])

    # Contrast 0 is ψ. Contrast i adds the slope of moderator i times the mean probability change.
    pair_weights = np.zeros((1 + moderator_count, stacked_pair_count))
    pair_weights[:, pair_slice] = 1 / len(probability_changes)
    interaction_indicators = np.eye(1 + moderator_count, unpenalized.feature_count, -1)
    slope_weights = interaction_indicators * probability_changes.mean() / probability_sd
    batch_solution = solver.solve_contrasts(unpenalized, pair_weights, slope_weights)

    solution = batch_solution.solution
    concept_solution = replace(
        solution,
        shrunk_pair_effects=solution.shrunk_pair_effects[pair_slice],
        debiased_pair_effects=solution.debiased_pair_effects[pair_slice],
        unpenalized_slopes=solution.unpenalized_slopes[:moderator_count] / probability_sd,
    )
    residualized = batch.residualize(np.c_[probability[:row_count], outcome]) / batch.sqrt_weights
    residualized_probability, residualized_outcome = residualized.T
    return _BatchFit(
        batch_solution=replace(batch_solution, solution=concept_solution),
        probability_changes=probability_changes,
        probability=probability[:row_count].astype(float),
        position=position[:row_count].astype(float),
        residualized_probability=residualized_probability,
        residualized_outcome=residualized_outcome,
    )


@dataclass(frozen=True)
class EditEffectEstimator:
    """Fits ψ for concepts that have two sides.

    Attributes:
        activations, texts: Those of the design's n rows. `texts` is None if they are unknown.
        folds: (repeats, n).
        includes_pair_variance: False treats the pairs as known.
        covariate_names: The names of the design's first covariates, for the audit.
    """

    design: Design
    activations: np.ndarray
    texts: np.ndarray | None
    subspaces: Mapping[str, Subspace]
    folds: np.ndarray
    includes_pair_variance: bool
    seed: int
    covariate_names: Sequence[str] = ()

    @cached_property
    def concept_pairs(self) -> dict[str, EditPairs]:
        return {
            concept: subspace.edits or _synthesize_pairs(subspace, self.activations)
            for concept, subspace in self.subspaces.items()
        }

    @cached_property
    def variance_estimator(self) -> VarianceEstimator:
        pair_clusters = {
            concept: _find_pair_clusters(pairs) for concept, pairs in self.concept_pairs.items()
        }
        return VarianceEstimator(self.design, pair_clusters)

    def has_text_features(self, concept: str) -> bool:
        return self.texts is not None and self.concept_pairs[concept].texts is not None

    def fit_concepts(self, moderators: np.ndarray | None = None) -> dict[str, ConceptFit]:
        """Return each concept's fit, which is the same as if it were fitted alone.

        With (n, j) `moderators`, ψ is linear in them; see `ConceptFit.vertex_effects`.
        """
        design = self.design
        if moderators is None:
            moderators = np.empty((len(design), 0))
        else:
            covariates = np.hstack([design.covariates, standardize_columns(moderators)])
            design = replace(design, covariates=covariates)

        batch_fits: dict[str, list[_BatchFit]] = {concept: [] for concept in self.subspaces}
        records: dict[str, list[SplitRecord]] = {concept: [] for concept in self.subspaces}
        for batch_index, batch in enumerate(iterate_batches(design)):
            for split_index, folds in enumerate(self.folds):
                for concept, batch_fit in self._fit_batch(batch, folds, moderators).items():
                    batch_fits[concept].append(batch_fit)
                    solver_record = batch_fit.batch_solution.record
                    records[concept].append(SplitRecord(batch_index, split_index, solver_record))
        return {
            concept: self._merge_batch_fits(concept, batch_fits[concept], records[concept])
            for concept in self.subspaces
        }

    def _fit_batch(
        self, batch: Batch, folds: np.ndarray, moderators: np.ndarray
    ) -> dict[str, _BatchFit]:
        """Return each concept's fit. Those with text features share a solver, as do the others."""
        with_texts = [concept for concept in self.subspaces if self.has_text_features(concept)]
        without_texts = [concept for concept in self.subspaces if concept not in with_texts]
        batch_fits: dict[str, _BatchFit] = {}
        for concepts in (with_texts, without_texts):
            if concepts:
                batch_fits |= self._fit_with_shared_solver(batch, concepts, folds, moderators)
        return batch_fits

    def _stack_activations(self, batch: Batch, concepts: Sequence[str]) -> np.ndarray:
        """Return those of the batch's rows, then of all negative texts, then of all positives."""
        negatives = [self.concept_pairs[concept].activations[0] for concept in concepts]
        positives = [self.concept_pairs[concept].activations[1] for concept in concepts]
        activations = np.vstack([self.activations[batch.row_indices], *negatives, *positives])
        release_mapped_pages(self.activations)
        return activations

    def _stack_texts(self, batch: Batch, concepts: Sequence[str]) -> np.ndarray | None:
        """Return the texts in the order of `_stack_activations`, or None if any are unknown."""
        if self.texts is None:
            return None
        pair_texts = []
        for concept in concepts:
            texts = self.concept_pairs[concept].texts
            if texts is None:
                return None
            pair_texts.append(texts)
        negatives, positives = np.hstack(pair_texts)
        return np.concatenate([self.texts[batch.row_indices], negatives, positives])

    def _fit_with_shared_solver(
        self, batch: Batch, concepts: Sequence[str], folds: np.ndarray, moderators: np.ndarray
    ) -> dict[str, _BatchFit]:
        activations = self._stack_activations(batch, concepts)
        texts = self._stack_texts(batch, concepts)
        text_codes = encode_distinct_rows(activations) if texts is None else renumber_codes(texts)
        text_list = None if texts is None else texts.tolist()
        space = build_feature_space(batch, activations, text_list, self.covariate_names)
        solver = RieszSolver(batch, space, self.design.outcome, folds)
        outcome = self.design.outcome[batch.row_indices]
        batch_moderators = moderators[batch.row_indices]

        batch_fits = {}
        first_pair = 0
        for concept in concepts:
            subspace = self.subspaces[concept]
            pair_slice = slice(first_pair, first_pair + len(self.concept_pairs[concept]))
            first_pair = pair_slice.stop
            position = activations @ (subspace.edit / (subspace.edit @ subspace.edit))
            probability = position
            if subspace.edits:
                probability = self._predict_probability(concept, solver, text_codes, pair_slice)
            batch_fits[concept] = _solve_concept_in_batch(
                solver, outcome, probability, position, pair_slice, batch_moderators
            )
        return batch_fits

    def _predict_probability(
        self, concept: str, solver: RieszSolver, text_codes: np.ndarray, pair_slice: slice
    ) -> np.ndarray:
        """Return the (n + 2M,) probabilities of the concept, with 0 for other concepts' pairs.

        A text that is both observed and in the concept's pairs gets its known side, 0 or 1.
        """
        row_count = len(solver.batch)
        features = solver.space.penalized[:, : solver.space.word_columns.stop]
        pair_rows = np.arange(row_count, len(text_codes)).reshape(2, -1)[:, pair_slice]
        clusters = self.variance_estimator.pair_clusters[concept]
        folds = assign_probe_folds(clusters.units, clusters.wordings, self.seed)
        predicted = predict_concept_probabilities(features[:row_count], features[pair_rows], folds)
        probability = np.zeros(len(text_codes))
        probability[:row_count] = predicted.observed
        probability[pair_rows] = predicted.pairs

        side_by_text = np.full(text_codes.max() + 1, np.nan)
        side_by_text[text_codes[pair_rows]] = [[0], [1]]
        sides = side_by_text[text_codes]
        is_known = np.isin(text_codes, text_codes[:row_count]) & ~np.isnan(sides)
        return np.where(is_known, sides, probability)

    def _merge_batch_fits(
        self, concept: str, batch_fits: Sequence[_BatchFit], records: list[SplitRecord]
    ) -> ConceptFit:
        design = self.design
        solution = average_solutions([fit.batch_solution for fit in batch_fits], len(design))
        calibration_factor = solution.compute_calibration_factor(design)
        calibrated_residuals = solution.out_of_fold_residuals * np.sqrt(calibration_factor)
        probability_changes = np.mean([fit.probability_changes for fit in batch_fits], axis=0)
        probability_deviations = probability_changes - probability_changes.mean()
        effect_deviations = solution.estimate_pair_effect_deviations()

        vertex_effects = []
        vertex_slopes = np.r_[0, solution.unpenalized_slopes]
        for weights, slope in zip(solution.weights.T, vertex_slopes, strict=True):
            pair_deviations = effect_deviations + slope * probability_deviations
            effect = InfluenceEstimate(
                value=weights @ design.outcome,
                row_influence=weights * calibrated_residuals,
                pair_influence=self._build_pair_influence(concept, pair_deviations),
            )
            vertex_effects.append(effect)

        residuals = build_pseudo_residuals(
            solution.weights[:, :1], solution.out_of_fold_residuals, design
        )
        residual_gram = design.compute_gram(residuals)
        partial_r_squared = residual_gram[0, 1] ** 2 / np.diag(residual_gram).prod()
        stacked_residuals = solution.compute_stacked_residuals(design)
        return ConceptFit(
            vertex_effects=vertex_effects,
            attenuation_factor=self._estimate_attenuation_factor(concept, probability_changes),
            min_attenuation_factor=partial_r_squared,
            calibration_factor=calibration_factor,
            residuals=residuals,
            solution=solution,
            label_predictors=self._average_label_predictors(batch_fits, stacked_residuals),
            records=records,
        )

    def _build_pair_influence(self, concept: str, deviations: np.ndarray) -> dict[str, np.ndarray]:
        """Return the influence of the pairs on their mean, from their (m,) centred values."""
        if not self.includes_pair_variance:
            return {}
        return {concept: deviations / len(deviations)}

    def _estimate_attenuation_factor(
        self, concept: str, probability_changes: np.ndarray
    ) -> InfluenceEstimate:
        subspace = self.subspaces[concept]
        if not subspace.edits:
            # The between-class fraction of the variance, for classes of equal size.
            reliability = subspace.diagnostics.alignment.separation**2 / 4
            return InfluenceEstimate.from_constant(
                max(reliability, CONSTANTS.min_attenuation_factor)
            )
        mean_change = probability_changes.mean()
        return InfluenceEstimate(
            value=max(mean_change, CONSTANTS.min_attenuation_factor),
            row_influence=np.zeros(1),
            pair_influence=self._build_pair_influence(concept, probability_changes - mean_change),
        )

    def _average_label_predictors(
        self, batch_fits: Sequence[_BatchFit], outcome_residuals: np.ndarray
    ) -> LabelPredictors:
        """Return the predictors of all n rows, averaged over the splits."""
        split_count = len(self.folds)
        probability = np.zeros(len(self.design))
        position = np.zeros(len(self.design))
        residualized_probability = np.zeros(len(self.design))
        residualized_outcome = np.zeros(len(self.design))
        for fit in batch_fits:
            rows = fit.batch_solution.record.row_indices
            probability[rows] += fit.probability / split_count
            position[rows] += fit.position / split_count
            residualized_probability[rows] += fit.residualized_probability / split_count
            residualized_outcome[rows] += fit.residualized_outcome / split_count
        predicted_outcome = residualized_outcome - outcome_residuals
        return LabelPredictors(probability, position, residualized_probability, predicted_outcome)
