import numpy as np
import torch
from reference_hooks import run_with_layer_hook
from steering_setup import NEGATIVE_TEXTS, POSITIVE_TEXTS, SteeringSetup

import causalab_concepts as cc


def compute_distance_to_target(setup, steering_map):
    """Return the distance of the steered negative texts' mean from the positive's, at layer 2."""
    pooled_states = []
    with cc.steer(setup.model, steering_map):
        for ids in setup.tokenizer(NEGATIVE_TEXTS)["input_ids"]:
            _, states = run_with_layer_hook(setup.model, ids, 2)
            pooled_states.append(states[1:].mean(0))
    steered_mean = torch.stack(pooled_states).mean(0).numpy()
    target_mean = setup.positive_activations[:, 64:].mean(0)
    return np.linalg.norm(steered_mean - target_mean)


def test_lineas_transports_the_source_to_the_target_and_sparsity_drops_layers():
    setup = SteeringSetup("llama", (0, 1, 2), 1)

    def train_on_unpaired_texts(**options):
        source = NEGATIVE_TEXTS[:24]
        target = POSITIVE_TEXTS[24:]
        return cc.lineas(setup.encoder.network, source, target, steps=40, **options)

    constrained_map = train_on_unpaired_texts(subspace=setup.subspace)
    unconstrained_map = train_on_unpaired_texts(layers=[0, 1, 2])
    unsteered_distance = compute_distance_to_target(setup, 0 * unconstrained_map)
    assert compute_distance_to_target(setup, constrained_map) < 0.6 * unsteered_distance
    assert compute_distance_to_target(setup, unconstrained_map) < 0.6 * unsteered_distance
    assert constrained_map.layers == [0, 1, 2]

    sparse_map = train_on_unpaired_texts(subspace=setup.subspace, sparsity=0.5)
    assert len(sparse_map.layers) < 3
    assert all(parameter.grad is None for parameter in setup.model.parameters())
