"""The input of Stage 1 for one concept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from causalab_concepts.data.pairs import Pairs


@dataclass(frozen=True)
class PairActivations:
    """The activations of a concept's m pairs, with optional metadata for each pair.

    Attributes:
        negative, positive: (m, d) arrays; row j of each is one pair.
        groups: (m,) templates or domains, each compared with the others.
        cluster: (m,) labels of pairs that are not independent, such as edits of one text.
        scores: (m,) change in a rating of the concept, with NaN for an unrated pair.
        nuisances: For each name, its change (m,), or its values in both texts (m, 2).
        labels: For pairs with no direction, the concept's value in the two texts.
        options: Options for the method that apply to this concept only.
        texts: The negative texts and the positive ones, where the activations do not carry them.

    Examples:
        >>> activations = cc.PairActivations(negative, positive, groups=pairs["template"])
        >>> cc.fit_subspaces({"praise": activations})["praise"].k
        1
    """

    negative: ArrayLike
    positive: ArrayLike
    groups: ArrayLike | None = None
    cluster: ArrayLike | None = None
    scores: ArrayLike | None = None
    nuisances: Mapping[str, ArrayLike] = field(default_factory=dict)
    labels: tuple[ArrayLike, ArrayLike] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    texts: tuple[Sequence[str], Sequence[str]] | None = None

    @classmethod
    def from_pairs(cls, pairs: Pairs, negative: ArrayLike, positive: ArrayLike) -> PairActivations:
        """Return the activations together with the metadata columns of the table of `pairs`."""
        return cls(
            negative,
            positive,
            groups=pairs.group,
            cluster=pairs.cluster,
            scores=pairs.score,
            nuisances=pairs.nuisances,
            labels=pairs.labels,
        )
