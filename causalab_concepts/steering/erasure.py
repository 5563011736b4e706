"""Maps that remove a concept without steering towards either of its sides."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.grouping import encode_labels
from causalab_concepts.core.sites import Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.steering.closed_form import clamp, require_editable_source
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.steps import Provenance, Step, split_subspace_by_layer
from causalab_concepts.steering.token_calibration import (
    ABLATION_SHRINKAGE,
    calibrate_on_tokens,
    compute_dual_basis,
    estimate_token_moments,
    get_calibration_texts,
    require_calibration_texts,
)
from causalab_concepts.subspace.result import Subspace

MAX_CLASSES = 1000
# Singular values up to these fractions of the largest count as zero.
CROSS_COVARIANCE_RTOL = 1e-8
COVARIANCE_RTOL = 1e-12


def ablate(
    subspace: Subspace,
    model: Any = None,
    *,
    every_layer: bool = False,
    tokenizer: Any = None,
    allow_rejected: bool = False,
) -> SteeringMap:
    """Set the concept to the pairs' midpoint. Zero is not neutral: activations are not centred.

    A mean-pooled subspace gives the midpoint of texts, and not that of tokens. So inside `steer`,
    or at once if `model` is given, the map is calibrated on the pairs' tokens: it then sets each
    token's coordinates to what the rest of its hidden state predicts. With `every_layer`, which
    needs the model, it erases the same axes at every block.

    Returns:
        A map that leaves the orthogonal complement of the subspace unchanged.

    Examples:
        >>> float(praise.decompose(cc.ablate(praise)(np.asarray(states)))[0].std().round(3))
        0.0
    """
    subspace = subspace.admitted(allow_rejected)
    if model is None and every_layer:
        raise InputError("`every_layer` needs the `model`, got model=None.")
    if model is None and tokenizer is not None:
        raise InputError("`tokenizer` needs the `model`, got model=None.")
    if every_layer:
        provenance = split_subspace_by_layer(subspace)[0].provenance
        return _ablate_every_layer(subspace, provenance, ModelWrapper.from_model(model, tokenizer))

    pooled_map = clamp(subspace, subspace.midpoint() @ subspace.basis)
    is_mean_pooled = pooled_map.source.pooling == "mean"
    calibration_texts = get_calibration_texts(subspace) if is_mean_pooled else ()
    steps = []
    for step in pooled_map.steps:
        provenance = step.provenance.model_copy(update={"texts": calibration_texts})
        steps.append(replace(step, provenance=provenance))
    uncalibrated_map = SteeringMap(tuple(steps))
    if model is None:
        return uncalibrated_map
    return calibrate_on_tokens(uncalibrated_map, model, tokenizer)


def _ablate_every_layer(
    subspace: Subspace, provenance: Provenance, network: ModelWrapper
) -> SteeringMap:
    """Return a calibrated map that erases the subspace from the residual stream of every block."""
    remedy = "To erase it at every layer, fit the subspace on one layer's residual stream."
    if subspace.layers:
        raise InputError(
            f"`subspace` has a basis for each of layers {list(subspace.layers)}. {remedy}"
        )
    fitted_site = provenance.source.sites[0]
    if fitted_site != fitted_site.stream:
        raise InputError(f"`subspace` was fitted at {fitted_site}. {remedy}")

    sites = [Site(layer) for layer in range(network.depth)]
    texts = require_calibration_texts(subspace)
    moments_by_site = estimate_token_moments(provenance.source, sites, network, texts)
    steps = []
    for site, moments in zip(sites, moments_by_site, strict=True):
        dual_basis = moments.fit_dual_basis(subspace.basis, ABLATION_SHRINKAGE)
        site_provenance = provenance.model_copy(
            update={"source": provenance.source.with_layers(site.layer)}
        )
        steps.append(_build_erasure_step(subspace.basis, dual_basis, moments.mean, site_provenance))
    return SteeringMap(tuple(steps))


def _build_erasure_step(
    basis: np.ndarray, dual_basis: np.ndarray, mean: np.ndarray, provenance: Provenance
) -> Step:
    """Return the oblique projection h − U Wᵀ(h − `mean`)."""
    rank = basis.shape[1]
    return Step(basis, -np.eye(rank), mean @ dual_basis, provenance, dual_basis)


class _LabelledActivations(NamedTuple):
    """(n, d) activations with (n,) class codes that count from 0."""

    activations: np.ndarray
    class_codes: np.ndarray
    provenance: Provenance


def leace(
    activations: Subspace | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    shrinkage: bool = True,
    allow_rejected: bool = False,
) -> SteeringMap:
    """LEACE (Belrose et al., 2023): the least change that hides a class from linear classifiers.

    Give an Encoder's (n, d) `activations` with their (n,) class `labels`, or a subspace, whose
    pairs are then used. The guarantee holds for activations that are pooled as those were. The map
    moves them along the differences between the classes' means, so it may change R.

    Args:
        shrinkage: Shrink the covariance towards a multiple of the identity, as few rows need.

    Returns:
        A map after which the classes have equal means.

    Examples:
        >>> erased = cc.leace(states, good)(np.asarray(states))
        >>> np.allclose(erased[good == 0].mean(axis=0), erased[good == 1].mean(axis=0), atol=1e-3)
        True
    """
    if isinstance(activations, Subspace):
        if labels is not None:
            raise InputError("`labels` must be None if `activations` is a subspace. Remove it.")
        sample = _label_pair_activations(activations, allow_rejected)
    else:
        sample = _parse_labelled_activations(activations, labels)
    row_count = len(sample.class_codes)
    class_count = sample.class_codes.max() + 1
    _require_class_count(class_count, row_count)

    mean = sample.activations.mean(axis=0, dtype=np.float64)
    centered = sample.activations - mean
    covariance = centered.T @ centered / row_count
    if shrinkage:
        covariance = _shrink_covariance(covariance, row_count)
    one_hot_labels = np.eye(class_count)[sample.class_codes]
    left_vectors, singular_values, _ = np.linalg.svd(
        centered.T @ one_hot_labels, full_matrices=False
    )
    basis = left_vectors[:, singular_values > CROSS_COVARIANCE_RTOL * singular_values[0]]
    precision = np.linalg.pinv(covariance, COVARIANCE_RTOL, hermitian=True)
    dual_basis = compute_dual_basis(basis, precision @ basis)
    return SteeringMap((_build_erasure_step(basis, dual_basis, mean, sample.provenance),))


def _label_pair_activations(subspace: Subspace, allow_rejected: bool) -> _LabelledActivations:
    """Return the activations of the subspace's pairs, with class 0 for the negative side."""
    if not subspace.edits:
        raise InputError(
            "`activations` must be a subspace of a concept with two sides, but it holds no pairs."
        )
    if subspace.layers:
        raise InputError(
            "`activations` must be a subspace at one layer, got one for each of layers "
            f"{list(subspace.layers)}."
        )
    provenance = split_subspace_by_layer(subspace.admitted(allow_rejected))[0].provenance
    activations = np.vstack(list(subspace.edits.activations))
    class_codes = np.repeat([0, 1], len(subspace.edits))
    return _LabelledActivations(activations, class_codes, provenance)


