"""Maps that need no training (§5.2). A subspace for each layer gives a step at each layer."""

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.model_identity import ModelIdentity, require_same_source
from causalab_concepts.errors import InputError
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.steps import Provenance, Step, split_subspace_by_layer
from causalab_concepts.subspace.result import Subspace

# A covariance is singular if its smallest eigenvalue is at most this fraction of its largest.
MIN_EIGENVALUE_RATIO = 1e-12


def shift(subspace: Subspace, dose: float = 1, *, allow_rejected: bool = False) -> SteeringMap:
    """Add `dose` typical edits to every hidden state (equation 3).

    Args:
        subspace: With one for each layer, the layers share the dose, since shifts add up.
        dose: Of either sign. 1 is the pairs' mean difference along the concept.
        allow_rejected: Continue although its verdict is `none`.

    Returns:
        A map that leaves the orthogonal complement of the subspace unchanged.

    Examples:
        >>> moved = cc.shift(praise, 2)(np.zeros(768)) @ praise.basis
        >>> (moved / praise.typical_step()).round(3).tolist()
        [2.0]
    """
    layer_subspaces = split_subspace_by_layer(subspace.admitted(allow_rejected))
    steps = []
    for layer_subspace, provenance in layer_subspaces:
        steps.append(Step(layer_subspace.basis, None, layer_subspace.typical_step(), provenance))
    dose_per_layer = dose / len(layer_subspaces)
    return dose_per_layer * SteeringMap(tuple(steps))


def clamp(subspace: Subspace, target: ArrayLike, *, allow_rejected: bool = False) -> SteeringMap:
    """Set the coordinates of every hidden state to `target`.

    Args:
        subspace: Its basis defines the coordinates.
        target: (k,) in the units of the activations, as `decompose` returns them.

    Returns:
        A map that leaves the orthogonal complement of the subspace unchanged.

    Examples:
        >>> praise.decompose(cc.clamp(praise, [2])(np.asarray(states)))[0].round(2)[:2].tolist()
        [[2.0], [2.0]]
    """
    coordinates = _parse_finite_array(target, (subspace.k,), "target")
    layer_subspaces = split_subspace_by_layer(subspace.admitted(allow_rejected))
    layer_rank = subspace.k // len(layer_subspaces)
    steps = []
    for index, (layer_subspace, provenance) in enumerate(layer_subspaces):
        offset = coordinates[index * layer_rank : (index + 1) * layer_rank]
        steps.append(Step(layer_subspace.basis, -np.eye(layer_subspace.k), offset, provenance))
    return SteeringMap(tuple(steps))


def affine(
    subspace: Subspace,
    matrix: ArrayLike,
    intercept: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    allow_rejected: bool = False,
) -> SteeringMap:
    """The map h + U (B Uᵀ(h − μ) + c), which is equation 2 with an intercept.

    Args:
        subspace: Its basis is U.
        matrix: B, (k, k).
        intercept: c, (k,); by default 0.
        mean: μ, (d,); by default, that of the pairs' negative texts.

    Returns:
        A map that leaves the orthogonal complement of the subspace unchanged.

    Examples:
        >>> halved = cc.affine(praise, [[-0.5]])(np.asarray(states))
        >>> round(float(praise.decompose(halved)[0].std() / praise.decompose(states)[0].std()), 3)
        0.5
    """
    if subspace.layers:
        raise InputError(
            f"`subspace` must have one basis, got one for each of layers {list(subspace.layers)}. "
            "Make an affine map for each of `subspace.layers`, and add them."
        )
    rank = subspace.k
    slope = _parse_finite_array(matrix, (rank, rank), "matrix")
    center = subspace.center
    if mean is not None:
        center = _parse_finite_array(mean, center.shape, "mean")
    centered_offset = np.zeros(rank)
    if intercept is not None:
        centered_offset = _parse_finite_array(intercept, (rank,), "intercept")
    offset = centered_offset - slope @ (center @ subspace.basis)
    return _build_single_step_map(subspace.admitted(allow_rejected), slope, offset)


