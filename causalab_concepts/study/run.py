"""Runs a whole study, from its file to its output directory."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from causalab_concepts.errors import InputError
from causalab_concepts.pipeline.corpus import Corpus
from causalab_concepts.pipeline.execution import write_final_results
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.run_metadata import RunMetadata
from causalab_concepts.report.output_directory import OutputDirectory
from causalab_concepts.sources.precomputed import PrecomputedSource
from causalab_concepts.study.archive import Archive, build_archive
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.inputs import Inputs, read_inputs
from causalab_concepts.study.rerun_cache import CachedSource, load_cached_corpus
from causalab_concepts.study.steps import iterate_study_results
from causalab_concepts.study.study_file import load_study

if TYPE_CHECKING:
    from causalab_concepts.models.encoding.encoder import Encoder


def run_study(
    study: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    overrides: Iterable[str] = (),
    *,
    model: Any = None,
    tokenizer: Any = None,
    progress: bool = True,
    trust_remote_code: bool = False,
) -> Results:
    """Run a study file, or a dict with the same keys, in which DataFrames may replace paths.

    `model` is a loaded model to use instead of the study's. With `out`, the results are written
    to that directory. If a gate refuses Stage 2, they are written all the same, and the `Refused`
    that is raised carries them as `results`. A file that sets `trust_remote_code` runs only if
    you pass it here too.

    Args:
        study: Its keys are those of the configuration page.
        overrides: Settings such as "seed=1", as on the command line.

    Returns:
        Results with `subspaces` by concept, the `effect`, further `analyses` and a `table()`. With
        several outcomes, `effects` has each one's.

    Examples:
        >>> data = {"path": pd.DataFrame({"text": texts, "outcome": y})}
        >>> study = {"concepts": {"praise": {"pairs": pairs}}, "data": data}
        >>> results = cc.run_study(study | {"subspace": {"layers": [3]}}, model=lm)
        >>> round(results.effect.per_edit.estimate)
        1
    """
    config = load_study(study, overrides, trust_remote_code)
    return run_study_config(config, out, "run", model, tokenizer, progress)


def run_study_config(
    config: StudyConfig,
    output_path: str | Path | None,
    command: str = "run",
    model: Any = None,
    tokenizer: Any = None,
    progress: bool = True,
) -> Results:
    """Return the results of a validated study, and write them to `output_path` if it is given.

    `command` is recorded as the owner of the output directory. See `run_study` for the rest.
    """
    if model is None and tokenizer is not None:
        raise InputError("`tokenizer` needs `model`, which is None. Pass both, or neither.")
    if model is not None and config.uses_stored_embeddings:
        raise InputError("`model` must be None for a study with files of embeddings. Remove it.")
    config = config.with_interchange_pooling()
    inputs = read_inputs(config)
    output_directory = None
    if output_path is not None:
        output_directory = _prepare_output_directory(config, Path(output_path), command)
    cache_directory = _resolve_cache_directory(config, output_path)
    corpus, notes = _build_study_corpus(config, inputs, model, tokenizer, cache_directory, progress)
    resolved_config = _serialize_resolved_config(config, corpus, has_loaded_model=model is not None)
    archive = None
    if output_directory and config.paper:
        has_media = bool(corpus.media_directories)
        archive = build_archive(config, resolved_config, inputs, has_media)
    run_metadata = RunMetadata.from_config(resolved_config, notes)
    partial_results = iterate_study_results(
        config, corpus, run_metadata, inputs.steering_texts, progress
    )
    partial_results = (_record_fast_paths(results, corpus) for results in partial_results)
    return write_final_results(partial_results, partial(_write_output, output_directory, archive))


def _record_fast_paths(results: Results, corpus: Corpus) -> Results:
    """Return `results` with the status of the fast paths that the model has been checked for."""
    source = corpus.source
    if isinstance(source, PrecomputedSource):
        return results
    if isinstance(source, CachedSource):
        fast_paths = source.list_fast_paths()
    else:
        fast_paths = cast("Encoder", source).network.list_fast_paths()
    return replace(results, run=replace(results.run, fast_paths=fast_paths))


def _prepare_output_directory(config: StudyConfig, path: Path, command: str) -> OutputDirectory:
    """Return the output directory. Raise `InputError` if the run would replace a user's file."""
    from causalab_concepts.report import result_files  # imports matplotlib

    output_directory = OutputDirectory(path, command, config.list_input_files())
    planned_files = result_files.list_planned_files(
        output_directory,
        config.concepts,
        has_effects=bool(config.data),
        has_steering=bool(config.steering),
        has_paper=bool(config.paper),
    )
    output_directory.check_writable(planned_files)
    return output_directory


def _write_output(
    output_directory: OutputDirectory | None, archive: Archive | None, results: Results
) -> None:
    if output_directory is None:
        return
    from causalab_concepts.report import result_files  # imports matplotlib

    write_archive = partial(archive.write, results) if archive else None
    result_files.write_results(results, output_directory, write_archive)


def _resolve_cache_directory(config: StudyConfig, output_path: str | Path | None) -> Path | None:
    """Return the study's `cache`. For `cache: true` it is inside the output directory, if any."""
    if config.cache is True:
        return Path(output_path) / "cache" if output_path else None
    return config.cache or None


def _build_study_corpus(
    config: StudyConfig,
    inputs: Inputs,
    model: Any,
    tokenizer: Any,
    cache_directory: Path | None,
    progress: bool,
) -> tuple[Corpus, list[str]]:
    """Return the corpus and its notes on precision, and load a model only if one is needed."""

    def load_corpus_with_models(study_config: StudyConfig) -> tuple[Corpus, list[str]]:
        from causalab_concepts.study.corpus_loading import load_corpus  # imports torch

        return load_corpus(study_config, inputs, model, tokenizer, cache_directory, progress)

    if inputs.embeddings and not (config.nuisance_models or config.sensitivity):
        return Corpus(inputs.embeddings, inputs.pairs, inputs.observations), []
    if cache_directory and model is None and config.needs_only_local_activations:
        return load_cached_corpus(config, inputs, cache_directory, load_corpus_with_models)
    return load_corpus_with_models(config)


def _serialize_resolved_config(
    config: StudyConfig, corpus: Corpus, has_loaded_model: bool
) -> dict[str, Any]:
    """Return `config` as JSON values, with the model, precision and pooling that are in use."""
    resolved_config = config.model_dump(mode="json")
    if config.uses_stored_embeddings:
        resolved_config["model"] = None
        return resolved_config
    identity = corpus.source.identity
    resolved_config["model"] |= {
        "name": identity.model if has_loaded_model else config.model.name,
        "revision": identity.revision,
        "precision": identity.dtype,
    }
    resolved_config["subspace"]["pooling"] = identity.pooling
    return resolved_config
