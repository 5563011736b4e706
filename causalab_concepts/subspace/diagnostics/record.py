"""The results of the diagnostics. The field names are stored keys, so they cannot change."""

from typing import Literal

from pydantic import BaseModel

Verdict = Literal["clean", "noisy", "none"]
VERDICTS_WORST_FIRST: tuple[Verdict, ...] = ("none", "noisy", "clean")


def get_verdict_rank(verdict: Verdict) -> int:
    """Return 0 for "none", 1 for "noisy" and 2 for "clean"."""
    return VERDICTS_WORST_FIRST.index(verdict)


class Score(BaseModel):
    """A statistic and its `null` value, without a concept. `value` is None if it is undefined."""

    value: float | None
    null: float


class LowRank(BaseModel):
    """How much of the squared norm of the pairs' differences lies in the subspace.

    Attributes:
        spectrum: The leading eigenvalues of their second moment, as fractions of its trace.
        r2: The fraction in the subspace, in-sample.
        held_out_r2: The same fraction, cross-validated.
        unrelated_r2: Its null: the fraction for differences of unrelated texts, at least k / d.
        median_error: The median of the pairs' relative reconstruction errors.
        pairing: The within-class correlation between the two texts of a pair.
    """

    spectrum: list[float]
    r2: float
    held_out_r2: float
    unrelated_r2: float
    median_error: float
    pairing: float


class GroupStability(BaseModel):
    """One group of pairs against all the others.

    Attributes:
        pairs: The number of pairs in the group.
        cosine: The mean principal cosine between the group's subspace and the others'.
        null_cosine: The same for random groups of equal size.
        sign_agreement: That of the group's pairs in the others' subspace.
    """

    pairs: int
    cosine: float
    null_cosine: float
    sign_agreement: float


class Stability(BaseModel):
    """The agreement between subspaces that are fitted on complementary halves of the pairs.

    Attributes:
        cosines: The k principal cosines, largest first, averaged over the splits.
        angles: The principal angles in degrees, averaged likewise.
        spread: The standard deviation of the mean cosine over the splits.
        null_cosine: The 95th percentile of the largest cosine between random subspaces.
        groups_left_out: The number of groups that were not tested.
    """

    cosines: list[float]
    angles: list[float]
    spread: float
    null_cosine: float
    groups: dict[str, GroupStability]
    groups_left_out: int


class Correlation(BaseModel):
    """Pearson's r with its 95% confidence interval, and the number of `pairs` behind it."""

    value: float
    ci_low: float
    ci_high: float
    pairs: int


class Alignment(BaseModel):
    """Whether held-out pairs move along the axis in the direction of the concept.

    Attributes:
        sign_agreement: The fraction of held-out pairs that move in the expected direction.
        null_agreement: Its critical value in a one-sided binomial test over the units.
        backward_share: The fraction of the total absolute movement that has the wrong sign.
        direction_p: The p-value of the sign-flip test of a shared direction.
        pair_classifier: The held-out accuracy of a linear discriminant of the order in a pair.
        text_auc: The held-out AUC of the axis for single texts.
        separation: The mean movement divided by the standard deviation of the texts on the axis.
        score_correlation: Between the movement and the change in the concept's rating.
        score_agreement: The fraction of rated pairs in which those two have the same sign.
    """

    sign_agreement: float
    null_agreement: float
    backward_share: float
    direction_p: float
    pair_classifier: float
    text_auc: float | None
    separation: float
    score_correlation: Correlation | None
    score_agreement: float | None


class NuisanceLeakage(BaseModel):
    """How much the subspace carries a nuisance variable.

    Attributes:
        correlation: The multiple correlation of its change with the change in the coordinates.
        null_correlation: The 95th percentile of that correlation under independence.
        share: A lower 95% bound on the fraction of the typical edit that the nuisance explains.
    """

    correlation: float
    null_correlation: float
    share: float | None


class ConceptInterference(BaseModel):
    """How much the subspace carries another concept.

    Attributes:
        cosine: The largest principal cosine between the two subspaces.
        angles: Their principal angles in degrees.
        cross_prediction: 2 × AUC − 1 of these coordinates for the other concept's two sides.
        null_prediction: The 97.5th percentile of that statistic under independence.
    """

    cosine: float
    angles: list[float]
    cross_prediction: float
    null_prediction: float


class PairTextDistribution(BaseModel):
    """The total variance of the activations of the pairs' texts, and their range on each axis."""

    variance: float
    low: list[float]
    high: list[float]


class WordingTransfer(BaseModel):
    """Whether the subspace generalises to edits in other words.

    Attributes:
        count: The number of distinct wordings.
        only: A description of the edit that nearly all the pairs make, if there is one.
        sign_agreement: That of the pairs when their wording is held out.
    """

    count: int
    only: str | None
    sign_agreement: float | None


class Diagnostics(BaseModel):
    """The four diagnostics of §4.4, and the supplementary ones.

    Attributes:
        pairs: The number of pairs whose sides differ, on which the basis is fitted.
        tested: The number of those that the diagnostics use.
        units: The number of independent units among the tested pairs.
        identical: The indices of the input pairs whose sides do not differ.
        stability: None for a supplied basis.
        curvature: The fraction of the between-class variance off the first principal axis.
        unread: Why the model's vocabulary does not cover the texts, if it does not.
    """

    pairs: int
    tested: int
    units: int
    identical: list[int]
    texts: PairTextDistribution
    low_rank: LowRank
    stability: Stability | None
    alignment: Alignment
    nuisances: dict[str, NuisanceLeakage]
    curvature: float | None
    wording: WordingTransfer | None = None
    unread: str | None = None
    other_concepts: dict[str, ConceptInterference] = {}


class Finding(BaseModel):
    """One reason for the verdict. `verdict` is the best that this finding allows.

    `kind` says whether it comes from an interchange experiment, which a later one replaces.
    """

    verdict: Verdict
    reason: str
    advice: str = ""
    kind: Literal["diagnostic", "interchange"] = "diagnostic"
