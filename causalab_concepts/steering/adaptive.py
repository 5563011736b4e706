"""A gated shift, which moves only the tokens that are below the pairs' midpoint."""

from typing import Any

import numpy as np

from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.steps import Step, split_subspace_by_layer
from causalab_concepts.steering.token_calibration import (
    estimate_token_moments,
    require_calibration_texts,
)
from causalab_concepts.subspace.result import Subspace

# The ridge on the tokens' covariance, in units of the mean variance. It is larger than ablation's,
# because a gate does better with a dual basis that is nearer the axis itself.
GATE_SHRINKAGE = 3


def adaptive(
    subspace: Subspace,
    model: Any,
    dose: float = 1,
    *,
    tokenizer: Any = None,
    allow_rejected: bool = False,
) -> SteeringMap:
    """Move each token along the concept in proportion to its shortfall from the pairs' midpoint.

    Tokens that are past the midpoint are unchanged. Over the pairs' tokens, the mean displacement
    is `dose` typical edits. A negative dose does the same from the other side. Several layers share
    the dose.

    Args:
        subspace: Fitted on an `Encoder`'s output, so that it has its pairs' texts.
        model: The model that `subspace` was fitted on.

    Returns:
        A map that leaves the orthogonal complement of the subspace unchanged.

    Examples:
        >>> before = np.asarray(states)
        >>> moves = (cc.adaptive(praise, lm)(before) - before) @ praise.basis
        >>> bool(moves[good == 0].mean() > moves[good == 1].mean() >= 0)
        True
    """
    layer_subspaces = split_subspace_by_layer(subspace.admitted(allow_rejected))
    network = ModelWrapper.from_model(model, tokenizer)
    sources = [provenance.source for _, provenance in layer_subspaces]
    sites = [source.get_editable_site() for source in sources]
    texts = require_calibration_texts(subspace)
    moments_by_site = estimate_token_moments(sources[0], sites, network, texts)

    steps = []
    for (layer_subspace, provenance), moments in zip(layer_subspaces, moments_by_site, strict=True):
        edit_vector = layer_subspace.basis @ layer_subspace.typical_step()[:, None]
        dual_basis = moments.fit_dual_basis(edit_vector, GATE_SHRINKAGE)
        variance = dual_basis.T @ moments.covariance @ dual_basis
        # E[max(mean − z, 0)] for a Gaussian coordinate z.
        mean_shortfall = np.sqrt(variance / (2 * np.pi))
        slope = -1 / mean_shortfall
        offset = -slope @ (moments.mean @ dual_basis)
        steps.append(Step(edit_vector, slope, offset, provenance, dual_basis, gate_sign=1))
    dose_per_layer = dose / len(layer_subspaces)
    return dose_per_layer * SteeringMap(tuple(steps))
