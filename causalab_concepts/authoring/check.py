"""Validation of a study without loading weights, for the `check` command."""

from collections.abc import Iterator

from causalab_concepts.authoring.audit import audit_pairs
from causalab_concepts.authoring.runtime_estimate import estimate_runtime_range
from causalab_concepts.data.tables import describe_dropped_rows
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs, read_inputs

UNTIMED_SECTIONS = ("interchange", "steering", "manifold", "sensitivity")


def check_study(config: StudyConfig) -> Iterator[str]:
    """Yield the lines to print. Invalid input raises the `InputError` that a run would."""
    inputs = read_inputs(config)
    yield from _describe_inputs(inputs)

    from causalab_concepts.study import (
        model_checks,  # slow to import, so the lines above come first
    )

    model_checks.check_auxiliary_models(config)
    if inputs.embeddings:
        # Reading raises for a text that has no finite vector.
        for pairs in inputs.pairs.values():
            inputs.embeddings.read(pairs.negative + pairs.positive)
        if inputs.observations:
            inputs.embeddings.read(inputs.observations.texts)
        yield f"The study is valid. Its embeddings have {inputs.embeddings.width:,} dimensions."
        return

    architecture = model_checks.check_main_model(config, inputs)
    min_seconds, max_seconds = estimate_runtime_range(config, inputs, architecture)
    runtime = _format_duration_range(min_seconds, max_seconds)
    untimed_sections = [section for section in UNTIMED_SECTIONS if getattr(config, section)]
    if untimed_sections:
        runtime += f", plus the time for {', '.join(untimed_sections)}"
    yield f"The study is valid. With nothing cached, expect about {runtime}."


def _describe_inputs(inputs: Inputs) -> Iterator[str]:
    """Yield each table's row counts, and a summary of each of its columns."""
    for concept, pairs in inputs.pairs.items():
        line = f"Pairs of {concept}: {len(pairs):,} usable{describe_dropped_rows(pairs.dropped)}"
        suspicious_count = len(audit_pairs(pairs.negative, pairs.positive))
        if suspicious_count:
            line += f"; `pairs audit` lists {suspicious_count} doubtful ones"
        yield line
        for summary in pairs.column_summaries:
            yield f"  {summary}"
    observations = inputs.observations
    if observations:
        dropped_rows = describe_dropped_rows(observations.dropped)
        yield f"Observations: {len(observations.rows):,} usable{dropped_rows}"
        for summary in observations.column_summaries:
            yield f"  {summary}"


def _format_duration(seconds: float) -> str:
    if seconds < 2 * 60:
        return f"{seconds:.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _format_duration_range(min_seconds: float, max_seconds: float) -> str:
    minimum = _format_duration(min_seconds)
    maximum = _format_duration(max_seconds)
    return minimum if minimum == maximum else f"{minimum} to {maximum}"
