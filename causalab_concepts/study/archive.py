"""A replication archive: the resolved study with its pairs, checksums, versions and findings."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import yaml

from causalab_concepts.core.config_traversal import walk_key_paths
from causalab_concepts.core.file_io import compute_file_digest, replace_atomically
from causalab_concepts.data.pairs import read_pairs
from causalab_concepts.data.pairs_spec import PairsSpec
from causalab_concepts.data.parsing import text_cells
from causalab_concepts.models.snapshots import resolve_commit
from causalab_concepts.pipeline.results import Results
from causalab_concepts.pipeline.settings import HubModel
from causalab_concepts.study.archived_pairs import (
    build_pair_table,
    discloses_observations,
    serialize_pair_embeddings,
)
from causalab_concepts.study.config import StudyConfig
from causalab_concepts.study.findings import collect_findings
from causalab_concepts.study.inputs import Inputs

FORMAT = "causalab-concepts/archive"
FORMAT_VERSION = 2
MANIFEST = "manifest.json"
STUDY = "study.yaml"
OBSERVED_SECTIONS = ("data", "steering")
Key = tuple[Any, ...]
README = """\
This archive repeats a study that was made with causalab-concepts {version}, on Python {python}.

1. In a new environment, run: pip install -r requirements.txt
2. Install causalab-concepts {version} from a checkout of its repository, with: pip install .
3. Run: causalab-concepts replicate ARCHIVE.zip --out rerun{option}

The last command reruns study.yaml, and compares what it finds with manifest.json.
{missing}"""


def _list_requirements() -> Iterator[str]:
    """Yield a pinned requirement for each dependency that has metadata in this environment."""
    requirements = []
    with suppress(PackageNotFoundError):
        requirements = requires("causalab-concepts") or []
    for requirement in requirements:
        if "extra ==" in requirement:
            continue
        name = re.split(r"[^\w.-]", requirement)[0]
        with suppress(PackageNotFoundError):
            yield f"{name}=={version(name).partition('+')[0]}\n"


def set_nested_value(node: Any, key: Key, value: Any) -> None:
    for parent_key in key[:-1]:
        node = node[parent_key]
    node[key[-1]] = value


def _serialize_frame(frame: pd.DataFrame) -> bytes:
    mixed_columns = frame.loc[:, frame.dtypes.eq(object)].map(text_cells.format_cell)
    return frame.assign(**mixed_columns).rename(columns=str).to_parquet(index=False)


@dataclass
class Archive:
    """It is built before a run, so that its checksums are of the files as the run read them.

    Attributes:
        study: The content of the archive's study file.
        members: The content of each file under `files/`, by its name.
        external_files: What the archive leaves out, and its reader must supply.
        checksums: The SHA-256 of each file that is archived or left out whole, by its dotted key.
    """

    study: dict[str, Any]
    members: dict[str, Path | bytes] = field(default_factory=dict)
    external_files: list[dict[str, Any]] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)

    def add_member(self, name: str, content: Path | bytes) -> str:
        """Put `content` in the archive, and return its path there."""
        member_name = f"files/{len(self.members) + 1}/{name}"
        self.members[member_name] = content
        return member_name

    def add_source(self, key: Key, source: Path | pd.DataFrame, include: bool) -> None:
        """Put a whole file or table in the archive if `include`, else list it as external."""
        name = "table.parquet"
        checksum = None
        if isinstance(source, Path):
            name = source.name
            if source.is_file():
                checksum = compute_file_digest(source)
                self.checksums[".".join(map(str, key))] = checksum
        if include:
            content = source if isinstance(source, Path) else _serialize_frame(source)
            name = self.add_member(name, content)
        else:
            self.external_files.append({"key": key, "name": name, "sha256": checksum})
        set_nested_value(self.study, key, name)

    def pin_model(self, key: Key, model: Mapping[str, Any]) -> None:
        """Record a hub model's commit, or list a model's directory as external."""
        directory = Path(model["name"])
        if directory.is_dir():
            self.add_source((*key, "name"), directory.resolve(), include=False)
        else:
            commit = resolve_commit(model["name"], model["revision"])
            set_nested_value(self.study, (*key, "revision"), commit)

    def write(self, results: Results, path: Path) -> None:
        versions = results.run.versions
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "versions": versions,
            "checksums": self.checksums,
            "outside": self.external_files,
            "findings": collect_findings(results).values,
        }
        contents: dict[str, str | bytes | Path] = {
            MANIFEST: json.dumps(manifest, indent=2, ensure_ascii=False),
            STUDY: yaml.safe_dump(self.study, sort_keys=False, allow_unicode=True),
            "requirements.txt": "".join(_list_requirements()),
            "README.txt": self._format_readme(versions),
            **self.members,
        }
        with (
            replace_atomically(path) as temporary_path,
            ZipFile(temporary_path, "w", ZIP_DEFLATED, strict_timestamps=False) as zip_file,
        ):
            for name, content in contents.items():
                if isinstance(content, Path):
                    zip_file.write(content, name)
                else:
                    zip_file.writestr(name, content)

    def _format_readme(self, versions: Mapping[str, str]) -> str:
        option = ""
        missing = ""
        if self.external_files:
            names = dict.fromkeys(entry["name"] for entry in self.external_files)
            option = " --files FOLDER"
            missing = "These are not in the archive. Put them in FOLDER:\n"
            missing += "".join(f"  {name}\n" for name in names)
        return README.format(
            version=versions["causalab-concepts"],
            python=versions["python"],
            option=option,
            missing=missing,
        )


def _add_pair_sources(archive: Archive, key: Key, spec: PairsSpec) -> None:
    """List all the files of a concept as external."""
    for item_key, value in walk_key_paths(spec, key):
        if isinstance(value, Path | pd.DataFrame):
            archive.add_source(item_key, value, include=False)
    if spec.pairs is None and not spec.values:
        for side in ("negative", "positive"):
            archive.add_source((*key, side), Path(getattr(spec, side)), include=False)


def _add_pairs(
    archive: Archive, key: Key, spec: PairsSpec, config: StudyConfig, inputs: Inputs
) -> None:
    """Add a concept's usable pairs, unless their table would disclose observations."""
    assert config.paper
    extra_columns: tuple[str, ...] = ()
    if config.interchange and key == ("concepts", config.interchange.concept):
        extra_columns = config.interchange.required_columns
    pairs = read_pairs(spec) if key == ("interchange", "isolate") else inputs.pairs[key[-1]]
    settings: dict[str, Any] = {}
    if not spec.templates:
        table = build_pair_table(spec, pairs, extra_columns)
        if not config.paper.archive_data and discloses_observations(table, config, inputs):
            _add_pair_sources(archive, key, spec)
            return
        settings |= table.settings
        settings[table.location_key] = archive.add_member("pairs.jsonl", table.to_json_lines())
    if inputs.embeddings:
        content = serialize_pair_embeddings(pairs, inputs.embeddings)
        settings["embeddings"] = [archive.add_member("embeddings.parquet", content)]
    for name, value in settings.items():
        set_nested_value(archive.study, (*key, name), value)


