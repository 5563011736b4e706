"""Lets a rerun skip loading the model, and even importing its libraries.

A JSON record in the cache directory holds everything that a study obtained from its model: which
subdirectory of the cache has the activations, and some metadata. Its name is a digest of the
study's texts, its encoding settings, and the sizes and modification times of the model's files.
Like the rest of the cache it contains no text, so words are stored as indices into the study's.

The stored entries are:

- "opening": the source's `identity`, the `notes` on precision, and the digest of their `trial`.
- "model": the `revision` and the `precision` that were used.
- "identity <layers>": the source's identity at those layers.
- For each set of texts: the cache subdirectory (`part`), and the `lexicon` as word indices.
- For each subspace: the columns of its token coordinates, with each `token` as a `_TokenLocation`.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas as pd

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.file_io import write_json_atomically
from causalab_concepts.core.lexicon import Lexicon, sample_words
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Layer
from causalab_concepts.data.spans import Span
from causalab_concepts.models.cache.assembler import ActivationAssembler
from causalab_concepts.models.cache.keys import (
    build_input_items,
    compute_text_key,
    digest_bytes,
    digest_json,
)
from causalab_concepts.models.cache.shards import ActivationCache
from causalab_concepts.models.snapshots import list_file_signatures
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.steering.results import TokenCoordinates
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs
from causalab_concepts.subspace.result import Subspace
from causalab_concepts.version import VERSION

if TYPE_CHECKING:
    from causalab_concepts.models.encoding.encoder import Encoder

FORMAT_VERSION = 2
# The keys of the `subspace` section that affect the activations.
ENCODING_KEYS = {"layers", "pooling", "component", "head", "normalize"}
# Loads a study's model, and returns its corpus with the notes on precision.
type CorpusLoader = Callable[[StudyConfig], tuple[Corpus, list[str]]]


def _compute_study_digest(config: StudyConfig, inputs: Inputs) -> str:
    """Return a digest of the texts, and of the versions and settings that encode them."""
    observations_digest = None
    if inputs.observations:
        text_keys = b"".join(map(compute_text_key, inputs.observations.texts))
        observations_digest = digest_bytes(text_keys).hex()
    # These layers are validated when the model loads, so a change of them must load it.
    sensitivity_layers = config.sensitivity.layers if config.sensitivity else None
    return digest_json(
        [FORMAT_VERSION, VERSION, version("transformers")],
        config.model.model_dump(mode="json"),
        config.subspace.model_dump(mode="json", include=ENCODING_KEYS),
        sensitivity_layers,
        [(pairs.negative, pairs.positive) for pairs in inputs.pairs.values()],
        observations_digest,
    )


def _compute_trial_digest(config: StudyConfig, inputs: Inputs) -> str:
    """Return a digest of all that a trial of bfloat16 depends on, apart from the texts."""
    serialized_columns = []
    if inputs.observations:
        for value in vars(inputs.observations).values():
            if isinstance(value, pd.Series | pd.DataFrame):
                serialized_columns.append(value.to_json())
    return digest_json(config.model_dump(mode="json"), serialized_columns)


class RerunRecord:
    """The stored `entries` of one study, with a way to load its model when one is missing."""

    def __init__(
        self, config: StudyConfig, inputs: Inputs, cache_directory: Path, load_corpus: CorpusLoader
    ) -> None:
        self.cache_directory = cache_directory
        self._config = config
        self._load_corpus = load_corpus
        self._study_digest = _compute_study_digest(config, inputs)
        self.entries: dict[str, Any] = {}
        self._read_entries()

    def _find_record_path(self) -> Path | None:
        """Return the record's path, or None while the model's files are not on this machine."""
        file_signature = list_file_signatures(self._config.model.name, self._config.model.revision)
        if file_signature is None:
            return None
        record_name = digest_json(self._study_digest, file_signature)
        return self.cache_directory / "records" / f"{record_name}.json"

    def _read_entries(self) -> None:
        """Set `entries` from the record, unless it is absent or corrupt."""
        path = self._find_record_path()
        if path is None:
            return
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads(path.read_bytes())
            if record["checksum"] == digest_json(record["entries"]):
                self.entries = record["entries"]
                path.touch()  # `trim_cache` keeps the files that were used last

    @cached_property
    def corpus_with_notes(self) -> tuple[Corpus, list[str]]:
        """The corpus with its model loaded at the recorded revision, not at the latest."""
        model = self._config.model.model_copy(update=self.entries.get("model"))
        return self._load_corpus(self._config.model_copy(update={"model": model}))

    @property
    def is_model_loaded(self) -> bool:
        return "corpus_with_notes" in vars(self)

    def store_entry(self, key: str, value: Any) -> None:
        self.entries[key] = value
        record = {
            "format_version": FORMAT_VERSION,
            "checksum": digest_json(self.entries),
            "entries": self.entries,
        }
        with suppress(OSError):  # a shared cache may be read-only
            path = self._find_record_path()
            if path:
                write_json_atomically(path, record)


class _TokenLocation(NamedTuple):
    """A token as `prefix + search_text[start:stop]`. It is stored as a JSON array."""

    prefix: str
    start: int
    stop: int


def _locate_token(token: str, search_text: str) -> _TokenLocation:
    """Return the location of `token`, with its leading white space as the prefix.

    A token that is not in `search_text`, such as [CLS], is kept whole as the prefix.
    """
    word = token.lstrip()
    start = search_text.find(word)
    if start < 0:
        return _TokenLocation(token, 0, 0)
    return _TokenLocation(token.removesuffix(word), start, start + len(word))


def _encode_lexicon(lexicon: Lexicon, words: Sequence[str]) -> list[list[int]]:
    """Return the indices in `words` of each word set of `lexicon`, in field order."""
    index_lists = []
    for word_set in vars(lexicon).values():
        index_lists.append([index for index, word in enumerate(words) if word in word_set])
    return index_lists


def _decode_lexicon(index_lists: Sequence[Sequence[int]], words: Sequence[str]) -> Lexicon:
    word_sets = []
    for indices in index_lists:
        word_sets.append(frozenset(words[index] for index in indices))
    return Lexicon(*word_sets)


@dataclass(frozen=True)
class CachedSource:
    """An `ActivationSource` that loads the model only for what its `record` lacks."""

    record: RerunRecord
    identity: ModelIdentity

    def _load_encoder(self) -> Encoder:
        corpus, _ = self.record.corpus_with_notes
        return cast("Encoder", corpus.source.at(self.identity.layers))

    def list_fast_paths(self) -> dict[str, Any]:
        """Return the model's fast paths in this run or, if it was not loaded, in the cached one."""
        if self.record.is_model_loaded:
            self.record.store_entry("fast_paths", self._load_encoder().network.list_fast_paths())
        return self.record.entries.get("fast_paths", {})

    def at(self, layers: Sequence[Layer]) -> CachedSource:
        """Return the same source at other `layers`."""
        key = f"identity {list(layers)}"
        if key not in self.record.entries:
            identity = self._load_encoder().at(layers).identity
            self.record.store_entry(key, identity.model_dump(mode="json"))
        return CachedSource(self.record, ModelIdentity.model_validate(self.record.entries[key]))

    def read(
        self, texts: Sequence[str], spans: Sequence[Span] | None = None
    ) -> tuple[Activations, np.ndarray]:
        """Return the (n, d) activations of `texts`, and the (n,) mask of the truncated ones."""
        words = sorted(set(sample_words(texts)))
        key = digest_json(self.identity.layers, words)
        entry = self.record.entries.get(key)
        if entry:
            assembly = self._assemble_cached_rows(texts, spans, entry["part"])
            if assembly.is_filled.all():
                lexicon = _decode_lexicon(entry["lexicon"], words)
                activations = Activations.from_array(
                    assembly.finalize_matrix(), self.identity, assembly.token_counts, texts, lexicon
                )
                return activations, assembly.is_truncated
        encoder = self._load_encoder()
        activations, is_truncated = encoder.read(texts, spans)
        cache = encoder.store(texts)
        assert cache is not None
        assert activations.lexicon is not None
        entry = {
            "part": cache.directory.name,
            "lexicon": _encode_lexicon(activations.lexicon, words),
        }
        self.record.store_entry(key, entry)
        return activations, is_truncated

    def _assemble_cached_rows(
        self, texts: Sequence[str], spans: Sequence[Span] | None, subdirectory: str
    ) -> ActivationAssembler:
        """Return the rows of `texts` that this subdirectory of the cache still has."""
        cache_directory = self.record.cache_directory
        assembly, distinct_items = ActivationAssembler.from_items(
            build_input_items(texts, spans), cache_directory
        )
        keys = [compute_text_key(item) for item in distinct_items]
        for indices, chunk in ActivationCache(cache_directory / subdirectory).find_chunks(keys):
            assembly.add_chunk(indices, chunk)
        return assembly

    def get_token_coordinates(
        self, subspace: Subspace, texts: list[str], compute: Callable[[Encoder], TokenCoordinates]
    ) -> TokenCoordinates:
        """Return the recorded coordinates of the tokens of `texts`, or `compute` them once."""
        arrays = (subspace.basis, subspace.center, subspace.edit)
        key = digest_json(texts, [np.ravel(array).tolist() for array in arrays])
        # The tokens of an uncased model occur only in the lower-case copies.
        search_text = " ".join([*texts, *map(str.lower, texts)])
        entry = self.record.entries.get(key)
        if entry:
            tokens = [prefix + search_text[start:stop] for prefix, start, stop in entry["token"]]
            return TokenCoordinates(pd.DataFrame(entry | {"token": tokens}))
        coordinates = compute(self._load_encoder())
        locations = [_locate_token(token, search_text) for token in coordinates.rows["token"]]
        would_store_word = any(location.prefix.strip().isalnum() for location in locations)
        if not would_store_word:
            self.record.store_entry(key, coordinates.rows.to_dict("list") | {"token": locations})
        return coordinates


