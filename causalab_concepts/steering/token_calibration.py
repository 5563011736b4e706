"""Calibration of a map on the token activations of the pairs' texts.

A token's coordinate Uᵀh varies with its word and its position by more than an edit moves it. A rule
that is right for a text's mean would therefore push most tokens. A calibrated map reads the
coordinate through the dual basis W = Σ⁻¹U (UᵀΣ⁻¹U)⁻¹, where Σ is the tokens' covariance. Of all W
with WᵀU = I, this generalized least-squares solution gives the coordinates of least variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.encoding.token_states import iterate_token_states
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.steps import Step
from causalab_concepts.subspace.result import Subspace

# Enough tokens to estimate a covariance.
MAX_CALIBRATION_PAIRS = 256
MAX_TOKENS_PER_TEXT = 128
TEXTS_PER_CHUNK = 32
# The ridge added to Σ for ablation, in units of the mean variance.
ABLATION_SHRINKAGE = 0.3


def get_calibration_texts(subspace: Subspace) -> tuple[str, ...]:
    """Return the first pairs' negative texts, then their positive ones, or () if it has none."""
    edits = subspace.edits
    if not edits or edits.texts is None:
        return ()
    return tuple(edits.texts[:, :MAX_CALIBRATION_PAIRS].ravel())


def require_calibration_texts(subspace: Subspace) -> tuple[str, ...]:
    """Return `get_calibration_texts(subspace)`. Raises `InputError` if there are none."""
    texts = get_calibration_texts(subspace)
    if not texts:
        raise InputError(
            "`subspace` must hold the texts of a concept with two sides, but it has none. Fit the "
            "subspace again, on an Encoder's output."
        )
    return texts


def compute_dual_basis(basis: np.ndarray, precision_times_basis: np.ndarray) -> np.ndarray:
    """Return W = Σ⁻¹U (UᵀΣ⁻¹U)⁻¹, (d, k), from `basis` U and `precision_times_basis` Σ⁻¹U."""
    return precision_times_basis @ np.linalg.inv(basis.T @ precision_times_basis)


@dataclass
class TokenMoments:
    """The running mean and covariance of token activations at one site.

    The sums are of deviations from `origin`, a point near the mean, to avoid cancellation.
    """

    origin: np.ndarray
    token_count: int = 0
    deviation_sum: np.ndarray | float = 0
    outer_product_sum: np.ndarray | float = 0

    def add_tokens(self, activations: np.ndarray) -> None:
        """Accumulate (tokens, d) `activations`."""
        deviations = activations - self.origin
        self.token_count += len(activations)
        self.deviation_sum += deviations.sum(axis=0)
        self.outer_product_sum += deviations.T @ deviations

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.deviation_sum / self.token_count

    @cached_property
    def covariance(self) -> np.ndarray:
        """The (d, d) covariance. It is cached, so read it after the last `add_tokens`."""
        mean_correction = np.outer(self.deviation_sum, self.deviation_sum) / self.token_count
        return (self.outer_product_sum - mean_correction) / self.token_count

    def fit_dual_basis(self, basis: np.ndarray, shrinkage: float) -> np.ndarray:
        """Return W, (d, k), with a ridge of `shrinkage` times the mean variance added to Σ."""
        dimension = len(self.covariance)
        ridge = shrinkage * np.trace(self.covariance) / dimension
        if ridge == 0:
            ridge = 1
        regularized_covariance = self.covariance + ridge * np.eye(dimension)
        return compute_dual_basis(basis, np.linalg.solve(regularized_covariance, basis))


def estimate_token_moments(
    source: ModelIdentity, sites: Sequence[Site], network: ModelWrapper, texts: Sequence[str]
) -> list[TokenMoments]:
    """Return the moments at each of `sites`, over the tokens of `texts` as `source` reads them."""
    max_length = min(MAX_TOKENS_PER_TEXT, network.max_sequence_length)
    encoder = Encoder.like(source, network, pooling="mean", max_length=max_length, progress=False)
    indexed_activations = iterate_token_states(network, encoder.tokenize(texts), sites)
    moments_by_site: list[TokenMoments] = []
    for chunk in batched(indexed_activations, TEXTS_PER_CHUNK, strict=False):
        for site_index in range(len(sites)):
            activations = np.vstack([text_states[site_index] for _, text_states in chunk])
            if site_index == len(moments_by_site):
                moments_by_site.append(TokenMoments(origin=activations.mean(axis=0)))
            moments_by_site[site_index].add_tokens(activations)
    return moments_by_site


def calibrate_on_tokens(
    steering_map: SteeringMap, model: Any, tokenizer: Any = None
) -> SteeringMap:
    """Return `steering_map` with each step that needs it calibrated. Only those load `model`."""
    steps = list(steering_map.steps)
    if steering_map.waiting:
        network = ModelWrapper.from_model(model, tokenizer)
        for index, step in enumerate(steps):
            if step.provenance.texts:
                steps[index] = _calibrate_step(step, network)
    return SteeringMap(tuple(steps))


def _calibrate_step(step: Step, network: ModelWrapper) -> Step:
    """Return an ablation `step` that reads through W, and leaves the tokens' mean unchanged."""
    assert step.basis is not None
    assert step.slope is not None
    provenance = step.provenance
    (moments,) = estimate_token_moments(provenance.source, [step.site], network, provenance.texts)
    dual_basis = moments.fit_dual_basis(step.basis, ABLATION_SHRINKAGE)
    return replace(
        step,
        offset=-step.slope @ (moments.mean @ dual_basis),
        provenance=provenance.model_copy(update={"texts": ()}),
        dual_basis=dual_basis,
    )
