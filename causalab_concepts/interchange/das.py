"""Distributed alignment search (Geiger et al., 2024), as a registered subspace method.

This module imports no model library, so that a study can be checked without loading torch.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from causalab_concepts.errors import InputError
from causalab_concepts.subspace.pair_sample import PairSample

if TYPE_CHECKING:
    from causalab_concepts.interchange.task import InterchangeTask

DEFAULT_START_METHOD = "mean_difference"
DEFAULT_STEP_COUNT = 25
DEFAULT_BATCH_SIZE = 8
DEFAULT_LEARNING_RATE = 0.02
TASK_REMEDY = 'Pass the same pairs\' texts as options={"task": InterchangeTask(...)}.'


def fit_das_at_sites(
    samples: Sequence[PairSample],
    k: int,
    task: InterchangeTask | None = None,
    start: str = DEFAULT_START_METHOD,
    steps: int = DEFAULT_STEP_COUNT,
    batch_size: int = DEFAULT_BATCH_SIZE,
    learning_rate: float = DEFAULT_LEARNING_RATE,
) -> list[np.ndarray]:
    """Return a (d, k) basis for each of `samples`: the same pairs at different sites.

    The sites share each batch's clean pass. The options are those of `das`.
    """
    if task is None:
        raise InputError(f"DAS needs the option `task`. {TASK_REMEDY}")
    if samples[0].source is None:
        raise InputError(
            "DAS needs activations from an Encoder, got arrays that record no site. Use "
            "`InterchangeTask.activations`."
        )
    max_pair_index = samples[0].rows.max()
    if max_pair_index >= len(task):
        raise InputError(
            f"`task` must have at least {max_pair_index + 1} pairs, as the activations do, got "
            f"{len(task)}. {TASK_REMEDY}"
        )
    if steps < 1:
        raise InputError(f"DAS option `steps` must be at least 1, got {steps}.")
    if batch_size < 1:
        raise InputError(f"DAS option `batch_size` must be at least 1, got {batch_size}.")
    if not learning_rate > 0:
        raise InputError(f"DAS option `learning_rate` must be positive, got {learning_rate}.")

    from causalab_concepts.interchange.das_training import train_das_bases

    return train_das_bases(samples, k, task, start, steps, batch_size, learning_rate)


def das(
    pairs: PairSample,
    k: int,
    task: InterchangeTask | None = None,
    start: str = DEFAULT_START_METHOD,
    steps: int = DEFAULT_STEP_COUNT,
    batch_size: int = DEFAULT_BATCH_SIZE,
    learning_rate: float = DEFAULT_LEARNING_RATE,
) -> np.ndarray:
    """Return a (d, k) basis trained so that swapping it gives the source text's behaviour.

    Each pair is swapped in both directions.

    Args:
        task: The texts of the same pairs. If it has no behaviour, the swap is trained to give the
            source's final hidden state.
        start: The name of the method that gives the initial basis.
        steps: The number of Adam steps.
        batch_size: Pairs in each step.
        learning_rate: At the first step. It decays linearly to 0.
    """
    return fit_das_at_sites([pairs], k, task, start, steps, batch_size, learning_rate)[0]


das.fit_at_sites = fit_das_at_sites  # type: ignore[attr-defined]
# Few half-sample splits by default, because each refit is a training run.
das.splits = 3  # type: ignore[attr-defined]