def _is_record_current(record: RerunRecord, config: StudyConfig, inputs: Inputs) -> bool:
    """Return whether `record` exists, and any trial of bfloat16 in it was for these inputs."""
    opening_entry = record.entries.get("opening")
    if not opening_entry:
        return False
    trial_digest = opening_entry["trial"]
    return not trial_digest or trial_digest == _compute_trial_digest(config, inputs)


def load_cached_corpus(
    config: StudyConfig, inputs: Inputs, cache_directory: Path, load_corpus: CorpusLoader
) -> tuple[Corpus, list[str]]:
    """Return the equivalent of `load_corpus(config)`, which is called only on a cache miss.

    The study must need nothing of its model but activations.
    """
    record = RerunRecord(config, inputs, cache_directory, load_corpus)
    if not _is_record_current(record, config, inputs):
        record.entries = {}
        corpus, notes = record.corpus_with_notes
        if corpus.media_directories:  # a file's content may change under the same name
            return corpus, notes
        identity = corpus.source.identity
        record.entries["model"] = {"revision": identity.revision, "precision": identity.dtype}
        opening_entry: dict[str, Any] = {
            "identity": identity.model_dump(mode="json"),
            "notes": notes,
            "trial": _compute_trial_digest(config, inputs) if notes else [],
        }
        record.store_entry("opening", opening_entry)
    opening_entry = record.entries["opening"]
    source = CachedSource(record, ModelIdentity.model_validate(opening_entry["identity"]))
    return Corpus(source, inputs.pairs, inputs.observations), list(opening_entry["notes"])
