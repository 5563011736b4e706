"""The fit of one concept with one method: its basis, its diagnostics and its findings."""

from dataclasses import replace

import numpy as np

from causalab_concepts.errors import InputError
from causalab_concepts.subspace.diagnostics.alignment import (
    compute_alignment,
    compute_direction_p_value,
)
from causalab_concepts.subspace.diagnostics.curvature import estimate_curvature
from causalab_concepts.subspace.diagnostics.entanglement import compute_nuisance_leakage
from causalab_concepts.subspace.diagnostics.findings import assess_diagnostics
from causalab_concepts.subspace.diagnostics.held_out import (
    HeldOutStatistics,
    compute_held_out_statistics,
    compute_movement,
    fit_class_positions,
)
from causalab_concepts.subspace.diagnostics.low_rank import (
    compute_low_rank,
    compute_reconstruction_errors,
)
from causalab_concepts.subspace.diagnostics.record import Diagnostics, Finding, PairTextDistribution
from causalab_concepts.subspace.diagnostics.scores import compute_scores
from causalab_concepts.subspace.diagnostics.stability import (
    SplitHalfFits,
    compute_stability,
    fit_split_halves,
)
from causalab_concepts.subspace.diagnostics.wording import compute_wording_transfer
from causalab_concepts.subspace.fit_settings import FitSettings
from causalab_concepts.subspace.fitter import BasisFitter
from causalab_concepts.subspace.geometry import (
    align_basis,
    compute_numerical_rank,
    compute_spectrum,
)
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.preparation import PreparedConcept
from causalab_concepts.subspace.rank_selection import select_subspace_dimension
from causalab_concepts.subspace.result import Subspace


def fit_and_diagnose(
    concept: PreparedConcept, settings: FitSettings, direction_p_value: float, layer_count: int = 1
) -> Subspace:
    """Return the concept's subspace, with k axes in each of `layer_count` blocks of columns."""
    pairs = concept.pairs
    eigenvalues = compute_spectrum(pairs.differences)
    fitter = _build_fitter(concept, settings, eigenvalues, layer_count)
    # A method may draw from `pairs.rng`, so the order of the fits affects the results.
    basis = fitter(pairs)
    held_out = compute_held_out_statistics(concept.independent_pairs, fitter)
    halves = fit_split_halves(
        concept.independent_pairs, fitter, settings.split_count, settings.seed
    )
    diagnostics = _compute_diagnostics(
        concept,
        settings,
        fitter=fitter,
        basis=basis,
        eigenvalues=eigenvalues,
        held_out=held_out,
        halves=halves,
        direction_p_value=direction_p_value,
    )
    reconstruction_errors = np.zeros(concept.input_pair_count)
    reconstruction_errors[pairs.rows] = compute_reconstruction_errors(pairs.differences, basis)
    return Subspace(
        basis=basis,
        edit=pairs.edit,
        center=pairs.negative.mean(axis=0),
        half_bases=align_basis(halves.bases, basis).astype(np.float32),
        half_edits=halves.mean_differences.astype(np.float32),
        movement=_compute_relative_movement(concept, basis, held_out),
        errors=reconstruction_errors,
        method=settings.method_name,
        source=concept.source,
        directed=pairs.class_count == 2,
        scores=compute_scores(diagnostics),
        findings=assess_diagnostics(diagnostics),
        diagnostics=diagnostics,
    )


def fit_and_diagnose_each_layer(
    concept: PreparedConcept, settings: FitSettings, direction_p_value: float
) -> Subspace:
    """Return a block-diagonal subspace, which is at best noisy if any layer's fit is rejected."""
    assert concept.source is not None
    layer_subspaces = {}
    for index, layer in enumerate(concept.source.layers):
        layer_concept = concept.select_layers([index])
        layer_pairs = layer_concept.independent_pairs
        layer_p_value = compute_direction_p_value(layer_pairs, [layer_pairs.pairs], settings.seed)
        layer_subspaces[str(layer)] = fit_and_diagnose(layer_concept, settings, layer_p_value)
    rejections = []
    for name, layer_subspace in layer_subspaces.items():
        if layer_subspace.verdict == "none":
            reason = f"Layer {name} has no subspace."
            advice = "Remove it from `layers`."
            rejections.append(Finding(verdict="noisy", reason=reason, advice=advice))
    common_k = min(layer_subspace.k for layer_subspace in layer_subspaces.values())
    subspace = fit_and_diagnose(
        concept, replace(settings, k=common_k), direction_p_value, len(layer_subspaces)
    )
    return replace(subspace.with_findings(*rejections), layers=layer_subspaces)


