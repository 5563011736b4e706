"""Numbers that lie outside their column's scale, judged by structure and not by wording."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

# What surveys conventionally store for no answer: 99, 998, 77, 888, -99, -1 and the like.
SENTINEL = re.compile(r"-?(9{1,7}[6-9]|7{2,7}|8{2,7})|-[1789]")
SINGLE_DIGIT_SENTINELS = (8, 9)
MIN_SPIKE_ROW_COUNT = (
    5  # an isolated value that recurs this often is not the tail of a distribution
)


class ScaleBounds(NamedTuple):
    """The lowest and the highest point of a scale."""

    low: float
    high: float


def _is_sentinel(value: float) -> bool:
    return value % 1 == 0 and bool(SENTINEL.fullmatch(f"{value:.0f}"))


def _is_conventional_missing_code(value: float) -> bool:
    return value in SINGLE_DIGIT_SENTINELS or _is_sentinel(value)


def _is_evenly_spaced(codes: np.ndarray) -> bool:
    return len(np.unique(np.diff(codes).round(9))) == 1


def _find_first_evenly_spaced_run(codes: np.ndarray) -> ScaleBounds | None:
    """Return the ends of the first evenly spaced run among sorted, non-negative `codes`."""
    ordinary = np.array([code for code in codes if not _is_conventional_missing_code(code)])
    if not ordinary.size:
        return None
    differences = np.diff(ordinary).round(9)
    if not differences.size:
        return ScaleBounds(ordinary[0], ordinary[0])
    step = Counter(sorted(differences)).most_common(1)[0][0]
    run = [ordinary[np.argmax(differences == step)]]
    candidates = set((codes if step == 1 else ordinary).round(9))
    while round(run[-1] + step, 9) in candidates:
        run.append(round(run[-1] + step, 9))
    if step != 1 and len(run) < 3:  # irregular codes, such as the midpoints of income bands
        return ScaleBounds(ordinary[0], ordinary[-1])
    upper_half = ordinary[ordinary > run[-1]]
    if np.array_equal(upper_half, np.array(run) + step * (len(run) + 1)):  # 1, 2, 4, 5
        return ScaleBounds(run[0], upper_half[-1])
    return ScaleBounds(run[0], run[-1])


def _find_labelled_scale_bounds(labelled: np.ndarray) -> ScaleBounds | None:
    """Return the ends of a scale on which every point has a label."""
    if len(labelled) > 3 and labelled[0] >= 0 and _is_evenly_spaced(labelled):
        return ScaleBounds(labelled[0], labelled[-1])
    if labelled[-1] <= 0:
        return ScaleBounds(labelled[0], labelled[-1]) if _is_evenly_spaced(labelled) else None
    bounds = _find_first_evenly_spaced_run(labelled[labelled >= 0])
    if bounds is None:
        return None
    low, high = bounds
    is_bipolar = -high in labelled and -high - 1 not in labelled
    return ScaleBounds(-high if is_bipolar else low, high)


def _is_detached_anchor(anchor: float, scale_points: np.ndarray) -> bool:
    """Whether the first label above a scale's unlabelled points is too far away to end it."""
    gap = anchor - scale_points[-1]
    if _is_sentinel(anchor):
        return True
    if anchor in SINGLE_DIGIT_SENTINELS:
        return gap > 2
    return gap > max(10, 2 * np.ptp(scale_points))


def _find_anchored_scale_bounds(labelled: np.ndarray, unlabelled: np.ndarray) -> ScaleBounds | None:
    """Return the ends of a scale whose unlabelled points lie between two labelled anchors."""
    interior = unlabelled[(unlabelled > labelled[0]) & (unlabelled < labelled[-1])]
    if 2 * len(interior) <= len(unlabelled):
        return None
    low = labelled[labelled < interior[0]][-1]
    high = labelled[labelled > interior[-1]][0]
    if low < 0 <= interior[0] and low != -high:
        return ScaleBounds(interior[0], high) if not _is_sentinel(high) else None
    if _is_detached_anchor(high, np.r_[low, interior]):
        return ScaleBounds(low, interior[-1])
    # With labels at 0, 5 and 10, a sample may have unlabelled points in only the upper half.
    anchors = np.array([code for code in labelled if not _is_sentinel(code) or code == -high])
    anchors = anchors[anchors <= high]
    if len(anchors) > 2 and _is_evenly_spaced(anchors):
        return ScaleBounds(anchors[0], high)
    return ScaleBounds(low, high)


def find_off_scale_codes(labelled: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the `observed` values outside the scale that the `labelled` codes describe.

    Both arrays are sorted and distinct. `labelled` includes the codes that no row holds. Where the
    labels describe no scale, as with one label among ages, each labelled value is off the scale.
    """
    if not labelled.size or len(observed) < 2:
        return observed[:0]
    unlabelled = np.setdiff1d(observed, labelled)
    bounds = _find_labelled_scale_bounds(labelled)
    if unlabelled.size:
        is_fully_labelled = False
        if bounds is not None:
            is_inside = (observed >= bounds.low) & (observed <= bounds.high)
            has_label = np.isin(observed, labelled)
            has_unlabelled_point = (is_inside & ~has_label & (observed % 1 == 0)).any()
            is_majority = (is_inside & has_label).sum() > (~is_inside & ~has_label).sum()
            is_fully_labelled = bool(is_majority and not has_unlabelled_point)
        if not is_fully_labelled:
            bounds = _find_anchored_scale_bounds(labelled, unlabelled)
    if bounds is None:
        return np.intersect1d(observed, labelled)
    return observed[(observed < bounds.low) | (observed > bounds.high)]


def _find_detached_spikes(
    distinct: np.ndarray, counts: np.ndarray, scale: np.ndarray
) -> list[float]:
    """Return the values that recur beyond a gap above `scale`, which has no such gap itself."""
    is_above = distinct > scale[-1]
    if not is_above.any() or distinct[is_above][0] - scale[-1] < 2 * np.diff(scale).max():
        return []
    return distinct[is_above & (counts >= MIN_SPIKE_ROW_COUNT)].tolist()


def find_sentinels(values: np.ndarray) -> list[float]:
    """Return the conventional no-answer codes that lie apart from the other finite `values`."""
    distinct, counts = np.unique(values, return_counts=True)
    extremes = np.unique(np.r_[distinct[:8], distinct[-8:]])
    candidates = [float(value) for value in extremes if _is_sentinel(value)]
    others = np.setdiff1d(distinct, candidates)
    if len(others) < 2:
        return [code for code in candidates if abs(code) > 90 and others.size]
    sentinels = set()
    for code in candidates:
        is_far = max(others[0] - code, code - others[-1]) > 2 * np.ptp(others)
        is_wrong_sign = (code < -8 and others[0] >= 0) or (code < 0 and others[0] >= 1)
        if is_far or is_wrong_sign:
            sentinels.add(code)
    if len(others) >= 10:
        sentinels.update(_find_detached_spikes(distinct, counts, others))
    ratings = np.setdiff1d(others, SINGLE_DIGIT_SENTINELS)
    if len(ratings) > 1 and ratings[0] in (0, 1) and (np.diff(ratings) == 1).all():
        sentinels.update(_find_detached_spikes(distinct, counts, ratings))
    return sorted(sentinels)
