"""LinEAS (Rodriguez et al., 2025): affine maps at several layers, trained together (§5.2)."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.core.sites import Layer, Site
from causalab_concepts.errors import InputError
from causalab_concepts.models.batching import build_pooling_weights, pad_token_ids
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.generation.scopes import get_first_editable_position
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenized_input import TokenizedInput
from causalab_concepts.steering.maps import SteeringMap
from causalab_concepts.steering.steps import (
    Coefficients,
    Provenance,
    Step,
    compute_displacement,
    split_subspace_by_layer,
)
from causalab_concepts.subspace.result import Subspace

MIN_TEXTS = 4  # Distinct texts on each side, and texts in a batch.
MIN_PARAMETER_NORM = 1e-12  # Avoids a division by zero in the proximal step.


class _TrainableStep:
    """One layer's map, which starts as the identity.

    It moves coordinates z by `slope` (z − `source_mean`) + `shift` × `coordinate_sd`. Both
    parameters are therefore dimensionless, and one learning rate suits every layer.

    Args:
        basis: (d, k), or None for a scale and a shift of each neuron.
        source_activations, target_activations: (n, d) mean-pooled activations at this layer.
    """

    def __init__(
        self,
        provenance: Provenance,
        basis: np.ndarray | None,
        source_activations: torch.Tensor,
        target_activations: torch.Tensor,
    ) -> None:
        self.provenance = provenance
        self.target_activations = target_activations
        self.basis = None if basis is None else target_activations.new_tensor(basis)
        coordinates = torch.cat([source_activations, target_activations])
        if self.basis is not None:
            coordinates = coordinates @ self.basis
        self.source_mean = coordinates[: len(source_activations)].mean(0)
        self.coordinate_sd = coordinates.std(0)
        rank = coordinates.shape[1]
        slope_shape = (rank,) if basis is None else (rank, rank)
        self.slope = coordinates.new_zeros(slope_shape, requires_grad=True)
        self.shift = coordinates.new_zeros(rank, requires_grad=True)

    @property
    def site(self) -> Site:
        return self.provenance.source.get_editable_site()

    @property
    def parameters(self) -> list[torch.Tensor]:
        return [self.slope, self.shift]

    @property
    def is_identity(self) -> bool:
        return not (self.slope.any() or self.shift.any())

    def compute_coefficients(self) -> Coefficients:
        """Return the map's coefficients, in the units of the activations."""
        if self.basis is None:
            mean_displacement = self.slope * self.source_mean
        else:
            mean_displacement = self.slope @ self.source_mean
        offset = self.shift * self.coordinate_sd - mean_displacement
        return Coefficients(self.basis, self.slope, offset)

    def compute_wasserstein_loss(self, activations: torch.Tensor) -> torch.Tensor:
        """Return the squared 1-D Wasserstein distances of (n, d) `activations` from the target.

        They are summed over the neurons and the n rows, and divided by the target's total variance.
        """
        target = self.target_activations
        row_count = len(activations)
        quantile_levels = (torch.arange(row_count, device=activations.device) + 0.5) / row_count
        # torch.quantile works in float64, which some devices lack.
        sorted_target = target.sort(dim=0).values
        fractional_ranks = quantile_levels * (len(target) - 1)
        lower_values = sorted_target[fractional_ranks.long()]
        upper_values = sorted_target[fractional_ranks.ceil().long()]
        target_quantiles = lower_values.lerp(upper_values, fractional_ranks.frac()[:, None])
        squared_distance = (activations.sort(dim=0).values - target_quantiles).square().sum()
        return squared_distance / target.var(dim=0).sum()

    def compute_gradient_norm(self) -> float:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        return float(torch.nn.utils.get_total_norm(gradients))

    @torch.no_grad()
    def apply_group_lasso_step(self, optimizer: torch.optim.Adam, penalty: float) -> None:
        """Apply the proximal operator of a group lasso, at Adam's step size for this layer."""
        settings = optimizer.param_groups[0]
        _, second_moment_decay = settings["betas"]
        second_moments = []
        for parameter in self.parameters:
            state = optimizer.state.get(parameter)
            if state:
                bias_correction = 1 - second_moment_decay ** state["step"]
                second_moments.append(state["exp_avg_sq"].flatten() / bias_correction)
        gradient_rms = torch.cat(second_moments).mean().sqrt()
        threshold = settings["lr"] * penalty / (gradient_rms + settings["eps"])
        parameter_norm = torch.cat([self.slope.flatten(), self.shift]).norm()
        parameter_norm = parameter_norm.clamp(min=MIN_PARAMETER_NORM)
        shrinkage_factor = (1 - threshold / parameter_norm).clamp(min=0)
        self.slope *= shrinkage_factor
        self.shift *= shrinkage_factor

    def to_step(self) -> Step:
        """Return the trained map, with float64 arrays."""
        offset = self.compute_coefficients().offset
        basis = None if self.basis is None else _to_float64_array(self.basis)
        return Step(
            basis, _to_float64_array(self.slope), _to_float64_array(offset), self.provenance
        )


