"""`Subspace`, the result of Stage 1 for one concept."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from causalab_concepts.core.activations import get_activation_source
from causalab_concepts.core.arrays import validate_matrix
from causalab_concepts.core.display import NotebookDisplayMixin
from causalab_concepts.core.model_identity import ModelIdentity, require_same_source
from causalab_concepts.core.serialization import load_bundle, save_bundle
from causalab_concepts.errors import InputError, NoSubspaceError
from causalab_concepts.subspace.diagnostics.record import (
    Diagnostics,
    Finding,
    Score,
    Verdict,
    get_verdict_rank,
)
from causalab_concepts.subspace.edit_pairs import EditPairs
from causalab_concepts.subspace.geometry import compute_coordinates_and_residual
from causalab_concepts.subspace.storage import (
    ARRAY_NAMES,
    BUNDLE_KIND,
    FORMAT_VERSION,
    SubspaceRecord,
    parse_subspace_record,
)


@dataclass(frozen=True, eq=False, repr=False)
class Subspace(NotebookDisplayMixin):
    """A concept's subspace with its verdict.

    Attributes:
        basis: (d, k), orthonormal, each axis pointing from negative to positive.
        edit: (d,) the mean difference of the pairs, which is "one typical edit".
        center: (d,) the mean activation of the pairs' negative texts.
        half_bases: (splits, 2, d, k) refits on complementary halves, rotated onto `basis`.
        half_edits: (splits, 2, d) the mean difference of each half.
        movement: (m,) each pair's held-out movement along the concept, in typical edits.
        errors: (m,) each pair's relative reconstruction error.
        directed: False for a concept with more than two values, which has no typical edit.
        edits: The pairs of a concept with two values. A file in format 1 has none.
        layers: With one subspace for each layer, those subspaces.
        waived: Whether `allow_rejected` has overridden the verdict. It is never saved.

    Examples:
        >>> z, residual = cc.Subspace.load(praise.save("praise")).decompose(states)
        >>> z.shape, residual.shape
        ((400, 1), (400, 768))
    """

    basis: np.ndarray
    edit: np.ndarray
    center: np.ndarray
    half_bases: np.ndarray
    half_edits: np.ndarray
    movement: np.ndarray
    errors: np.ndarray
    method: str
    source: ModelIdentity | None
    directed: bool
    scores: dict[str, Score]
    findings: list[Finding]
    diagnostics: Diagnostics
    edits: EditPairs | None = None
    layers: dict[str, Subspace] = field(default_factory=dict)
    waived: bool = False

    def __repr__(self) -> str:
        heading = f"Subspace({self.verdict}, {self.method}, k={self.k}, d={len(self.basis)})"
        return "\n  ".join([heading, *self.reasons])

    @property
    def k(self) -> int:
        """The dimension of the subspace."""
        return self.basis.shape[1]

    @property
    def verdict(self) -> Verdict:
        """The worst verdict among the findings: "none", "noisy" or "clean"."""
        if not self.findings:
            return "clean"
        return min((finding.verdict for finding in self.findings), key=get_verdict_rank)

    @property
    def reasons(self) -> list[str]:
        """The reason of each finding, starting with those that decided the verdict."""
        findings = sorted(self.findings, key=lambda finding: get_verdict_rank(finding.verdict))
        return [finding.reason for finding in findings]

    @property
    def advice(self) -> list[str]:
        """The advice of the findings that decided the verdict, without repetition."""
        verdict = self.verdict
        candidates = []
        for finding in self.findings:
            if finding.verdict == verdict and finding.advice and finding.advice not in candidates:
                candidates.append(finding.advice)
        return [text for text in candidates if not _is_substring_of_another(text, candidates)]

    def with_findings(self, *findings: Finding) -> Subspace:
        """Return a copy with `findings` appended, which can only lower the verdict."""
        return replace(self, findings=[*self.findings, *findings])

    def admitted(self, allow_rejected: bool = False, name: str = "the concept") -> Subspace:
        """Return the subspace, or raise NoSubspaceError if its verdict is "none".

        With `allow_rejected`, return a `waived` copy, which passes every later call.
        """
        if self.waived or allow_rejected:
            return replace(self, waived=True)
        if self.verdict == "none":
            raise NoSubspaceError(
                f"Stage 1 found no subspace for {name}. {self.reasons[0]} {' '.join(self.advice)} "
                "To continue regardless, set `allow_rejected`."
            )
        return self

    def steering_site(self) -> ModelIdentity:
        """Return `source`, or raise InputError if hidden states cannot be edited there."""
        if self.source is None:
            raise InputError(
                "Editing hidden states needs the subspace's `source`, and it has none. Fit the "
                "subspace on an Encoder's output, with `normalize` off."
            )
        if self.source.normalize:
            raise InputError(
                "`normalize` must be off to edit hidden states, got True. Fit the subspace on "
                "unnormalised activations, which have the scale of the hidden states."
            )
        self.source.get_editable_site()
        return self.source

    def midpoint(self) -> np.ndarray:
        """Return the (d,) midpoint of the two sides' means, or `center` if not `directed`."""
        if self.directed:
            return self.center + self.edit / 2
        return self.center.copy()

    def typical_step(self) -> np.ndarray:
        """Return the (k,) change of the coordinates in one typical edit."""
        if not self.directed:
            raise InputError(
                "A concept with more than two values has no typical edit. Clamp it to a target, "
                "or steer along its manifold."
            )
        return self.edit @ self.basis

    def check(self, activations: ArrayLike) -> np.ndarray:
        """Return `activations` as an (n, d) matrix, if they match this subspace's source and d."""
        source = get_activation_source(activations)
        require_same_source(self.source, source, "The activations and the subspace")
        matrix = validate_matrix(activations, "The activation array")
        if matrix.shape[1] != len(self.basis):
            raise InputError(
                f"The activations have {matrix.shape[1]} dimensions and the subspace has "
                f"{len(self.basis)}. Encode all texts with the same model and layers."
            )
        return matrix

    def decompose(self, activations: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return coordinates Z (n, k) and residual R (n, d), with H = Z Uᵀ + R (equation 1)."""
        matrix = self.check(activations)
        return compute_coordinates_and_residual(matrix, self.basis)

    def summary(self) -> dict[str, Any]:
        """Return everything except the arrays, as JSON values."""
        fields = {name: getattr(self, name) for name in SubspaceRecord.model_fields}
        record = SubspaceRecord(**fields)
        return {
            "verdict": self.verdict,
            "reasons": self.reasons,
            "advice": self.advice,
            "k": self.k,
            **record.model_dump(mode="json"),
            "layers": {layer: subspace.summary() for layer, subspace in self.layers.items()},
        }

    def save(self, path: str | Path) -> Path:
        """Write `<path>.safetensors` and `<path>.json`, and return the path of the former."""
        tensors = self._get_tensors(prefix="")
        for layer, subspace in self.layers.items():
            tensors |= subspace._get_tensors(prefix=f"{layer}/")
        if self.edits:
            tensors |= self.edits.to_tensors()
        return save_bundle(path, BUNDLE_KIND, FORMAT_VERSION, tensors, self.summary())

    @classmethod
    def load(cls, path: str | Path) -> Subspace:
        """Return the subspace that `save` wrote at `path`, in this release or an earlier one."""
        tensors, summary = load_bundle(path, BUNDLE_KIND, FORMAT_VERSION)
        try:
            subspace = cls._from_bundle(tensors, summary, prefix="")
            return replace(subspace, edits=EditPairs.from_tensors(tensors))
        except (KeyError, ValidationError) as error:
            raise InputError(f"The subspace at {path} is damaged: {error}") from error

    def _get_tensors(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: getattr(self, name) for name in ARRAY_NAMES}

    @classmethod
    def _from_bundle(
        cls, tensors: Mapping[str, np.ndarray], summary: dict[str, Any], prefix: str
    ) -> Subspace:
        """Return the subspace of `summary`, whose arrays are the `tensors` named with `prefix`."""
        record = parse_subspace_record(summary)
        arrays: dict[str, Any] = {name: tensors[prefix + name] for name in ARRAY_NAMES}
        layers = {
            layer: cls._from_bundle(tensors, layer_summary, prefix=f"{layer}/")
            for layer, layer_summary in summary["layers"].items()
        }
        return cls(**arrays, **dict(record), layers=layers)


def _is_substring_of_another(text: str, texts: list[str]) -> bool:
    return any(text in other and text != other for other in texts)
