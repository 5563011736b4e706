"""The public `Encoder`, which maps texts, images or audio to pooled activations."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.pooling import LongTextPolicy, Pooling
from causalab_concepts.core.progress import create_progress_bar
from causalab_concepts.core.sites import RESIDUAL_STREAM, Component, Layer, Site
from causalab_concepts.data.spans import Span
from causalab_concepts.errors import InputError, require_choice
from causalab_concepts.models.architecture import validate_head_index, validate_layers
from causalab_concepts.models.batching import get_batch_limits, raise_unless_retryable
from causalab_concepts.models.cache.assembler import ActivationAssembler
from causalab_concepts.models.cache.encoded_chunk import EncodedChunk
from causalab_concepts.models.cache.keys import (
    InputItem,
    build_input_items,
    compute_file_key,
    compute_text_key,
    get_item_text,
)
from causalab_concepts.models.cache.shards import ActivationCache
from causalab_concepts.models.encoding.cache_identity import build_cache_identity
from causalab_concepts.models.encoding.chunking import map_with_prefetch, split_into_chunks
from causalab_concepts.models.encoding.distributed import encode_on_ray
from causalab_concepts.models.encoding.media import plan_media_passes, require_files
from causalab_concepts.models.encoding.pooling import (
    PooledBatch,
    average_windows,
    concatenate_batches,
    pool_text_batches,
    run_forward_passes,
)
from causalab_concepts.models.fingerprints import require_same_model
from causalab_concepts.models.model_wrapper import ModelWrapper
from causalab_concepts.models.remote import RemoteModelWrapper
from causalab_concepts.models.tokenization import TextTokenizer, get_text_settings, validate_texts
from causalab_concepts.models.tokenized_input import TokenizedInput

PRECISION_SAMPLE_SIZE = 32  # texts
DEFAULT_WORKER_COUNT = 2
FILE_POOLINGS = ("mean", "last", "first")

ProgressCallback = Callable[[int], object]  # receives the number of newly finished inputs


def _ignore_progress(finished_count: int) -> None:
    """The `ProgressCallback` that reports nothing."""


class Encoder:
    """Reads one vector for each text or, with a vision or Whisper model, for each file.

    Args:
        model: A hub name, a directory, or a loaded transformers, nnsight or sentence-transformers
            model. A loaded model is left as it is.
        layers: Blocks counted from 0, -1 for the embedding output, or "last" for the final hidden
            state. Several are concatenated in the order given.
        pooling: "mean", "last", "first" or "span". By default it is "mean" or, at a sentence
            model's last layer, that model's own, which then goes through any dense head.
        component: "residual_stream", "mlp" (its output) or "attention_heads" (concatenated).
        head: One of the attention heads alone.
        normalize: Scale each layer's vector to unit length.
        chat_template: Present each text as a user's message.
        chat_template_kwargs: Variables of the chat template, such as `enable_thinking`. Reasoning
            is off unless they set it, and the template's date is always 26 July 2024.
        prompt: Text to put before each text, such as "query: ", in place of the model's default.
        prompt_name: The name of one of a sentence-transformers model's prompts, to use likewise.
        max_length: The maximum number of tokens; by default, all that the model can take.
        long_texts: "cut" them at that length, or read them in windows and "pool" those by length.
        batch_tokens: The token budget of one forward pass. It is halved when memory runs out.
        cache: A directory in which activations are stored and looked up.
        ray: True to encode on a local Ray cluster, or a cluster's address, with `workers`.
        remote: True to run on NDIF, or "local" to simulate that.
        loading: `revision`, `device`, `precision` and `trust_remote_code`, for a named model.

    Examples:
        >>> cc.Encoder(lm, layers=[1, 3], pooling="last").encode(["A good meal", "A bad one"]).shape
        (2, 1536)
    """

    def __init__(
        self,
        model: Any,
        layers: Layer | Sequence[Layer] = "last",
        pooling: Pooling | None = None,
        *,
        tokenizer: Any = None,
        component: Component = RESIDUAL_STREAM,
        head: int | None = None,
        normalize: bool = False,
        chat_template: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        max_length: int | None = None,
        long_texts: LongTextPolicy = "cut",
        batch_tokens: int | None = None,
        cache: str | Path | None = None,
        ray: bool | str = False,
        workers: int = DEFAULT_WORKER_COUNT,
        remote: bool | str = False,
        check_precision: bool = True,
        progress: bool = True,
        **loading: Any,
    ) -> None:
        if remote:
            model = RemoteModelWrapper(model, remote, **loading)
            loading = {}
        self.network = ModelWrapper.from_model(model, tokenizer, **loading)
        self.reads_text = self.network.modality == "text"
        self.layers = validate_layers(layers, self.network.depth)
        has_text_settings = chat_template_kwargs or prompt is not None or prompt_name is not None
        if self.reads_text or chat_template or has_text_settings:
            self.tokenizer = TextTokenizer(  # it raises for a model that reads files
                self.network,
                chat_template,
                max_length,
                chat_template_kwargs=chat_template_kwargs,
                prompt=prompt,
                prompt_name=prompt_name,
            )
        self.pooling = self._resolve_pooling(pooling)
        self.component = component
        self.head = head
        self.normalize = normalize
        self.chat_template = chat_template
        self.max_length = max_length
        self.long_texts = long_texts
        self.cache = Path(cache) if cache else None
        self.ray = ray
        self.workers = workers
        self.progress = progress
        self._validate_settings()
        self._requested_batch_tokens = batch_tokens
        self.batch_tokens = batch_tokens or get_batch_limits(self.network).token_budget
        self._needs_precision_warning = check_precision and self.reduced

    def _validate_settings(self) -> None:
        network = self.network
        poolings = get_args(Pooling) if self.reads_text else FILE_POOLINGS
        require_choice("pooling", self.pooling, poolings)
        if self.workers != DEFAULT_WORKER_COUNT and not self.ray:
            raise InputError(
                f"`workers` needs `ray`, and is {self.workers}. Remove it, or set both."
            )
        if not self.reads_text and self.max_length is not None:
            raise InputError(
                f"`max_length` is for texts, and {network.name} reads files. Remove it (got "
                f"{self.max_length})."
            )
        require_choice("long_texts", self.long_texts, get_args(LongTextPolicy))
        if self.long_texts == "pool" and self.pooling == "span":
            raise InputError("`long_texts: pool` is for whole texts, and `pooling` is 'span'.")
        if self.long_texts == "pool" and not self.reads_text:
            raise InputError(
                f"`long_texts: pool` is for whole texts, and {network.name} reads files."
            )
        if self.ray and not network.is_loaded_by_name:
            raise InputError(
                "With `ray`, the workers load the model themselves. Give its name or directory."
            )
        validate_head_index(self.sites[0].head, network.config)

    @property
    def _unsupported_output(self) -> str | None:
        """What prevents reproducing a sentence model's own embedding, if anything does."""
        prompt = self.tokenizer.prompt if self.reads_text else ""
        return self.network.sentence_config.find_unsupported_output(prompt)

    def _resolve_pooling(self, pooling: Pooling | None) -> Pooling:
        """Return `pooling` or its default. Raises if a sentence model's settings would be lost."""
        name = self.network.name
        sentence_config = self.network.sentence_config
        if sentence_config.unsupported_input:
            raise InputError(
                f"{name} uses {sentence_config.unsupported_input}, which cannot be "
                "reproduced here. Give its embeddings as a file, or load it with transformers to "
                "read it without its sentence-transformers settings."
            )
        if pooling or self.layers != ("last",):
            return pooling or "mean"
        if self._unsupported_output:
            raise InputError(
                f"{name} uses {self._unsupported_output}, which cannot be reproduced here. "
                "Choose a `pooling` or other `layers`, or give its embeddings as a file."
            )
        return sentence_config.pooling or "mean"

    @classmethod
    def like(cls, source: ModelIdentity, network: ModelWrapper, **options: Any) -> Encoder:
        """Return an encoder with the settings of `source`. `network` must be the same model."""
        require_same_model(source, network.model)
        settings = {
            "pooling": source.pooling,
            "component": source.component,
            "head": source.head,
            "normalize": source.normalize,
            "check_precision": False,
        }
        settings |= get_text_settings(source)
        settings |= options
        return cls(network, source.layers, **settings)  # type: ignore[arg-type]

    def at(self, layers: Sequence[Layer]) -> Encoder:
        """Return a copy of this encoder that reads other `layers`, and shares its model."""
        encoder = copy.copy(self)
        encoder.layers = validate_layers(layers, self.network.depth)
        return encoder

    @property
    def sites(self) -> list[Site]:
        """The site that is read in each of `layers`."""
        return [Site(layer, self.component, self.head) for layer in self.layers]

    @property
    def projected(self) -> bool:
        """Whether the pooled states then pass through a sentence model's head."""
        sentence_config = self.network.sentence_config
        reads_embedding = self.layers == ("last",) and self.pooling == sentence_config.pooling
        return reads_embedding and bool(sentence_config.head) and not self._unsupported_output

    @property
    def reduced(self) -> bool:
        """Whether the model was loaded by name, to run locally in a precision below float32."""
        network = self.network
        is_local = not isinstance(network, RemoteModelWrapper)
        return network.is_loaded_by_name and is_local and network.dtype != "float32"

    @property
    def _site_settings(self) -> dict[str, Any]:
        """Keywords of `Encoder`. They are also fields of `Identity`, and part of the cache key."""
        settings: dict[str, Any] = {
            "layers": self.layers,
            "pooling": self.pooling,
            "component": self.component,
            "normalize": self.normalize,
            "chat_template": self.chat_template,
            "max_length": self.max_length,
        }
        if self.head is not None:
            settings["head"] = self.head
        if self.long_texts == "pool":
            settings["long_texts"] = "pool"
        return settings

    @property
    def _encoding_settings(self) -> dict[str, Any]:
        """The keywords with which another `Encoder` of the same model gives these activations."""
        text_settings = self.tokenizer.text_settings if self.reads_text else {}
        return self._site_settings | text_settings

    @property
    def identity(self) -> ModelIdentity:
        """The model in its current state, with the site, pooling and tokenization."""
        network = self.network.refresh()
        fields = {
            "model": network.name,
            "revision": network.revision,
            "dtype": network.dtype,
            "weights": network.get_weights_digest(),
            "sketch": network.get_weight_fingerprint(),
            "projected": self.projected,
            **self._site_settings,
        }
        if self.reads_text:
            fields |= self.tokenizer.get_identity_fields(self.pooling)
        if self.reads_text and self.component in ("mlp", "attention"):
            fields["post_norm"] = network.has_post_norm(self.sites[0]) or None
        return ModelIdentity.model_validate(fields)

    def encode(self, texts: Iterable[Any], spans: Sequence[Span] | None = None) -> Activations:
        """Return (n, d) float32 activations. Span pooling needs `spans`, as character ranges.

        It warns if inputs are truncated and, once, of the error of a reduced precision.
        """
        text_list = texts if isinstance(texts, str) else list(texts)  # `read` rejects a string
        activations, is_truncated = self.read(text_list, spans)
        if is_truncated.any():
            self._warn_of_truncation(is_truncated)
        if self._needs_precision_warning and len(activations) > 1:
            self._needs_precision_warning = False
            sample_texts = text_list[:PRECISION_SAMPLE_SIZE]
            sample_spans = None if spans is None else spans[:PRECISION_SAMPLE_SIZE]
            warnings.warn(self.precision_note(sample_texts, sample_spans), stacklevel=2)
        return activations

    def _warn_of_truncation(self, is_truncated: np.ndarray) -> None:
        counts = f"{is_truncated.sum()} of {len(is_truncated)}"
        if self.reads_text:
            limit = self.tokenizer.token_limit
            message = f"{counts} texts were cut to {limit} tokens (see `long_texts`)."
        else:
            message = f"{counts} sounds were cut."
        warnings.warn(message, stacklevel=3)

    def precision_note(self, texts: Sequence[Any], spans: Sequence[Span] | None = None) -> str:
        """Return a sentence with the relative error, against float32, of paired differences.

        Each text in the first half of `texts` is paired with one in the second half.
        """
        network = self.network
        reference_encoder = Encoder(
            network.name,
            **self._encoding_settings,
            device="cpu",
            progress=False,
            **network.hub_options,
        )
        actual = np.asarray(self.read(texts, spans)[0])
        expected = np.asarray(reference_encoder.read(texts, spans)[0])
        pair_count = len(texts) // 2

        def compute_difference_norm(values: np.ndarray) -> np.floating:
            return np.linalg.norm(values[pair_count : 2 * pair_count] - values[:pair_count])

        error = compute_difference_norm(actual - expected) / (
            compute_difference_norm(expected) or 1
        )
        return f"In {network.dtype}, the differences of {pair_count} pairs are off by {error:.1%}."

    def read(
        self, texts: Iterable[Any], spans: Sequence[Span] | None = None
    ) -> tuple[Activations, np.ndarray]:
        """Return the (n, d) activations, and (n,) whether each input was truncated.

        Each distinct input runs once, and only if the cache does not hold it.
        """
        text_list = self._validate_inputs(texts, spans)
        identity = self.identity
        assembler, distinct_items = ActivationAssembler.from_items(
            build_input_items(text_list, spans), self.cache
        )
        self._fill_assembler(assembler, distinct_items, self.store(text_list))
        values = assembler.finalize_matrix()
        if self.reads_text:
            lexicon = self.tokenizer.build_lexicon(text_list)
            token_counts = assembler.token_counts
            activations = Activations.from_array(values, identity, token_counts, text_list, lexicon)
        else:
            activations = Activations.from_array(values, identity, None)
        return activations, assembler.is_truncated

    def _validate_inputs(self, texts: Iterable[Any], spans: Sequence[Span] | None) -> list[str]:
        """Return the texts, or the file paths, as a list of strings."""
        if not self.reads_text and not isinstance(texts, str):
            texts = [str(path) for path in texts]
            require_files(texts)
        text_list = validate_texts(texts)
        if not text_list:
            raise InputError("There are no texts to encode.")
        if self.pooling == "span" and spans is None:
            raise InputError('pooling="span" needs `spans`: a range of characters for each text.')
        if self.pooling != "span" and spans is not None:
            raise InputError(f'`spans` needs pooling="span", but `pooling` is {self.pooling!r}.')
        if spans is not None and len(spans) != len(text_list):
            raise InputError(
                f"There are {len(text_list)} texts and {len(spans)} spans. Give one for each text."
            )
        return text_list

    def store(self, texts: Sequence[str] = ()) -> ActivationCache | None:
        """Return the part of the cache for the activations of `texts`, or None if none is used."""
        if self.cache is None or self.network.has_external_hooks:
            return None
        text_tokenizer = self.tokenizer if self.reads_text else None
        cache_identity = build_cache_identity(
            self.network, text_tokenizer, self._site_settings, self.projected, texts
        )
        return ActivationCache.from_identity(self.cache, cache_identity)

    def _fill_assembler(
        self,
        assembler: ActivationAssembler,
        items: Sequence[InputItem],
        cache: ActivationCache | None,
    ) -> None:
        """Add the activations of the distinct `items`: from `cache`, or computed and cached."""

        def recompute_item(index: int) -> np.ndarray:
            return self.encode_chunk([items[index]]).values[0]

        keys = []
        if cache is not None:
            compute_key = compute_text_key if self.reads_text else compute_file_key
            keys = [compute_key(item) for item in items]
            for indices, chunk in cache.find_chunks(keys, recompute_item):
                assembler.add_chunk(indices, chunk)
        missing_indices = np.flatnonzero(~assembler.is_filled)
        index_chunks = split_into_chunks(self.network, items, missing_indices)
        item_chunks = []
        for chunk_indices in index_chunks:
            item_chunks.append([items[index] for index in chunk_indices])
        encode_chunks = self._encode_chunks_on_ray if self.ray else self._encode_chunks_locally
        with create_progress_bar(
            "Encoding", len(missing_indices), "input", self.progress
        ) as progress_bar:
            if not item_chunks:
                return
            for chunk_index, chunk in encode_chunks(item_chunks, progress_bar.update):
                chunk_indices = index_chunks[chunk_index]
                if cache is not None:
                    cache.write_shard([keys[index] for index in chunk_indices], chunk)
                assembler.add_chunk(np.array(chunk_indices), chunk)

    def _encode_chunks_locally(
        self, item_chunks: list[list[InputItem]], report_progress: ProgressCallback
    ) -> Iterator[tuple[int, EncodedChunk]]:
        # The first chunk is tokenised in this thread, which runs any capability check it needs.
        for index, windows in enumerate(map_with_prefetch(self._tokenize_windows, item_chunks)):
            yield index, self.encode_chunk(item_chunks[index], report_progress, windows)

    def _encode_chunks_on_ray(
        self, item_chunks: list[list[InputItem]], report_progress: ProgressCallback
    ) -> Iterator[tuple[int, EncodedChunk]]:
        network = self.network
        model_path = Path(network.name)
        worker_arguments = {
            "model": str(model_path.resolve()) if model_path.is_dir() else network.name,
            "precision": network.dtype,
            "device": network.requested_device,
            "batch_tokens": self._requested_batch_tokens,
            **network.hub_options,
            **self._encoding_settings,
        }
        weights_digest = network.get_weights_digest()
        for index, chunk in encode_on_ray(
            Encoder, worker_arguments, weights_digest, item_chunks, self.ray, self.workers
        ):
            report_progress(len(item_chunks[index]))
            yield index, chunk

    def _tokenize_windows(self, items: Sequence[InputItem]) -> list[list[TokenizedInput]]:
        """Return each text's windows: one, unless it is too long and `long_texts` is "pool"."""
        if not self.reads_text:
            return []
        texts = [get_item_text(item) for item in items]
        spans: Any = [item[1:] for item in items] if self.pooling == "span" else None
        windows = []
        for text, tokens in zip(texts, self.tokenizer(texts, self.pooling, spans), strict=True):
            if tokens.is_truncated and self.long_texts == "pool":
                windows.append(self.tokenizer.split_into_windows(text, self.pooling))
            else:
                windows.append([tokens])
        return windows

    def encode_chunk(
        self,
        items: Sequence[InputItem],
        report_progress: ProgressCallback = _ignore_progress,
        windows: list[list[TokenizedInput]] | None = None,
    ) -> EncodedChunk:
        # The unit of work of this process and of Ray's workers. `windows` are the items' tokens.
        if self.reads_text:
            chunk = self._pool_windows(windows or self._tokenize_windows(items), report_progress)
        else:
            chunk = self._pool_files([get_item_text(item) for item in items], report_progress)
        return replace(chunk, values=self._postprocess_states(chunk.values))

    def tokenize(
        self, texts: Iterable[str], spans: Sequence[Span] | None = None
    ) -> list[TokenizedInput]:
        """Return each text's token ids, with the range of them that is pooled."""
        return self.tokenizer(self._validate_inputs(texts, spans), self.pooling, spans)

    def selected_tokens(self, text: str, span: Span | None = None) -> list[str]:
        """Return the tokens of `text` whose states are pooled."""
        (tokens,) = self.tokenize([text], None if span is None else [span])
        return self.network.tokenizer.convert_ids_to_tokens(tokens.ids[tokens.start : tokens.stop])

    def encode_tokens(self, inputs: Sequence[TokenizedInput]) -> Activations:
        """Return the (n, d) activations of inputs that are tokenised already, without the cache."""
        identity = self.identity
        with create_progress_bar("Encoding", len(inputs), "input", self.progress) as progress_bar:
            chunk = self._pool_tokens(inputs, progress_bar.update)
        return Activations.from_array(
            self._postprocess_states(chunk.values), identity, chunk.token_counts
        )

    def _pool_files(self, paths: Sequence[str], report_progress: ProgressCallback) -> EncodedChunk:
        is_truncated = np.zeros(len(paths), bool)

        def run_batches(token_budget: int) -> Iterator[PooledBatch]:
            passes = plan_media_passes(
                self.network, paths, self.pooling, token_budget, is_truncated
            )
            return run_forward_passes(self.network, passes, self.sites)

        states = self._collect_with_memory_fallback(run_batches, report_progress)
        return EncodedChunk(states, np.zeros(len(paths), int), is_truncated)

    def _pool_windows(
        self, windows: list[list[TokenizedInput]], report_progress: ProgressCallback
    ) -> EncodedChunk:
        inputs = list(chain.from_iterable(windows))
        if len(inputs) == len(windows):
            return self._pool_tokens(inputs, report_progress)
        window_chunk = self._pool_tokens(inputs, _ignore_progress)
        report_progress(len(windows))
        return average_windows(window_chunk, [len(text_windows) for text_windows in windows])

    def _pool_tokens(
        self, inputs: Sequence[TokenizedInput], report_progress: ProgressCallback
    ) -> EncodedChunk:
        distinct_inputs = sorted(
            set(inputs),
            key=lambda tokens: (tokens.ids, tokens.start, tokens.stop, tokens.is_truncated),
        )
        index_by_input = {tokens: index for index, tokens in enumerate(distinct_inputs)}

        def run_batches(token_budget: int) -> Iterator[PooledBatch]:
            return pool_text_batches(self.network, distinct_inputs, self.sites, token_budget)

        states = self._collect_with_memory_fallback(run_batches, report_progress)
        return EncodedChunk(
            values=states[[index_by_input[tokens] for tokens in inputs]],
            token_counts=np.array([len(tokens.ids) for tokens in inputs]),
            is_truncated=np.array([tokens.is_truncated for tokens in inputs], bool),
        )

    def _collect_with_memory_fallback(
        self, run_batches: Callable[[int], Iterator[PooledBatch]], report_progress: ProgressCallback
    ) -> np.ndarray:
        """Return the states of all batches. When out of memory, halve the budget and restart."""
        while True:
            batches = []
            try:
                for batch in run_batches(self.batch_tokens):
                    batches.append(batch)
                    report_progress(len(batch.input_indices))
            except RuntimeError as error:
                raise_unless_retryable(error, self.batch_tokens)
            else:
                return concatenate_batches(batches)
            self.batch_tokens //= 2
            report_progress(-sum(len(batch.input_indices) for batch in batches))

    def _postprocess_states(self, states: np.ndarray) -> np.ndarray:
        """Apply a sentence model's head and then `normalize` to (n, layers × d) pooled states."""
        values = torch.from_numpy(states)
        if self.projected:
            values = self.network.sentence_config.apply_head(values)
        if self.normalize:
            values_by_layer = values.unflatten(1, (len(self.layers), -1))
            values = torch.nn.functional.normalize(values_by_layer, dim=2).flatten(1)
        return values.numpy()
