"""The host's pipeline as a source of activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalab_concepts.core.activations import Activations
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.sites import Layer
from causalab_concepts.data.spans import Span
from causalab_concepts.integrations.causalab_hydra.artifacts import SavedCell
from causalab_concepts.models.encoding.encoder import Encoder
from causalab_concepts.models.model_wrapper import ModelWrapper


@dataclass(frozen=True)
class HostSource:
    """A cell's saved activations for the task's prompts. Any other text loads the host's model."""

    cell: SavedCell
    load_model: Callable[[], ModelWrapper]
    identity: ModelIdentity

    def at(self, layers: Sequence[Layer]) -> HostSource:
        return replace(self, identity=self.identity.with_layers(*layers))

    def build_encoder(self) -> Encoder:
        return Encoder.like(self.identity, self.load_model())

    def read(
        self, texts: Sequence[str], spans: Sequence[Span] | None = None
    ) -> tuple[Activations, np.ndarray]:
        saved = self.cell.texts
        row_by_prompt = {prompt: row for row, prompt in enumerate(saved.prompts)}
        rows = [row_by_prompt[text] for text in texts if text in row_by_prompt]
        saved_spans = saved.prompt_spans and [saved.prompt_spans[row] for row in rows]
        is_saved_site = self.identity == self.cell.subspace.source
        if len(rows) == len(texts) and is_saved_site and saved_spans == spans:
            return self.cell.activations[rows], np.zeros(len(rows), bool)
        return self.build_encoder().read(texts, spans)
