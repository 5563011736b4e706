"""Runs the stages as a sequence of partial results, so that a refusal loses no earlier result."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace

from causalab_concepts.errors import Refused
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.sensitivity import SubspaceRefitter
from causalab_concepts.pipeline.settings import StageTwoConfig
from causalab_concepts.pipeline.stage_two import StageTwo, run_stage_two
from causalab_concepts.subspace.gate import select_usable_subspaces


def iterate_stage_two_results(
    results: Results,
    refitter: SubspaceRefitter,
    config: StageTwoConfig,
    seed: int,
    manifolds: Mapping[str, Manifold],
    progress: bool = False,
) -> Generator[Results, None, Results]:
    """Yield `results` after each step of Stage 2 on the corpus of `refitter`, and return the last.

    Raises:
        Refused: If every outcome is refused, or if the gate rejects every subspace. In the latter
            case no observation is encoded.
    """
    observations = refitter.corpus.observations
    assert observations
    assert results.source
    yield replace(results, stage_two=StageTwo(observations=observations))
    select_usable_subspaces(results.subspaces, config.effect.allow_rejected)
    activations, truncated_rows = refitter.corpus.encode_observations(results.source.layers)
    stage_two = run_stage_two(
        results.subspaces, activations, observations, config, seed, refitter, manifolds, progress
    )
    stage_two = replace(stage_two, truncated_rows=truncated_rows)
    results = replace(results, stage_two=stage_two)
    yield results
    if stage_two.refusal:
        raise stage_two.refusal
    return results


def write_final_results(
    partial_results: Iterable[Results], write_results: Callable[[Results], None]
) -> Results:
    """Exhaust `partial_results`, then write and return the last of them.

    After a refusal, the latest results are written too, and are attached to the re-raised error.
    """
    results = Results()
    try:
        for latest_results in partial_results:
            results = latest_results
    except Refused as refusal:
        refusal.results = replace(results, refusal=str(refusal))
        write_results(refusal.results)
        raise
    write_results(results)
    return results
