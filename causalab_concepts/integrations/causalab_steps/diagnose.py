"""Give the verdict on two harvests, or on a `weight` from elsewhere. It never refuses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from causalab_concepts.integrations.causalab_steps.step_io import (
    STAGE_ONE_OUTPUTS,
    StepCall,
    convert_to_host_errors,
)
from causalab_concepts.integrations.causalab_steps.subspace_fit import (
    FIT_INPUTS,
    fit_step_subspace,
)


@convert_to_host_errors()
def main(inputs: Mapping[str, Any], outputs: Mapping[str, Path]) -> None:
    step = StepCall(inputs, outputs, (*FIT_INPUTS, "weight"), STAGE_ONE_OUTPUTS)
    step.write_results(fit_step_subspace(step))
