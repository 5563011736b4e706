"""Nuisance learners by name."""

from collections.abc import Callable, Mapping
from typing import Any

from causalab_concepts.core.signatures import get_signature
from causalab_concepts.effects.nuisance.auto import AutoLearner
from causalab_concepts.effects.nuisance.interface import Nuisance
from causalab_concepts.effects.nuisance.ridge import Ridge
from causalab_concepts.errors import InputError

LEARNERS: dict[str, Callable[..., Nuisance]] = {"auto": AutoLearner, "ridge": Ridge}


def build_nuisance(
    learner: object, options: Mapping[str, Any], seed: int, jobs: int | None
) -> Nuisance:
    """Return the learner for a name in `LEARNERS`, a `Nuisance`, or a scikit-learn estimator."""
    if isinstance(learner, str) and learner in LEARNERS:
        return _build_registered_learner(learner, options)
    if isinstance(learner, Nuisance) and not options:
        return learner
    from causalab_concepts.effects.nuisance.scikit import ScikitLearner  # slow to import

    return ScikitLearner.from_specification(learner, options, seed, jobs)


def _build_registered_learner(name: str, options: Mapping[str, Any]) -> Nuisance:
    constructor = LEARNERS[name]
    parameters = get_signature(constructor).parameters
    for option_name in options:
        if option_name not in parameters:
            parameter_list = ", ".join(parameters) or "none"
            raise InputError(
                f"Learner {name} has no option {option_name!r}. It takes {parameter_list}."
            )
    return constructor(**options)
