"""An interchange task: pairs of texts, and the behaviour that should follow their concept."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.grouping import encode_labels, find_connected_components
from causalab_concepts.core.pooling import POOLING_BY_POSITION, Pooling
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer
from causalab_concepts.data.spans import Span, find_edited_spans
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.interchange.alignment import (
    AlignedSegment,
    BatchAlignment,
    align_token_ids,
    get_source_index,
)
from causalab_concepts.interchange.regions import BUILTIN_POSITIONS, RegionLocations, Regions
from causalab_concepts.interchange.swaps import Swap
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.intervention.batch import InterventionBatch
from causalab_concepts.models.intervention.experiment import InterventionExperiment
from causalab_concepts.models.intervention.patches import Patch
from causalab_concepts.models.intervention.readouts import (
    Answer,
    AnswerLogOdds,
    MetricFunction,
    PooledFinalState,
    Readout,
    build_behaviour_readout,
)
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer, validate_texts
from causalab_concepts.models.tokenized_input import TokenizedInput

Position = str | int
CONTROL_ANSWERS = (" dog", " give")  # CausalGym's.


def get_position_pooling(position: Position) -> Pooling:
    """Return the pooling that reads the tokens that are swapped at `position`."""
    return POOLING_BY_POSITION.get(position, "span")


def _pool_single_token(prompt: TokenizedInput, index: int) -> TokenizedInput:
    """Return `prompt` pooled at one token. A negative `index` counts from the end."""
    token_count = len(prompt.ids)
    if not -token_count <= index < token_count:
        raise InputError(
            f"`position` must be a token of every text, got {index} for a text of only "
            f"{token_count} tokens."
        )
    start = index % token_count
    return replace(prompt, start=start, stop=start + 1)


def _check_pairs(negative: Sequence[str], positive: Sequence[str]) -> None:
    if not negative:
        raise InputError("`negative` must have at least one text, got none.")
    if len(positive) != len(negative):
        raise InputError(
            f"`positive` must have as many texts as `negative`, {len(negative)}, got "
            f"{len(positive)}."
        )
    for index, (negative_text, positive_text) in enumerate(zip(negative, positive, strict=True)):
        if negative_text == positive_text:
            raise InputError(f"Both texts of pair {index} are the same. Remove that pair.")


class InterchangeTask:
    """A concept's pairs, and a behaviour of the model that should be higher for positive texts.

    Args:
        model: A causal language model or a classifier: a name, a directory or a loaded model.
        negative_answer, positive_answer: Continuations of any length, for all pairs or for each.
            The metric is the positive answer's log-probability minus the negative's.
        label: For a classifier, the label whose log-odds are the metric.
        metric: A function from (rows, outputs) logits to (rows,) values, positive with the concept.
        position: Where to swap: the "last" token, "all" tokens, the edited "span", a region by its
            name, or a token by its index, counted from the end if it is negative.
        template: Names the texts' regions, as in "The {subject} near the {object}".
        regions: Or, for each name, the phrases or character ranges in both sides' texts.
        whole_regions: Swap all of a region's tokens, and not only its last.
        spans: Character ranges in the negative and positive texts, in place of the edited words.
        cluster: Labels of pairs that are not independent.
        chat_template, chat_template_kwargs, prompt, prompt_name: As for `Encoder`.

    Examples:
        >>> before, after = task.activations([4])
        >>> before.shape, before.source.pooling
        ((15, 768), 'last')
    """

    def __init__(
        self,
        model: Any,
        negative: Iterable[str],
        positive: Iterable[str],
        negative_answer: Answer | None = None,
        positive_answer: Answer | None = None,
        *,
        label: str | None = None,
        metric: MetricFunction | None = None,
        position: Position = "last",
        spans: tuple[Sequence[Span], Sequence[Span]] | None = None,
        template: str | None = None,
        regions: RegionLocations | None = None,
        whole_regions: bool = False,
        cluster: ArrayLike | None = None,
        tokenizer: Any = None,
        chat_template: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        max_length: int | None = None,
        progress: bool = False,
        **loading: Any,
    ) -> None:
        self.negative = validate_texts(negative)
        self.positive = validate_texts(positive)
        _check_pairs(self.negative, self.positive)
        self.regions = Regions.from_texts(self.texts, template, regions)
        if whole_regions and not self.regions.spans:
            raise InputError("`whole_regions` needs a `template` or `regions`.")
        self.whole_regions = whole_regions
        self._check_position(position)
        self.position = position
        self.network = ModelWrapper.from_model(model, tokenizer, with_head=True, **loading)
        self.readout = build_behaviour_readout(
            self.network, len(self), negative_answer, positive_answer, label, metric
        )
        self.tokenizer = TextTokenizer(
            self.network,
            chat_template,
            max_length,
            chat_template_kwargs=chat_template_kwargs,
            prompt=prompt,
            prompt_name=prompt_name,
        )
        self.progress = progress
        self.cluster = cluster
        self._spans = spans
        self._prompts_by_position: dict[Position, list[TokenizedInput]] = {}  # Shared with copies.

    def __len__(self) -> int:
        return len(self.negative)

    @property
    def texts(self) -> list[str]:
        """The negative texts, then the positive ones. A text index refers to this list."""
        return self.negative + self.positive

    @property
    def units(self) -> np.ndarray:
        """A code for each pair. Pairs with different codes share no text and no cluster."""
        text_codes = encode_labels(self.texts, 2 * len(self), "texts")[0]
        text_codes_by_pair = text_codes.reshape(2, -1).T
        if self.cluster is None:
            return find_connected_components(text_codes_by_pair)
        cluster_codes = encode_labels(self.cluster, len(self), "cluster")[0]
        return find_connected_components(text_codes_by_pair, cluster_codes)

    @property
    def objective(self) -> Readout:
        """What DAS trains on: the behaviour or, if there is none, the final hidden state."""
        return self.readout or PooledFinalState()

    def at(self, position: Position) -> InterchangeTask:
        """Return a copy of the task that swaps at `position`."""
        self._check_position(position)
        task = copy(self)
        task.position = position
        return task

    def control(self) -> InterchangeTask:
        """Return CausalGym's control task: the same texts with two unrelated answers.

        A method that succeeds here too has created a mechanism, and not found the model's.
        """
        task = copy(self)
        task.readout = AnswerLogOdds(self.network, CONTROL_ANSWERS, len(self))
        return task

    def activations(
        self,
        layers: Sequence[Layer],
        position: Position | None = None,
        component: Component = RESIDUAL_STREAM,
        head: int | None = None,
    ) -> tuple[Activations, Activations]:
        """Return both sides' (pairs, d) activations, pooled over the tokens that are swapped."""
        if position is None:
            position = self.position
        encoder = Encoder(
            self.network,
            layers,
            get_position_pooling(position),
            component=component,
            head=head,
            progress=self.progress,
            **self.tokenizer.text_settings,
        )
        activations = encoder.encode_tokens(self.get_prompts(position))
        return activations[: len(self)], activations[len(self) :]

    def run(
        self,
        swaps: Sequence[Swap],
        position: Position | None = None,
        pairs: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the (1 + swaps, 2, pairs) metric on each side: clean, then under each swap.

        Args:
            position: By default, the task's.
            pairs: The indices of the pairs to run. By default, all.
        """
        task = self if position is None else self.at(position)
        pair_indices = np.arange(len(self)) if pairs is None else pairs

        def build_swap_patches(batch: InterventionBatch) -> list[Patch]:
            alignment = task.align_batch(batch)
            return [swap.build_patch(alignment) for swap in swaps]

        experiment = task.build_experiment(pair_indices)
        values = experiment.run(build_swap_patches, len(swaps), self.progress)
        return values.reshape(len(values), 2, len(self))[:, :, pair_indices]

    def get_prompts(self, position: Position) -> list[TokenizedInput]:
        """Return the tokenized `texts`, whose pooled tokens are those at `position`."""
        if position not in self._prompts_by_position:
            self._prompts_by_position[position] = self._tokenize_texts(position)
        return self._prompts_by_position[position]

    def align_batch(self, batch: InterventionBatch) -> BatchAlignment:
        """Return the source tokens that replace each row's tokens in `batch`."""
        return BatchAlignment(batch, len(self), self._get_swapped_segments)

    def build_experiment(
        self, pair_indices: np.ndarray, readout: Readout | None = None
    ) -> InterventionExperiment:
        """Return the experiment on these pairs, which by default reads the task's behaviour."""
        readout = readout or self.readout
        if readout is None:
            raise InputError("Interchange needs answers, a classifier's `label`, or a `metric`.")
        first_patched_positions = [
            self._get_swapped_segments(text_index)[0].base.start
            for text_index in range(2 * len(self))
        ]
        prompts = self.get_prompts(self.position)
        prompt_groups = np.c_[pair_indices, pair_indices + len(self)]
        return InterventionExperiment(
            self.network, readout, prompts, first_patched_positions, prompt_groups
        )

    def _check_position(self, position: Position) -> None:
        if not isinstance(position, int):
            require_choice("position", position, [*BUILTIN_POSITIONS, *self.regions.spans])

    def _tokenize_texts(self, position: Position) -> list[TokenizedInput]:
        self._check_position(position)
        if isinstance(position, int):
            index = int(position)
            return [_pool_single_token(prompt, index) for prompt in self.get_prompts("last")]
        if position == "span":
            spans = self._get_edited_spans()
        elif position in BUILTIN_POSITIONS:
            spans = None
        else:
            spans = self.regions.get_swap_spans(position, self.whole_regions)
        return self.tokenizer(self.texts, get_position_pooling(position), spans)

    def _get_edited_spans(self) -> list[Span]:
        """Return a character range in each of `texts`: from `spans`, or else the edited words."""
        if self._spans:
            negative_spans, positive_spans = self._spans
        else:
            spans_by_pair = map(find_edited_spans, self.negative, self.positive, strict=True)
            negative_spans, positive_spans = zip(*spans_by_pair, strict=True)
        return [*negative_spans, *positive_spans]

    def _get_swapped_segments(self, text_index: int) -> list[AlignedSegment]:
        """Return the text's segments that are swapped, in order."""
        prompts = self.get_prompts(self.position)
        base = prompts[text_index]
        source = prompts[get_source_index(text_index, len(self))]
        if self.position != "all":
            return [AlignedSegment(slice(base.start, base.stop), slice(source.start, source.stop))]
        alignment = align_token_ids(base.ids, source.ids)
        if self.network.is_causal and base.ids[0] == source.ids[0]:
            # A decoder's activations are equal in both texts until their tokens differ.
            return [alignment.edited, alignment.suffix]
        return [alignment.prefix, alignment.edited, alignment.suffix]