def _to_float64_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def lineas(
    model: Any,
    source: Iterable[str],
    target: Iterable[str],
    subspace: Subspace | None = None,
    *,
    layers: Sequence[Layer] | None = None,
    steps: int = 100,
    batch_size: int = 32,
    learning_rate: float = 0.1,
    sparsity: float = 0,
    tokenizer: Any = None,
    allow_rejected: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> SteeringMap:
    """Train maps that transport the source texts' activations to the target's distribution.

    The texts need not be paired. With a `subspace` (fit one for each layer with `layers="each"`),
    each map stays inside it. With `layers` instead, the maps are the unconstrained baseline, with
    a scale and a shift for each neuron. `sparsity`, from 0 to 1, drops the weakest layers.

    Args:
        model: By name or loaded.
        source, target: Texts without the concept, and with it.
        steps, batch_size, learning_rate: Of Adam, with a cosine decay of the learning rate.

    Returns:
        A map with a step at each layer that was kept.

    Examples:
        >>> sides = pairs["negative"], pairs["positive"]
        >>> cc.lineas(lm, *sides, praise, steps=2, batch_size=8).layers
        [3]
    """
    if (subspace is None) == (layers is None):
        received = "neither" if subspace is None else "both"
        raise InputError(f"Give either `subspace` or `layers`, got {received}.")
    if not 0 <= sparsity < 1:
        raise InputError(f"`sparsity` must be at least 0 and below 1, got {sparsity}.")
    network = ModelWrapper.from_model(model, tokenizer)

    bases: list[np.ndarray | None]
    if subspace is None:
        encoder = Encoder(network, layers or (), progress=False)
        provenances = [
            Provenance(source=encoder.identity.with_layers(layer), verdict=None)
            for layer in encoder.layers
        ]
        bases = [None] * len(provenances)
    else:
        layer_subspaces = split_subspace_by_layer(subspace.admitted(allow_rejected))
        provenances = [provenance for _, provenance in layer_subspaces]
        bases = [layer_subspace.basis for layer_subspace, _ in layer_subspaces]
        assert subspace.source
        encoder = Encoder.like(subspace.source, network, pooling="mean", progress=False)

    source_inputs = encoder.tokenize(source)
    target_inputs = encoder.tokenize(target)
    _require_distinct_texts(source_inputs, "source")
    _require_distinct_texts(target_inputs, "target")
    if batch_size < MIN_TEXTS:
        raise InputError(f"`batch_size` must be at least {MIN_TEXTS}, got {batch_size}.")
    source_activations = _encode_by_layer(encoder, source_inputs, len(bases), network.device)
    target_activations = _encode_by_layer(encoder, target_inputs, len(bases), network.device)
    trainable_steps = [
        _TrainableStep(provenance, basis, source_activations[index], target_activations[index])
        for index, (provenance, basis) in enumerate(zip(provenances, bases, strict=True))
    ]
    trainable_steps.sort(key=lambda step: step.site.order)

    _train_steps(
        network,
        trainable_steps,
        source_inputs,
        iteration_count=steps,
        batch_size=min(batch_size, len(source_inputs)),
        learning_rate=learning_rate,
        sparsity=sparsity,
        seed=seed,
        progress=progress,
    )
    kept_steps = tuple(step.to_step() for step in trainable_steps if not step.is_identity)
    if not kept_steps:
        raise InputError(f"A `sparsity` of {sparsity} switches every layer off. Lower it.")
    return SteeringMap(kept_steps)


def _require_distinct_texts(inputs: Sequence[TokenizedInput], parameter_name: str) -> None:
    distinct_count = len(set(inputs))
    if distinct_count < MIN_TEXTS:
        raise InputError(
            f"`{parameter_name}` must have at least {MIN_TEXTS} different texts for LinEAS, got "
            f"{distinct_count}."
        )


def _encode_by_layer(
    encoder: Encoder, inputs: list[TokenizedInput], layer_count: int, device: torch.device
) -> tuple[torch.Tensor, ...]:
    """Return the (n, d) pooled activations of `inputs` at each of the encoder's layers."""
    activations = torch.from_numpy(np.asarray(encoder.encode_tokens(inputs)))
    return activations.to(device).chunk(layer_count, dim=1)


def _train_steps(
    network: ModelWrapper,
    trainable_steps: Sequence[_TrainableStep],
    source_inputs: Sequence[TokenizedInput],
    *,
    iteration_count: int,
    batch_size: int,
    learning_rate: float,
    sparsity: float,
    seed: int,
    progress: bool,
) -> None:
    """Update `trainable_steps` in place, by proximal Adam on random batches of the source."""
    parameters = []
    for step in trainable_steps:
        parameters.extend(step.parameters)
    optimizer = torch.optim.Adam(parameters, learning_rate)
    rng = np.random.default_rng(seed)
    with (
        create_progress_bar("Fitting LinEAS", iteration_count, "step", progress) as progress_bar,
        torch.enable_grad(),
    ):
        for iteration in range(iteration_count):
            cosine = np.cos(np.pi * iteration / iteration_count)
            optimizer.param_groups[0]["lr"] = learning_rate * (1 + cosine) / 2
            batch_indices = rng.choice(len(source_inputs), batch_size, replace=False)
            batch = [source_inputs[index] for index in batch_indices.tolist()]
            optimizer.zero_grad()
            _compute_batch_loss(network, trainable_steps, batch).backward(inputs=parameters)
            if iteration == 0:
                # A penalty equal to the largest gradient norm would hold every layer at zero.
                penalty = sparsity * max(step.compute_gradient_norm() for step in trainable_steps)
            optimizer.step()
            for step in trainable_steps:
                step.apply_group_lasso_step(optimizer, penalty)
            progress_bar.update()


def _compute_batch_loss(
    network: ModelWrapper,
    trainable_steps: Sequence[_TrainableStep],
    batch: Sequence[TokenizedInput],
) -> torch.Tensor:
    """Return the sum of the layers' Wasserstein losses, from one pass with every step applied."""
    ids, attention_mask = pad_token_ids(network, [tokens.ids for tokens in batch])
    weights = build_pooling_weights(batch, ids.shape[1]).to(ids.device)
    positions = torch.arange(ids.shape[1], device=ids.device)
    is_edited = (positions >= get_first_editable_position(network.is_causal))[:, None]
    layer_losses = []

    def apply_step_and_record_loss(step: _TrainableStep, states: torch.Tensor) -> torch.Tensor:
        # No gradient is needed before the first step.
        inputs = states.detach() if step is trainable_steps[0] else states
        inputs = inputs.to(ids.device)
        displacement = compute_displacement(inputs.float(), step.compute_coefficients())
        mapped_states = inputs.float() + displacement * is_edited
        pooled_states = torch.bmm(weights, mapped_states)[:, 0]
        layer_losses.append(step.compute_wasserstein_loss(pooled_states))
        return mapped_states.to(states)

    with network.backbone.trace(
        input_ids=ids, attention_mask=attention_mask, use_cache=False
    ) as tracer:
        for step in trainable_steps:
            network.edit_states(step.site, partial(apply_step_and_record_loss, step))
        tracer.stop()
    return torch.stack(layer_losses).sum()