def _add_main_model(archive: Archive, config: StudyConfig) -> None:
    if config.uses_stored_embeddings:
        del archive.study["model"]
        return
    model = archive.study["model"]
    if isinstance(model["ray"], str):  # the address of the user's cluster
        del model["ray"], model["workers"]
    if config.model.remote is True:  # NDIF finds its deployment by the revision as it was given
        model["revision"] = config.model.revision
    else:
        archive.pin_model(("model",), model)


def _is_autoencoder_path(key: Key) -> bool:
    sections = (("subspace", "options"), ("interchange", "method_options"))
    return key[:2] in sections and key[-1] == "path"


def build_archive(
    config: StudyConfig, resolved_config: dict[str, Any], inputs: Inputs, has_media: bool
) -> Archive:
    """Return the archive of a study, before its results are known.

    Args:
        config: The study, which must have a `paper` section.
        resolved_config: `config` as JSON values, with the model and pooling that were used.
        inputs: What was read from the study's files.
        has_media: Whether its tables name images or sounds. Such tables stay beside those files.
    """
    assert config.paper
    archive = Archive(deepcopy(resolved_config) | {"cache": True})
    _add_main_model(archive, config)
    for key, value in walk_key_paths(config):
        if isinstance(value, PairsSpec) and has_media:
            _add_pair_sources(archive, key, value)
        elif isinstance(value, PairsSpec):
            _add_pairs(archive, key, value, config, inputs)
        elif isinstance(value, Path | pd.DataFrame) and key[0] in OBSERVED_SECTIONS:
            archive.add_source(key, value, include=config.paper.archive_data and not has_media)
        elif isinstance(value, HubModel) and key != ("model",):
            archive.pin_model(key, dict(value))
        elif _is_autoencoder_path(key):
            archive.add_source(key, Path(value), include=False)
    return archive
