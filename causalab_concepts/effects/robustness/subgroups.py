"""Effects by subgroup."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from causalab_concepts.core.grouping import encode_labels, sum_by_group
from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.design.design import MIN_ROWS, Design
from causalab_concepts.effects.options import MIN_OVERLAP
from causalab_concepts.effects.result import Effect
from causalab_concepts.effects.robustness.heterogeneity import (
    estimate_heterogeneous_effects,
    partial_out_moderators,
)
from causalab_concepts.errors import InputError, OverlapError

MAX_SUBGROUPS = 20
MIN_CLUSTERS_PER_SUBGROUP = 10


def encode_subgroups(design: Design, groups: ArrayLike) -> tuple[np.ndarray, list[str]]:
    """Return the (n,) codes and the names of the subgroups, and refuse any that is too small."""
    codes, names = encode_labels(groups, len(design), "groups")
    if not 2 <= len(names) <= MAX_SUBGROUPS:
        raise InputError(f"There are {len(names)} subgroups. Use from 2 to {MAX_SUBGROUPS}.")
    cluster_codes = design.clusters[0] if design.clusters else design.text_codes
    for code, name in enumerate(names):
        member_clusters = cluster_codes[codes == code]
        if len(member_clusters) < MIN_ROWS:
            raise InputError(
                f"Subgroup {name} needs {MIN_ROWS} rows, got {len(member_clusters)}. Merge it with "
                "another."
            )
        cluster_count = len(np.unique(member_clusters))
        if cluster_count < MIN_CLUSTERS_PER_SUBGROUP:
            raise InputError(
                f"Subgroup {name} needs {MIN_CLUSTERS_PER_SUBGROUP} clusters or different texts, "
                f"got {cluster_count}. Merge it with another."
            )
    return codes, names


def _require_subgroup_overlap(
    effect: Effect, codes: np.ndarray, indicators: np.ndarray, names: Sequence[str]
) -> None:
    """Refuse a subgroup in which Z̃ has almost none of its overall variance."""
    design = effect.design
    weight_fractions = design.weights / sum_by_group(codes, design.weights)[codes]
    z_residuals = partial_out_moderators(effect, indicators)[0, :, 1:]
    subgroup_variances = sum_by_group(codes, z_residuals**2 * weight_fractions[:, None])
    variance_ratios = subgroup_variances / design.compute_sd(effect.residuals[0, :, 1:]) ** 2
    if variance_ratios.min() < MIN_OVERLAP:
        name = names[variance_ratios.min(axis=1).argmin()]
        raise OverlapError(
            f"The concept hardly varies in subgroup {name}: it has {variance_ratios.min():.1%} of "
            f"the overall residual variance, and {MIN_OVERLAP:.0%} is needed."
        )


def subgroup_effects(effect: Effect, groups: ArrayLike) -> Analysis:
    """Estimate each concept's effect in each group, their contrasts, and a test of equality.

    Args:
        effect: A fit.
        groups: (n,) labels of up to 20 groups.

    Returns:
        A row for each concept and group, with the effect per edit. `figures["equality_p_value"]`
        has the tests, and `details["contrasts"]` the differences.

    Examples:
        >>> cc.subgroup_effects(effect, ["a", "b"] * 200).table()["estimate"].round().tolist()
        [1.0, 1.0]
    """
    codes, names = encode_subgroups(effect.design, groups)
    group_count = len(names)
    identity = np.eye(group_count)
    indicators = identity[codes, 1:]  # the first group is the reference level
    _require_subgroup_overlap(effect, codes, indicators, names)

    group_pairs = list(combinations(range(group_count), 2))
    differences = np.array([identity[second] - identity[first] for first, second in group_pairs])
    contrast_matrix = np.vstack([identity, differences])
    equality_hypothesis = differences[: group_count - 1]  # each group minus the first
    results = estimate_heterogeneous_effects(
        effect, indicators, contrast_matrix, [equality_hypothesis]
    )

    row_counts = np.bincount(codes)
    group_rows = []
    contrast_rows = []
    p_values = {}
    for concept, result in results.items():
        p_values[concept] = result.p_values[0]
        for index, name in enumerate(names):
            keys = {"concept": concept, "group": name, "rows": row_counts[index]}
            group_rows.append((keys, result.estimates[index]))
        for index, (first, second) in enumerate(group_pairs, group_count):
            keys = {"concept": concept, "contrast": f"{names[second]} less {names[first]}"}
            contrast_rows.append((keys, result.estimates[index]))
    p_value_list = "; ".join(f"{concept}, p = {p:.2g}" for concept, p in p_values.items())
    return Analysis(
        title="Effects by subgroup",
        explanation=(
            f"Wald tests that the effect is the same in every group: {p_value_list}. The "
            "contrasts' p-values have no multiple-testing correction."
        ),
        rows=tabulate_estimates(group_rows),
        plot="intervals",
        figures={"equality_p_value": p_values},
        details={"contrasts": tabulate_estimates(contrast_rows)},
    )
