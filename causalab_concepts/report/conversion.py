"""Converts any single result to the `Results` of a study, which is what the report renders."""

from collections.abc import Mapping
from typing import Any

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError
from causalab_concepts.interchange.results import Interchange
from causalab_concepts.pipeline.experiment_results import Experiments
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.stage_one import StageOne
from causalab_concepts.pipeline.stage_two import OutcomeResults, StageTwo
from causalab_concepts.steering.results import DoseResponse
from causalab_concepts.subspace.result import Subspace


def convert_to_results(result: Any) -> Results:
    """Return `Results` that hold only `result`. A mapping must hold effects by outcome."""
    match result:
        case Results():
            return result
        case Subspace():
            return Results(stage_one=StageOne({"concept": result}))
        case Effect():
            return convert_to_results({"the outcome": result})
        case Mapping() if result and all(isinstance(item, Effect) for item in result.values()):
            outcomes = {name: OutcomeResults(effect) for name, effect in result.items()}
            return Results(stage_two=StageTwo(outcomes=outcomes).adjust_for_multiple_tests())
        case Analysis():
            return Results(stage_one=StageOne(analyses={"": result}))
        case Interchange():
            return Results(experiments=Experiments(interchange={"concept": result}))
        case DoseResponse():
            return Results(experiments=Experiments(steering={"concept": result}))
    raise InputError(
        f"`result` must be a result of causalab-concepts, got a {type(result).__name__}."
    )
