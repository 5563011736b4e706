"""Split a harvest `acts` into `coordinates` Z and a `residual` R, along a `weight`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from causalab_concepts.errors import InputError
from causalab_concepts.integrations.causalab_steps.step_io import (
    StepCall,
    convert_to_host_errors,
)
from causalab_concepts.subspace.geometry import compute_coordinates


@convert_to_host_errors()
def main(inputs: Mapping[str, Any], outputs: Mapping[str, Path]) -> None:
    step = StepCall(inputs, outputs, ("acts", "weight"), ("coordinates", "residual"))
    activations = step.read_matrix("acts")
    basis = step.read_matrix("weight").astype(float)
    if activations.shape[1] != len(basis):
        raise InputError(f"`acts` has {activations.shape[1]} dimensions and `weight` {len(basis)}.")
    concept_coordinates = compute_coordinates(activations, basis)
    step.write_tensor("coordinates", concept_coordinates)
    step.write_tensor("residual", activations - concept_coordinates @ basis.T)
