"""The training loop of distributed alignment search (Geiger et al., 2024)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from causalab_concepts.core.sites import Site
from causalab_concepts.interchange.alignment import BatchAlignment
from causalab_concepts.interchange.task import InterchangeTask
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.models.intervention.patches import Patch
from causalab_concepts.subspace.pair_sample import PairSample
from causalab_concepts.subspace.registry import get_method

# In log-odds. The loss keeps its slope past the point at which the answer flips.
LOSS_TEMPERATURE = 4
ADAM_BETAS = (0.8, 0.99)


class _TrainingBatch(NamedTuple):
    """A batch after its clean pass. `source_values` are each text's source's clean values."""

    batch: InterventionBatch
    alignment: BatchAlignment
    source_values: torch.Tensor


def _compute_interchange_loss(
    training_batch: _TrainingBatch, site: Site, weight: torch.Tensor, has_behaviour: bool
) -> torch.Tensor:
    """Return the loss of swapping the span of the (d, k) `weight` at `site`."""
    basis = torch.linalg.qr(weight).Q

    def compute_swap_delta(activations: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        device_basis = basis.to(activations.device)  # The block may be on another device.
        difference = training_batch.alignment.compute_difference(activations, positions)
        return difference @ device_basis @ device_basis.T

    values = training_batch.batch.run_patched([Patch(site, compute_swap_delta)])[0]
    if not has_behaviour:
        return (values - training_batch.source_values).square().mean()
    # After the swap, negative texts should give the positive answer, and the reverse.
    negative_values, positive_values = values.chunk(2)
    base_answer_margins = torch.cat([-negative_values, positive_values])
    return torch.nn.functional.softplus(base_answer_margins / LOSS_TEMPERATURE).mean()


def _build_initial_weight(
    sample: PairSample, k: int, method_name: str, device: torch.device
) -> torch.Tensor:
    """Return the orthonormalised (d, k) basis of another method, as a trainable tensor."""
    basis = np.linalg.qr(get_method(method_name)(sample, k)).Q
    return torch.tensor(basis, dtype=torch.float32, device=device, requires_grad=True)


def train_das_bases(
    samples: Sequence[PairSample],
    k: int,
    task: InterchangeTask,
    start_method: str,
    step_count: int,
    batch_size: int,
    learning_rate: float,
) -> list[np.ndarray]:
    """Return a (d, k) basis, not yet orthonormal, for each site's sample of the same pairs."""
    pairs = samples[0]
    assert pairs.source
    sites = [sample.source.get_editable_site() for sample in samples if sample.source]
    require_same_model(pairs.source, task.network.model)
    experiment = task.build_experiment(pairs.rows, task.objective)
    pair_order = pairs.rng.permutation(len(pairs))
    pairs_by_batch = np.split(pair_order, range(batch_size, len(pair_order), batch_size))

    # With several sites, the clean activations of all batches would not fit in memory.
    @lru_cache(len(pairs_by_batch) if len(sites) == 1 else 1)
    def prepare_training_batch(batch_index: int) -> _TrainingBatch:
        batch = experiment.build_batch(pairs_by_batch[batch_index])
        alignment = task.align_batch(batch)
        clean_values = batch.run_clean(sites)
        source_values = clean_values.roll(len(batch.text_indices) // 2, 0)
        return _TrainingBatch(batch, alignment, source_values)

    device = task.network.device
    weights = [_build_initial_weight(sample, k, start_method, device) for sample in samples]
    optimizer = torch.optim.Adam(weights, betas=ADAM_BETAS)
    has_behaviour = task.readout is not None
    for step in range(step_count):
        batch_index = step % len(pairs_by_batch)
        for site, weight in zip(sites, weights, strict=True):
            with torch.enable_grad():
                loss = _compute_interchange_loss(
                    prepare_training_batch(batch_index), site, weight, has_behaviour
                )
                weight.grad = torch.autograd.grad(loss, weight)[0]
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / step_count)
        optimizer.step()
    return [weight.detach().cpu().double().numpy() for weight in weights]