def _parse_labelled_activations(
    activations: ArrayLike, labels: ArrayLike | None
) -> _LabelledActivations:
    source = require_editable_source(activations, "activations")
    if labels is None:
        raise InputError("`labels` must give the class of each row of `activations`, got None.")
    matrix = validate_matrix(activations, "activations")
    class_codes = encode_labels(labels, len(matrix), "labels")[0]
    return _LabelledActivations(matrix, class_codes, Provenance(source=source, verdict=None))


def _require_class_count(class_count: int, row_count: int) -> None:
    if not 2 <= class_count <= MAX_CLASSES:
        raise InputError(f"`labels` must have from 2 to {MAX_CLASSES} classes, got {class_count}.")
    if class_count - 1 >= row_count / 2:
        raise InputError(
            f"`labels` must have several rows in each class, got {class_count} classes in "
            f"{row_count} rows."
        )


def _shrink_covariance(covariance: np.ndarray, row_count: int) -> np.ndarray:
    """Return `covariance` shrunk towards a scaled identity (Bodnar, Gupta and Parolya, 2014)."""
    trace = np.trace(covariance)
    dimension = len(covariance)
    squared_distance_to_target = (covariance**2).sum() - trace**2 / dimension
    weight = 1
    if squared_distance_to_target > 0:
        weight = min(trace**2 / row_count / squared_distance_to_target, 1)
    return (1 - weight) * covariance + weight * trace / dimension * np.eye(dimension)
