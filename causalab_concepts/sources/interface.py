"""The interface through which the pipeline reads activations."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Layer
from causalab_concepts.data.spans import Span


class ActivationSource(Protocol):
    """Implemented by `Encoder` (local, Ray or NDIF) and by `PrecomputedSource`."""

    @property
    def identity(self) -> ModelIdentity:
        """The model, site and pooling. A fitted object rejects activations of another identity."""

    def at(self, layers: Sequence[Layer]) -> ActivationSource:
        """Return the same source at other layers."""

    def read(
        self, texts: Sequence[str], spans: Sequence[Span] | None = None
    ) -> tuple[Activations, np.ndarray]:
        """Return (n, d) activations, and an (n,) mask of the truncated texts."""
