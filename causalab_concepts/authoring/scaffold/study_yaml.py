"""The text of a commented study file, from the user's tables."""

import os
from collections.abc import Sequence
from pathlib import Path

from causalab_concepts.authoring.scaffold.column_types import count_utf8_bytes
from causalab_concepts.authoring.scaffold.concept_section import build_concept_lines
from causalab_concepts.authoring.scaffold.data_section import build_data_lines
from causalab_concepts.authoring.scaffold.yaml_lines import format_setting, format_yaml_value
from causalab_concepts.data.formats.file_options import build_command_options
from causalab_concepts.data.formats.text_files import DECOMPRESSORS
from causalab_concepts.data.parsing.text_cells import read_texts
from causalab_concepts.data.tables import Table, read_table, takes_encoding
from causalab_concepts.errors import InputError
from causalab_concepts.study.sections.model import ModelConfig

MODEL_SECTION = f"""\
# Check this with `causalab-concepts check`, and read each line marked "guess".
model:
  name: {ModelConfig().name}  # a Hugging Face name, or a folder"""
SUBSPACE_SECTION = """\
subspace:
  method: auto              # or minimal_pair_pca, mean_difference
  k_features: 1             # how many axes each concept has, or auto
  layers: auto              # chosen from the pairs, never from the outcome"""
MAX_TEXT_BYTES = 1500  # about the default model's limit
MAX_LONG_TEXT_FRACTION = 0.02


def build_study_yaml(
    pairs_paths: Sequence[Path],
    data_path: Path | None,
    directory: Path,
    encoding: str | None = None,
) -> str:
    """Return the YAML of a study file in `directory`. `encoding` is for the files that take one."""
    concepts = [_derive_concept_name(path) for path in pairs_paths]
    for concept in concepts:
        if concepts.count(concept) > 1:
            raise InputError(
                f"Concepts are named after their files, and two files share a name: {concept!r}."
            )
    paths = [*pairs_paths, data_path] if data_path else list(pairs_paths)
    if encoding and not any(map(takes_encoding, paths)):
        raise InputError(f"--encoding is {encoding!r}, but these files are always Unicode.")
    tables = {}
    for path in paths:
        options = build_command_options(encoding if takes_encoding(path) else None)
        tables[path] = read_table(path, [], options)

    input_lines = ["concepts:"]
    for concept, path in zip(concepts, pairs_paths, strict=True):
        section = _build_location_lines("pairs", path, directory, encoding)
        section += build_concept_lines(tables[path])
        input_lines.append(f"  {format_yaml_value(concept)}:")
        input_lines += [f"    {line}" for line in section]
    if data_path:
        section = _build_location_lines("path", data_path, directory, encoding)
        section += build_data_lines(tables[data_path])
        input_lines.append("data:")
        input_lines += [f"  {line}" for line in section]

    model_lines = [MODEL_SECTION]
    if any(map(_has_long_texts, tables.values())):
        model_lines.append("  long_texts: pool  # guess: some texts are too long to read at once")
    return "\n".join([*model_lines, SUBSPACE_SECTION, *input_lines, "seed: 0", ""])


def _derive_concept_name(path: Path) -> str:
    """Return "praise" for praise.csv, pairs_praise.csv or praise_pairs.csv.gz."""
    stem = path.stem
    if path.suffix.lower() in DECOMPRESSORS:
        stem = Path(stem).stem
    return stem.removeprefix("pairs_").removesuffix("_pairs")


def _build_location_lines(key: str, path: Path, directory: Path, encoding: str | None) -> list[str]:
    relative_path = Path(os.path.relpath(path, directory)).as_posix()
    lines = [format_setting(key, relative_path)]
    if encoding and takes_encoding(path):
        lines.append(format_setting("encoding", encoding))
    return lines


def _has_long_texts(table: Table) -> bool:
    for column in table.frame:
        is_long = count_utf8_bytes(read_texts(table, column)) > MAX_TEXT_BYTES
        if is_long.mean() > MAX_LONG_TEXT_FRACTION:
            return True
    return False
