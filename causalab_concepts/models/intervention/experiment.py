"""Runs prompts clean and under patches, in batches that fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.models.batching import iterate_batch_indices, run_with_memory_fallback
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.models.intervention.patches import Patch
from causalab_concepts.models.intervention.readouts import InputRow, Readout
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenized_input import TokenizedInput


@dataclass(frozen=True)
class InterventionExperiment:
    """Prompts, and the readout to measure on them.

    Attributes:
        first_patched_positions: For each prompt, the first position that a patch may change.
        prompt_groups: (groups, size) indices of prompts that must share a batch, as the two texts
            of a pair do.
    """

    network: ModelWrapper
    readout: Readout
    prompts: Sequence[TokenizedInput]
    first_patched_positions: Sequence[int]
    prompt_groups: np.ndarray

    def __post_init__(self) -> None:
        self.network.refresh()

    def build_batch(self, group_indices: np.ndarray) -> InterventionBatch:
        """Return the batch of these rows of `prompt_groups`."""
        rows: list[InputRow] = []
        for text_index in self.prompt_groups[group_indices].ravel():
            rows.extend(self.readout.build_rows(text_index, self.prompts[text_index]))
        first_positions = [self.first_patched_positions[row.text_index] for row in rows]
        return InterventionBatch(self.network, self.readout, rows, first_positions)

    def iterate_batch_groups(self) -> Iterator[np.ndarray]:
        """Yield the group indices of each batch, longest first, under the token budget."""
        rows_per_prompt = len(self.readout.build_rows(0, self.prompts[0]))
        rows_per_group = self.prompt_groups.shape[1] * rows_per_prompt
        max_lengths = [
            max(len(self.prompts[text_index].ids) for text_index in group)
            for group in self.prompt_groups
        ]
        token_counts = [rows_per_group * length for length in max_lengths]
        return iterate_batch_indices(self.network, token_counts, scale=2, longest=max_lengths)

    def map_batches[T](self, function: Callable[[InterventionBatch], T]) -> Iterator[T]:
        """Yield `function` of each batch. A batch that runs out of memory is split in half."""

        def apply_to_groups(group_indices: np.ndarray) -> T:
            return function(self.build_batch(group_indices))

        for group_indices in self.iterate_batch_groups():
            yield from run_with_memory_fallback(apply_to_groups, group_indices)

    def run(
        self,
        build_patches: Callable[[InterventionBatch], Sequence[Patch]],
        patch_count: int,
        progress: bool = False,
    ) -> np.ndarray:
        """Return (1 + patch_count, prompts, width) values: clean, then under each patch.

        `build_patches` returns `patch_count` patches for a batch. Prompts that are in none of the
        `prompt_groups` get NaN.
        """

        def run_batch(batch: InterventionBatch) -> tuple[np.ndarray, np.ndarray]:
            batch_values = batch.run(build_patches(batch))
            return batch.text_indices, batch_values.cpu().double().numpy()

        values = np.empty(0)
        with create_progress_bar(
            "Intervening", self.prompt_groups.size, "text", progress
        ) as progress_bar:
            for text_indices, batch_values in self.map_batches(run_batch):
                if not values.size:  # The first batch shows the width.
                    shape = (1 + patch_count, len(self.prompts), batch_values.shape[2])
                    values = np.full(shape, np.nan)
                values[:, text_indices] = batch_values
                progress_bar.update(len(text_indices))
        return values

    def run_clean(self) -> np.ndarray:
        """Return the (prompts, width) values without any patch."""
        return self.run(lambda _: [], 0)[0]


def build_unpaired_experiment(
    network: ModelWrapper, readout: Readout, prompts: Sequence[TokenizedInput]
) -> InterventionExperiment:
    """Return an experiment on independent prompts, whose patches start at their pooled tokens."""
    first_patched_positions = [prompt.start for prompt in prompts]
    prompt_groups = np.arange(len(prompts))[:, None]
    return InterventionExperiment(network, readout, prompts, first_patched_positions, prompt_groups)
