"""Reruns a replication archive, and compares the results with the archived ones."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import pandas as pd

from causalab_concepts.core.file_io import compute_file_digest
from causalab_concepts.data.formats.text_files import get_character_limit
from causalab_concepts.errors import InputError, Refused
from causalab_concepts.pipeline.results import Results
from causalab_concepts.study.archive import (
    FORMAT,
    FORMAT_VERSION,
    MANIFEST,
    STUDY,
    set_nested_value,
)
from causalab_concepts.study.findings import collect_findings, compare_findings
from causalab_concepts.study.run import run_study_config
from causalab_concepts.study.study_file import build_study_config, read_study_file

MAX_LISTED_FINDINGS = 20


@dataclass(frozen=True, repr=False)
class Replication:
    """A rerun of an archive.

    Attributes:
        results: The rerun's results.
        comparison: A row for each archived finding.
        versions: The archived and the current version of each library that differs.
        not_compared: The names of the rerun's results that the archive does not record.
    """

    results: Results
    comparison: pd.DataFrame
    versions: dict[str, tuple[str, str]]
    not_compared: list[str]

    @property
    def agrees(self) -> bool:
        return bool(self.comparison["agrees"].all())

    def table(self) -> pd.DataFrame:
        return self.comparison.copy()

    def __repr__(self) -> str:
        lines = []
        for name, (archived, current) in self.versions.items():
            lines.append(f"{name} was {archived}, and is {current} here.")
        differing = self.comparison[~self.comparison["agrees"]]
        differing = differing.sort_values("gap_in_se", ascending=False, kind="stable")
        for row in differing.head(MAX_LISTED_FINDINGS).itertuples():
            lines.append(f"{row.finding}: {row.archived} in the archive, and {row.rerun} now")
        if len(differing) > MAX_LISTED_FINDINGS:
            sections = _summarize_names(differing["finding"][MAX_LISTED_FINDINGS:])
            lines.append(f"Further differences: {sections}.")
        if self.not_compared:
            sections = _summarize_names(self.not_compared)
            lines.append(f"Not compared, as the archive does not record them: {sections}.")
        finding_count = len(self.comparison)
        lines.append(f"{finding_count - len(differing)} of {finding_count} findings agree.")
        gaps = self.comparison["gap_in_se"]
        if gaps.notna().any():
            lines.append(f"The largest gap is {gaps.max():.2g} standard errors.")
        return "\n".join(lines)


def _summarize_names(names: Iterable[str]) -> str:
    """Return dotted `names` as a list in which those with one two-level prefix are counted."""
    groups: dict[str, list[str]] = {}
    for name in names:
        prefix = ".".join(name.split(".")[:2])
        groups.setdefault(prefix, []).append(name)
    entries = []
    for prefix, members in groups.items():
        entries += members if len(members) <= 2 else [f"{len(members)} values in {prefix}"]
    return ", ".join(entries)


def _extract_archive(path: Path, directory: Path) -> dict[str, Any]:
    """Extract the archive at `path` into `directory`, and return its manifest."""
    try:
        with ZipFile(path) as archive:
            extracted_size = sum(member.file_size for member in archive.infolist())
            if extracted_size > get_character_limit(path):
                raise ValueError("it unpacks to far more than its own size")
            archive.extractall(directory)
        manifest = json.loads((directory / MANIFEST).read_bytes())
        format_name = manifest["format"]
        format_version = manifest["format_version"]
    except (OSError, BadZipFile, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a whole replication archive: {error}.") from error
    if format_name != FORMAT or format_version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {format_name} {format_version}, and this release reads {FORMAT} "
            f"up to version {FORMAT_VERSION}. Upgrade causalab-concepts."
        )
    return manifest


def _find_external_file(entry: Mapping[str, Any], search_paths: Sequence[Path]) -> Path:
    """Return the file or directory for an `entry` of the manifest's list of external files.

    `search_paths` are files and directories. An entry with a checksum matches any of those files,
    or one of its name in those directories, that has the checksum. Other entries match by name.
    """
    name = Path(entry["name"]).name
    expected_checksum = entry["sha256"]
    name_matches = []
    for search_path in search_paths:
        for path in (search_path / name, search_path):
            if path.name == name and path.exists():
                name_matches.append(path)
    if expected_checksum:
        for path in [*name_matches, *search_paths]:
            if path.is_file() and compute_file_digest(path) == expected_checksum:
                return path.resolve()
    elif name_matches:
        return name_matches[0].resolve()
    if name_matches:
        raise InputError(
            f"{name_matches[0]} is not the file that the study read: its checksum differs."
        )
    raise InputError(f"The archive does not hold {name}. Give it, or its directory, with --files.")


def _compare_with_manifest(results: Results, manifest: Mapping[str, Any]) -> Replication:
    findings = collect_findings(results)
    archived_findings = manifest["findings"]
    rerun_findings = json.loads(json.dumps(findings.values))  # with the types that JSON gives
    comparisons = compare_findings(archived_findings, rerun_findings)
    unrecorded = [name for name in findings.values if name not in archived_findings]
    changed_versions = {}
    for name, archived_version in manifest["versions"].items():
        current_version = results.run.versions.get(name, archived_version)
        if current_version != archived_version:
            changed_versions[name] = (archived_version, current_version)
    table = pd.DataFrame(map(asdict, comparisons))
    return Replication(results, table, changed_versions, [*findings.withheld, *unrecorded])


def replicate(
    archive: str | Path,
    out: str | Path | None = None,
    files: str | Path | Iterable[str | Path] = (),
    overrides: Iterable[str] = (),
    *,
    progress: bool = True,
    trust_remote_code: bool = False,
) -> Replication:
    """Rerun `archive` into any `out`. `files` are the files it omits, or their directories.

    Verdicts, layers, counts and steered texts must be equal, estimates within a tenth of a standard
    error, and other figures within 2%.
    `overrides` such as "model.device=cpu" suit the study to another machine.

    Returns:
        Whether the rerun `agrees`, with its `results`, a `table()` of the findings, and the names
        of any results that were `not_compared`.

    Examples:
        >>> study = {"model": lm.name_or_path, "concepts": {"praise": {"pairs": pairs[::3]}}}
        >>> _ = cc.run_study(study | {"subspace": {"layers": [0]}}, out="first")
        >>> cc.replicate("first/paper/replication.zip").agrees
        True
    """
    if isinstance(files, str | Path):
        files = [files]
    archive_path = Path(archive)
    search_paths = [*map(Path, files), archive_path.parent]
    with TemporaryDirectory() as temporary_directory:
        study_directory = Path(temporary_directory)
        manifest = _extract_archive(archive_path, study_directory)
        raw_config = read_study_file(study_directory / STUDY) | {"cache": True}
        for entry in manifest["outside"]:
            path = _find_external_file(entry, search_paths)
            set_nested_value(raw_config, tuple(entry["key"]), str(path))
        config = build_study_config(raw_config, study_directory, overrides, trust_remote_code)
        try:
            results = run_study_config(config, out, "replicate", progress=progress)
        except Refused as refusal:  # the archived run may have been refused too
            results = refusal.results
    return _compare_with_manifest(results, manifest)
