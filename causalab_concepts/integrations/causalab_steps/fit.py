"""Fit a subspace from two harvests, and write the (d, k) `weight` that a `pca` featurizer loads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from causalab_concepts.integrations.causalab_steps.step_io import (
    STAGE_ONE_OUTPUTS,
    StepCall,
    convert_to_host_errors,
)
from causalab_concepts.integrations.causalab_steps.subspace_fit import (
    CONCEPT_NAME,
    FIT_INPUTS,
    fit_step_subspace,
)


@convert_to_host_errors()
def main(inputs: Mapping[str, Any], outputs: Mapping[str, Path]) -> None:
    step = StepCall(
        inputs, outputs, (*FIT_INPUTS, "allow_rejected"), ("weight", *STAGE_ONE_OUTPUTS)
    )
    results = fit_step_subspace(step)
    step.write_results(results)
    # A `weight` file cannot carry its verdict onward.
    subspace = results.subspaces[CONCEPT_NAME].admitted(inputs.get("allow_rejected", False))
    step.write_tensor("weight", subspace.basis, k=str(subspace.k))
