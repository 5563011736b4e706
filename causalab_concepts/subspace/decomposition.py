"""The decomposition of activations over the subspaces of several concepts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.model_identity import require_same_source
from causalab_concepts.errors import InputError
from causalab_concepts.subspace.geometry import compute_coordinates_and_residual, concatenate_bases
from causalab_concepts.subspace.result import Subspace


def validate_and_join_bases(
    activations: ArrayLike, subspaces: Mapping[str, Subspace]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated (n, d) activations, and the (d, K) joint basis of all the concepts."""
    first_subspace, *other_subspaces = subspaces.values()
    source = get_activation_source(activations)
    for subspace in other_subspaces:
        require_same_source(first_subspace.source, subspace.source, "The subspaces")
        require_same_source(subspace.source, source, "The activations and the subspace")
        if len(subspace.basis) != len(first_subspace.basis):
            raise InputError(
                f"`subspaces` must all have the same dimension d, got {len(first_subspace.basis)} "
                f"and {len(subspace.basis)}. Fit them at the same site."
            )
    matrix = first_subspace.check(activations)
    bases = {name: subspace.basis for name, subspace in subspaces.items()}
    return matrix, concatenate_bases(bases)


def decompose(
    activations: ArrayLike, subspaces: Mapping[str, Subspace]
) -> tuple[np.ndarray, np.ndarray]:
    """Compute oblique coordinates Z = H U (UᵀU)⁻¹ over all the concepts, and R = H − Z Uᵀ.

    Args:
        activations: H, (n, d).
        subspaces: By concept, all at one site, with K axes in total.

    Returns:
        The coordinates Z (n, K), in the order of the concepts, and the residual R (n, d).

    Examples:
        >>> z, residual = cc.decompose(states, {"praise": praise})
        >>> np.allclose(z @ praise.basis.T + residual, states, atol=1e-3)
        True
    """
    matrix, joint_basis = validate_and_join_bases(activations, subspaces)
    return compute_coordinates_and_residual(matrix, joint_basis)
