"""The verdict gate for several concepts at once."""

from collections.abc import Mapping
from typing import NamedTuple

from causalab_concepts.errors import NoSubspaceError, Refused
from causalab_concepts.subspace.result import Subspace


class GateResult(NamedTuple):
    """By concept: the subspaces that pass the gate, and the refusals of the others."""

    usable: dict[str, Subspace]
    refusals: dict[str, Refused]


def select_usable_subspaces(subspaces: Mapping[str, Subspace], allow_rejected: bool) -> GateResult:
    """Apply `Subspace.admitted` to each concept. Raise NoSubspaceError if none passes."""
    usable: dict[str, Subspace] = {}
    refusals: dict[str, Refused] = {}
    for name, subspace in subspaces.items():
        try:
            usable[name] = subspace.admitted(allow_rejected, name)
        except NoSubspaceError as refusal:
            refusals[name] = refusal
    if not usable:
        raise NoSubspaceError(" ".join(map(str, refusals.values())))
    return GateResult(usable, refusals)