def _build_fitter(
    concept: PreparedConcept, settings: FitSettings, eigenvalues: np.ndarray, layer_count: int
) -> BasisFitter:
    """Return the fitter with k resolved, and checked against the rank of the differences."""
    options = {**settings.options, **concept.options}
    fitter = BasisFitter(settings.method, k=1, options=options, layer_count=layer_count)
    k = settings.k
    if k == "auto":
        k = select_subspace_dimension(
            concept.independent_pairs, fitter, eigenvalues, settings.split_count, settings.seed
        )
    rank = compute_numerical_rank(eigenvalues)
    if k > rank and not settings.has_supplied_basis:
        raise InputError(
            f"k is {k}, but the differences of these {len(concept.pairs)} pairs have rank {rank}. "
            f"Set k_features to at most {rank}, or write more varied pairs."
        )
    return replace(fitter, k=k)


def _compute_diagnostics(
    concept: PreparedConcept,
    settings: FitSettings,
    *,
    fitter: BasisFitter,
    basis: np.ndarray,
    eigenvalues: np.ndarray,
    held_out: HeldOutStatistics,
    halves: SplitHalfFits,
    direction_p_value: float,
) -> Diagnostics:
    pairs = concept.pairs
    independent_pairs = concept.independent_pairs
    tested_pairs = independent_pairs.pairs
    seed = settings.seed
    stability = None
    if not settings.has_supplied_basis:
        stability = compute_stability(independent_pairs, fitter, halves, concept.groups, seed)
    wording = None
    if concept.wordings is not None and pairs.class_count == 2:
        wording = compute_wording_transfer(
            concept.wordings, independent_pairs, fitter, held_out, seed
        )
    scores = None if concept.scores is None else concept.scores[tested_pairs.rows]
    alignment = compute_alignment(
        held_out, independent_pairs.unit_count, direction_p_value, scores, settings.candidate_count
    )
    leakages = {
        name: compute_nuisance_leakage(pairs, basis, values[pairs.rows])
        for name, values in concept.nuisances.items()
    }
    identical_rows = np.setdiff1d(np.arange(concept.input_pair_count), pairs.rows)
    return Diagnostics(
        pairs=len(pairs),
        tested=len(tested_pairs),
        units=independent_pairs.unit_count,
        identical=identical_rows.tolist(),
        curvature=estimate_curvature(independent_pairs, seed),
        texts=_summarize_text_distribution(pairs, basis),
        low_rank=compute_low_rank(pairs, tested_pairs, basis, eigenvalues, held_out),
        stability=stability,
        alignment=alignment,
        nuisances=leakages,
        wording=wording,
        unread=concept.coverage_problem,
    )


def _summarize_text_distribution(pairs: PairSample, basis: np.ndarray) -> PairTextDistribution:
    activations = pairs.text_activations
    coordinates = activations @ basis
    return PairTextDistribution(
        variance=activations.var(axis=0).sum(),
        low=coordinates.min(axis=0).tolist(),
        high=coordinates.max(axis=0).tolist(),
    )


def _compute_relative_movement(
    concept: PreparedConcept, basis: np.ndarray, held_out: HeldOutStatistics
) -> np.ndarray:
    """Return each input pair's movement, in units of the mean in-sample movement.

    It is held out for a tested pair, in-sample for an untested one, and 0 for identical sides.
    """
    pairs = concept.pairs
    in_sample_movement = compute_movement(pairs, basis, fit_class_positions(pairs, basis))
    movement = np.zeros(concept.input_pair_count)
    movement[pairs.rows] = in_sample_movement
    movement[concept.independent_pairs.pairs.rows] = held_out.movement
    return movement / (in_sample_movement.mean() or 1)
