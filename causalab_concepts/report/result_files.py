"""The files that a run writes beside results.json."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalab_concepts.core.chunking import stream_row_chunks
from causalab_concepts.core.file_io import write_bytes_atomically
from causalab_concepts.core.serialization import get_bundle_paths, serialize_tensors
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError
from causalab_concepts.pipeline.results import Results
from causalab_concepts.report.figures.gallery import TEXT_WIDTH, Gallery
from causalab_concepts.report.html import render_notebook_html, render_report_page
from causalab_concepts.report.methods import methods_paragraph
from causalab_concepts.report.output_directory import (
    SURVEY_FILES,
    OutputDirectory,
    read_previous_run,
)
from causalab_concepts.report.tables import export

REPORT_FILE = "report.html"
COORDINATES_FILE = "coordinates.csv"
DECOMPOSITION_FILE = "decomposition.safetensors"
RESIDUAL_FILE = "residual.npy"
WORD_TABLE_FILE = "tables/effects.docx"
METHODS_FILE = "paper/methods.txt"
REFERENCES_FILE = "paper/references.bib"
ARCHIVE_FILE = "paper/replication.zip"
STEERING_MAP_STEM = "steering_map"
SUBSPACE_DIRECTORY = "subspaces"
FIGURE_DIRECTORY = "paper/figures"
FIGURE_FORMATS = ("svg", "pdf")
TABLE_PATTERNS = ("tables/*.csv", "tables/*.tex")
MAX_STEM_LENGTH = 60
ArchiveWriter = Callable[[Path], None]


def _assign_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a safe file stem for each name, distinct even where letter case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"\W+", "_", name)[:MAX_STEM_LENGTH]
        while stem.casefold() in map(str.casefold, stems.values()):
            stem += "_"
        stems[name] = stem
    return stems


def _list_matching_files(directory: Path, patterns: Iterable[str]) -> list[str]:
    names = []
    for pattern in patterns:
        names += [path.relative_to(directory).as_posix() for path in directory.glob(pattern)]
    return names


def list_planned_files(
    directory: OutputDirectory,
    concepts: Iterable[str],
    *,
    has_effects: bool,
    has_steering: bool,
    has_paper: bool,
) -> list[str]:
    """Return the names of the files that a run may write or replace in `directory`."""
    names = [REPORT_FILE]
    for stem in _assign_file_stems(concepts).values():
        names += [path.as_posix() for path in get_bundle_paths(f"{SUBSPACE_DIRECTORY}/{stem}")]
    names += _list_matching_files(directory.path, TABLE_PATTERNS)
    if has_effects:
        names += [DECOMPOSITION_FILE, RESIDUAL_FILE, COORDINATES_FILE]
    if has_steering:
        names += SURVEY_FILES
    if has_paper:
        names += [WORD_TABLE_FILE, METHODS_FILE, REFERENCES_FILE, ARCHIVE_FILE]
        # A figure's name depends on the results, so the user's own figures are known by exclusion.
        previous_files = read_previous_run(directory.path).files
        patterns = [f"{FIGURE_DIRECTORY}/*.{suffix}" for suffix in FIGURE_FORMATS]
        figures = _list_matching_files(directory.path, patterns)
        names += [name for name in figures if name in previous_files or not previous_files]
    return names


def _write_tables(results: Results, directory: Path) -> None:
    """Write the effects and each analysis as CSV and LaTeX, and any steered texts as CSV."""
    tables: dict[str, Any] = {"effects": results} if results.effects else {}
    for outcome_name, outcome in results.stage_two.outcomes.items():
        prefix = f"{outcome_name}_" if len(results.stage_two.outcomes) > 1 else ""
        for name, analysis in outcome.analyses.items():
            tables[prefix + name] = analysis
    tables |= results.shared_analyses
    for name, stem in _assign_file_stems(tables).items():
        export(tables[name], directory / "tables" / f"{stem}.csv")
        export(tables[name], directory / "tables" / f"{stem}.tex")
    for response in results.steering.values():
        export(response.texts, directory / "rewrites.csv")
    if results.experiments.assignment is not None:
        export(results.experiments.assignment, directory / "assignment.csv")


def _write_residual(effect: Effect, path: Path) -> None:
    """Write R as a .npy file, a block at a time, since it can be larger than memory."""
    activations = effect.activations
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": activations.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for rows in stream_row_chunks(activations):
            residual = activations[rows] - effect.z[rows] @ effect.basis.T
            file.write(residual.astype("<f4").tobytes())


def _write_decomposition(results: Results, directory: Path) -> None:
    """Write Z, U and, unless the study declines it, R, for the outcome with the most rows."""
    effect = max(results.effects.values(), key=lambda candidate: len(candidate.rows))
    observations = results.stage_two.observations
    row_numbers = observations.rows[effect.rows] if observations else effect.rows
    coordinates = pd.DataFrame(effect.z, pd.Index(row_numbers, name="row"), effect.names)
    export(coordinates.add_prefix("z_").reset_index(), directory / COORDINATES_FILE)
    tensors = {"row": row_numbers, "Z": effect.z, "U": effect.basis}
    write_bytes_atomically(
        directory / DECOMPOSITION_FILE, serialize_tensors(tensors, {"format_version": "1"})
    )
    if results.config["effect"]["export_residual"]:
        _write_residual(effect, directory / RESIDUAL_FILE)


def _write_figures(gallery: Gallery, directory: Path) -> list[Path]:
    paths = []
    for name, stem in _assign_file_stems(gallery.files).items():
        for suffix, content in gallery.files[name].items():
            path = directory / f"{stem}.{suffix}"
            write_bytes_atomically(path, content)
            paths.append(path)
    return paths


def save_figures(result: Any, folder: str | Path, width: float = TEXT_WIDTH) -> list[Path]:
    """Write each figure of any result as PDF and SVG.

    Args:
        result: Anything that shows figures in a notebook.
        folder: Where to write them.
        width: Of the page's text, in inches. Small figures are half as wide, for one column.

    Returns:
        The files.

    Examples:
        >>> {path.suffix for path in cc.save_figures(effect, "figures")} == {".pdf", ".svg"}
        True
    """
    if not 4 <= width <= 12:
        raise InputError(f"`width` must be from 4 to 12 inches, got {width}.")
    gallery = Gallery(FIGURE_FORMATS, width)
    render_notebook_html(result, gallery)
    return _write_figures(gallery, Path(folder))


def _write_paper_files(results: Results, gallery: Gallery, directory: Path) -> None:
    _write_figures(gallery, directory / FIGURE_DIRECTORY)
    methods = methods_paragraph(results)
    write_bytes_atomically(directory / METHODS_FILE, str(methods).encode())
    write_bytes_atomically(directory / REFERENCES_FILE, methods.bibtex().encode())
    if results.effects:
        export(results, directory / WORD_TABLE_FILE)


def _write_result_files(
    results: Results, write_archive: ArchiveWriter | None, directory: Path
) -> None:
    paper_config = results.config.get("paper")
    gallery = Gallery(FIGURE_FORMATS, paper_config["width"]) if paper_config else Gallery()
    write_bytes_atomically(directory / REPORT_FILE, render_report_page(results, gallery).encode())
    for name, stem in _assign_file_stems(results.subspaces).items():
        results.subspaces[name].save(directory / SUBSPACE_DIRECTORY / stem)
    if results.experiments.steering_map:
        results.experiments.steering_map.save(directory / STEERING_MAP_STEM)
    _write_tables(results, directory)
    if results.effects:
        _write_decomposition(results, directory)
    if paper_config and results.subspaces:
        _write_paper_files(results, gallery, directory)
        if write_archive:
            write_archive(directory / ARCHIVE_FILE)


def write_results(
    results: Results, directory: OutputDirectory, write_archive: ArchiveWriter | None = None
) -> None:
    """Replace the results in `directory`. `write_archive` is for a front end that has one."""
    directory.replace_results(
        results.to_dict(), partial(_write_result_files, results, write_archive)
    )
