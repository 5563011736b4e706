"""The stored form of a subspace. Every name here is a key in saved files."""

from typing import Any

from pydantic import BaseModel

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.subspace.diagnostics.record import Diagnostics, Finding, Score

BUNDLE_KIND = "subspace"
FORMAT_VERSION = 2
# The attributes of a Subspace that the safetensors file holds. A layer's are prefixed "<layer>/".
ARRAY_NAMES = ("basis", "edit", "center", "half_bases", "half_edits", "movement", "errors")


class SubspaceRecord(BaseModel):
    """The attributes of a Subspace that the JSON file holds."""

    method: str
    source: ModelIdentity | None
    directed: bool
    scores: dict[str, Score]
    findings: list[Finding]
    diagnostics: Diagnostics


def parse_subspace_record(summary: dict[str, Any]) -> SubspaceRecord:
    """Return the validated record in a saved `summary`, which it first migrates in place."""
    for finding in summary["findings"]:
        _migrate_finding(finding)
    return SubspaceRecord.model_validate(summary)


def _migrate_finding(finding: dict[str, Any]) -> None:
    """Set the `kind` of a finding that was saved before 0.6.0, when only its reason showed it."""
    if "kind" not in finding and finding["reason"].startswith("Interchange"):
        finding["kind"] = "interchange"
