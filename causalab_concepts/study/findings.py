"""The results that a replication archive records, and how a rerun is compared with them.

An archive is shared without the observations, so a finding is a statistic, never an observed text
or outcome. A text is recorded as a fingerprint that is too short to identify it.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import nan
from typing import Any

from causalab_concepts.pipeline.results import Results

ESTIMATE_FIELDS = ("estimate", "se", "ci_low", "ci_high")
# The sections of results.json that describe the run or its inputs, and hold no result.
PROVENANCE_SECTIONS = frozenset(
    {
        "format",
        "format_version",
        "config",
        "versions",
        "created",
        "inputs",
        "columns",
        "notes",
        "fast_paths",
    }
)
# Prose that restates the numbers, the model's identity, and wall-clock times.
IGNORED_FIELDS = frozenset(
    {"reasons", "reason", "advice", "notes", "only", "unread", "source", "seconds"}
)
# The message may be reworded in another release, so only its presence is compared.
MESSAGE_FIELDS = frozenset({"refusal", "refused", "not_run", "skipped_methods"})
# With one row for each unit and period, these series of a panel are observed outcomes.
WITHHELD_TABLES = frozenset({"gaps", "placebos"})
# Sections whose figures do not depend on the outcome's unit.
UNITLESS_SECTIONS = ("concepts", "interchange", "steering", "domain_shift", "layer_separation")
# Mappings whose keys are the user's names, which may equal the name of an ignored field.
USER_KEYED_FIELDS = (*UNITLESS_SECTIONS, "effects", "outcomes", "nuisances", "p_value")
P_VALUE_PATTERN = re.compile(r"(^|[._])p([._]|$)")
FINGERPRINT_LENGTH = 3  # hexadecimal digits

# Another processor rounds differently, which can change a discrete choice of the estimator.
SE_TOLERANCE = 0.1
P_VALUE_TOLERANCE = 0.08  # the most that a shift of SE_TOLERANCE moves a two-sided p-value
RELATIVE_TOLERANCE = 0.02
NEAR_ZERO_TOLERANCE = 1e-3  # as a fraction of the outcome's SD, or of 1 if that is smaller


@dataclass(frozen=True)
class Findings:
    """JSON `values` by dotted name, and the names of the results that are `withheld`."""

    values: dict[str, Any]
    withheld: list[str]


def _compute_fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:FINGERPRINT_LENGTH]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _flatten_value(name: str, value: Any, withheld: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield the findings inside `value`, and append the names of withheld tables to `withheld`."""
    if isinstance(value, dict):
        yield from _flatten_record(name, value, withheld)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _flatten_value(f"{name}.{index}", item, withheld)
    elif isinstance(value, str):
        yield name, f"#{_compute_fingerprint(value)}"
    else:
        yield name, value


def _flatten_record(
    name: str, record: Mapping[str, Any], withheld: list[str]
) -> Iterator[tuple[str, Any]]:
    if all(field in record for field in ESTIMATE_FIELDS):
        yield name, {field: record[field] for field in ESTIMATE_FIELDS}
        record = {key: value for key, value in record.items() if key not in ESTIMATE_FIELDS}
    has_user_keys = name.endswith(USER_KEYED_FIELDS)
    for key, value in record.items():
        item_name = f"{name}.{key}"
        if has_user_keys:
            yield from _flatten_value(item_name, value, withheld)
        elif key in IGNORED_FIELDS:
            continue
        elif key in MESSAGE_FIELDS:
            yield item_name, bool(value)
        elif key in WITHHELD_TABLES and _is_table(value):
            withheld.append(item_name)
        elif key in ("verdict", "method"):
            yield item_name, value
        elif key == "groups" and isinstance(value, dict):  # the labels of groups may be texts
            yield from _flatten_value(item_name, list(value.values()), withheld)
        else:
            yield from _flatten_value(item_name, value, withheld)


def collect_findings(results: Results) -> Findings:
    """Return every result of a study in the form that an archive may hold."""
    record = results.to_dict()
    observation_counts = record["inputs"].get("observations", {})
    values = {
        "layers": record.pop("layers"),
        "refused": bool(record.pop("refusal")),
        "not_run": sorted(record.pop("not_run")),
        "observations": observation_counts.get("used"),
    }
    withheld: list[str] = []
    for section, content in record.items():
        if section not in PROVENANCE_SECTIONS:
            values.update(_flatten_value(section, content, withheld))
    for concept, response in results.steering.items():
        fingerprints = [_compute_fingerprint(text) for text in response.texts["text"]]
        values[f"steering.{concept}.texts"] = {"fingerprints": fingerprints}
    if results.experiments.assignment is not None:
        arms = results.experiments.assignment[["index", "dose"]].to_csv(index=False)
        values["assignment"] = hashlib.sha256(arms.encode()).hexdigest()[:16]
    return Findings(values, withheld)


@dataclass(frozen=True)
class Comparison:
    """One finding in the archive and in the rerun. `gap_in_se` is NaN unless it is an estimate."""

    finding: str
    archived: Any
    rerun: Any
    gap_in_se: float
    agrees: bool


def _get_tolerance(name: str, archived: float, outcome_sd: float) -> float:
    if P_VALUE_PATTERN.search(name.rpartition(".")[2]) or "p_value." in name:
        return P_VALUE_TOLERANCE
    if name.partition(".")[0] in UNITLESS_SECTIONS:
        return RELATIVE_TOLERANCE * max(abs(archived), 1)
    return RELATIVE_TOLERANCE * abs(archived) + NEAR_ZERO_TOLERANCE * min(outcome_sd, 1)


def _compare_texts(name: str, archived: list[str], rerun: list[str]) -> Comparison:
    equal_count = sum(first == second for first, second in zip(archived, rerun, strict=False))
    description = f"{len(rerun)} texts, {equal_count} of them unchanged"
    return Comparison(name, f"{len(archived)} texts", description, nan, archived == rerun)


def _compare_estimates(name: str, archived: dict[str, Any], rerun: dict[str, Any]) -> Comparison:
    if None in (*archived.values(), *rerun.values()):
        return Comparison(name, archived, rerun, nan, archived == rerun)
    largest_gap = max(abs(archived[field] - rerun[field]) for field in ESTIMATE_FIELDS)
    gap_in_se = largest_gap / (archived["se"] or 1e-9)
    agrees = gap_in_se <= SE_TOLERANCE
    return Comparison(name, archived["estimate"], rerun["estimate"], gap_in_se, agrees)


def _compare_finding(name: str, archived: Any, rerun: Any, outcome_sd: float) -> Comparison:
    if isinstance(archived, dict) and isinstance(rerun, dict):
        if "fingerprints" in archived:
            return _compare_texts(name, archived["fingerprints"], rerun["fingerprints"])
        return _compare_estimates(name, archived, rerun)
    agrees = archived == rerun
    if isinstance(archived, float) and isinstance(rerun, float):
        agrees = abs(archived - rerun) <= _get_tolerance(name, archived, outcome_sd)
    return Comparison(name, archived, rerun, nan, agrees)


def compare_findings(archived: Mapping[str, Any], rerun: Mapping[str, Any]) -> list[Comparison]:
    """Return a comparison for each archived finding. One that the rerun lacks disagrees."""
    outcome_sds = [value for name, value in rerun.items() if name.endswith("stage2.outcome_sd")]
    outcome_sd = min(outcome_sds, default=1)
    return [
        _compare_finding(name, value, rerun.get(name), outcome_sd)
        for name, value in archived.items()
    ]