def gaussian_transport(
    subspace: Subspace, source: ArrayLike, target: ArrayLike, *, allow_rejected: bool = False
) -> SteeringMap:
    """The optimal transport between Gaussians fitted to the coordinates of two sets of activations.

    Args:
        subspace: Its basis defines the coordinates.
        source, target: (n, d) activations, which need not be paired.

    Returns:
        A map that gives the source's coordinates the mean and covariance of the target's.

    Examples:
        >>> moved = cc.gaussian_transport(praise, negative, positive)(np.asarray(negative))
        >>> z, target = (praise.decompose(side)[0] for side in (moved, positive))
        >>> np.allclose([z.mean(), z.std()], [target.mean(), target.std()], atol=1e-3)
        True
    """
    if subspace.layers:
        raise InputError(
            f"`subspace` must have one basis, got one for each of layers {list(subspace.layers)}. "
            "Transport at one layer, or use `lineas`, which fits layers together."
        )
    source_coordinates = subspace.check(source) @ subspace.basis
    target_coordinates = subspace.check(target) @ subspace.basis
    for name, coordinates in (("source", source_coordinates), ("target", target_coordinates)):
        if len(coordinates) <= subspace.k:
            raise InputError(
                f"`{name}` must have more than k = {subspace.k} rows, got {len(coordinates)}."
            )
    transport_matrix = _compute_monge_matrix(
        np.atleast_2d(np.cov(source_coordinates.T)), np.atleast_2d(np.cov(target_coordinates.T))
    )
    slope = transport_matrix - np.eye(subspace.k)
    offset = target_coordinates.mean(axis=0) - transport_matrix @ source_coordinates.mean(axis=0)
    return _build_single_step_map(subspace.admitted(allow_rejected), slope, offset)


def activation_addition(negative: ArrayLike, positive: ArrayLike) -> SteeringMap:
    """The baseline: add the difference of two sets' mean activations, with no diagnostics.

    Args:
        negative, positive: (n, d) from one `Encoder` at one layer. They need not be paired.

    Returns:
        A map that adds one constant.

    Examples:
        >>> moved = cc.activation_addition(negative, positive)(np.asarray(negative))
        >>> np.allclose(moved.mean(axis=0), positive.mean(axis=0), atol=1e-3)
        True
    """
    require_same_source(
        get_activation_source(negative),
        get_activation_source(positive),
        "The negative and positive activations",
    )
    provenance = Provenance(source=require_editable_source(negative, "negative"), verdict=None)
    negative_mean = validate_matrix(negative, "activations").mean(axis=0, dtype=float)
    positive_mean = validate_matrix(positive, "activations").mean(axis=0, dtype=float)
    return SteeringMap((Step(None, None, positive_mean - negative_mean, provenance),))


def require_editable_source(activations: ArrayLike, parameter_name: str) -> ModelIdentity:
    """Return the source of `activations`. Raises `InputError` unless a map can edit that site."""
    source = get_activation_source(activations)
    if source is None:
        raise InputError(
            f"`{parameter_name}` must be activations from an Encoder with `normalize` off, got an "
            "array that records no model."
        )
    if source.normalize:
        raise InputError(
            f"`{parameter_name}` must be activations from an Encoder with `normalize` off, got "
            "normalized ones."
        )
    source.get_editable_site()
    return source


def _build_single_step_map(
    subspace: Subspace, slope: np.ndarray, offset: np.ndarray
) -> SteeringMap:
    """Return the map z + `slope` z + `offset` on the coordinates z of a one-layer `subspace`."""
    provenance = split_subspace_by_layer(subspace)[0].provenance
    return SteeringMap((Step(subspace.basis, slope, offset, provenance),))


def _parse_finite_array(
    values: ArrayLike, shape: tuple[int, ...], parameter_name: str
) -> np.ndarray:
    """Return `values` as a float array of `shape`."""
    array = np.asarray(values, float)
    if array.size != np.prod(shape):
        raise InputError(f"`{parameter_name}` must have shape {shape}, got {array.shape}.")
    if not np.isfinite(array).all():
        first_invalid = array[~np.isfinite(array)][0]
        raise InputError(f"`{parameter_name}` must be finite, but contains {first_invalid}.")
    return array.reshape(shape)


def _compute_monge_matrix(
    source_covariance: np.ndarray, target_covariance: np.ndarray
) -> np.ndarray:
    """Return S^(-1/2) (S^(1/2) T S^(1/2))^(1/2) S^(-1/2), for (k, k) covariances S and T.

    It equals POT's `bures_wasserstein_mapping`, which is not used because POT takes seconds to
    import.
    """
    source_root = _compute_covariance_power(source_covariance, 0.5, "source")
    inverse_root = _compute_covariance_power(source_covariance, -0.5, "source")
    product = source_root @ target_covariance @ source_root
    return inverse_root @ _compute_covariance_power(product, 0.5, "target") @ inverse_root


def _compute_covariance_power(
    covariance: np.ndarray, exponent: float, parameter_name: str
) -> np.ndarray:
    """Return the matrix power of `covariance`. If it is singular, blame `parameter_name`."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    smallest = eigenvalues[0]
    largest = eigenvalues[-1]
    if smallest <= MIN_EIGENVALUE_RATIO * largest or largest <= 0:
        raise InputError(
            f"`{parameter_name}` must vary along every axis of the subspace, but its covariance is "
            f"singular (eigenvalues from {smallest:.3g} to {largest:.3g}). Give more texts."
        )
    return (eigenvectors * eigenvalues**exponent) @ eigenvectors.T
