import pytest
import torch
from reference_hooks import run_with_layer_hook
from steering_setup import SteeringSetup

import causalab_concepts as cc

pyvene = pytest.importorskip("pyvene", reason="the pyvene extra is not installed")
BASE_IDS = [4, 6, 11, 15]
SOURCE_IDS = [4, 7, 11, 16]
ALL_POSITIONS = [0, 1, 2, 3]


def build_intervenable_model(model, intervention):
    config = {"layer": 1, "component": "block_output", "intervention": intervention}
    return pyvene.IntervenableModel(config, model)


def test_a_subspace_interchanges_and_a_map_steers():
    setup = SteeringSetup("gpt2")
    basis = torch.tensor(setup.subspace.basis, dtype=torch.float32)
    steering_map = cc.ablate(setup.subspace)
    _, source_states = run_with_layer_hook(setup.model, SOURCE_IDS, 1)

    def interchange_coordinates(states):
        return states + (source_states - states) @ basis @ basis.T

    expected_interchanged, _ = run_with_layer_hook(
        setup.model, BASE_IDS, 1, interchange_coordinates
    )
    expected_steered, _ = run_with_layer_hook(setup.model, BASE_IDS, 1, steering_map)

    base_inputs = {"input_ids": torch.tensor([BASE_IDS])}
    source_inputs = {"input_ids": torch.tensor([SOURCE_IDS])}
    locations = {"sources->base": ([[ALL_POSITIONS]], [[ALL_POSITIONS]])}
    interchange_model = build_intervenable_model(setup.model, cc.to_pyvene(setup.subspace))
    _, output = interchange_model(base_inputs, [source_inputs], locations)
    torch.testing.assert_close(output.logits[0], expected_interchanged)

    steered_model = build_intervenable_model(setup.model, cc.to_pyvene(steering_map))
    _, output = steered_model(base_inputs, unit_locations={"base": ALL_POSITIONS})
    torch.testing.assert_close(output.logits[0], expected_steered)
