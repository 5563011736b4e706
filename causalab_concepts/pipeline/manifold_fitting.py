"""Fits the manifold of a concept with many values from its texts."""

from collections.abc import Sequence

from causalab_concepts.data.multi_valued import ValuedTexts
from causalab_concepts.data.spans import Span
from causalab_concepts.manifolds.fitting import fit_manifold
from causalab_concepts.manifolds.manifold import Manifold
from causalab_concepts.pipeline.settings import CurveConfig
from causalab_concepts.sources.interface import ActivationSource
from causalab_concepts.subspace.result import Subspace


def get_pooling_spans(valued_texts: ValuedTexts, source: ActivationSource) -> Sequence[Span] | None:
    """Return the spans of `valued_texts` if `source` pools over spans, else None."""
    return valued_texts.spans if source.identity.pooling == "span" else None


def fit_concept_manifold(
    valued_texts: ValuedTexts, source: ActivationSource, subspace: Subspace, settings: CurveConfig
) -> Manifold:
    """Return the curve through the values' centroids. `subspace` must have passed the gate."""
    assert subspace.source
    spans = get_pooling_spans(valued_texts, source)
    activations, _ = source.at(subspace.source.layers).read(valued_texts.texts, spans)
    text_values = [valued_texts.values[code] for code in valued_texts.codes]
    return fit_manifold(
        activations,
        text_values,
        settings.periodic,
        subspace=subspace,
        order=valued_texts.values,
        smoothing=settings.smoothing,
    )
