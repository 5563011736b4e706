"""The same effect under other specifications, and negative-control concepts."""

from collections.abc import Mapping

import pandas as pd

from causalab_concepts.effects.analysis import Analysis, tabulate_estimates
from causalab_concepts.effects.inference.significance import SIGNIFICANCE_LEVEL
from causalab_concepts.effects.result import Effect


def specifications(fits: Mapping[str, Effect | str]) -> Analysis:
    """Compare several fits in one plot. A string instead of a fit is the reason for its refusal.

    Args:
        fits: Each by a name for what it varies.

    Returns:
        A row for each concept and fit, with the estimate and its interval.

    Examples:
        >>> ridge = cc.estimate_effect(y, states, praise, learner="ridge")
        >>> cc.specifications({"default": effect, "ridge": ridge}).table()["specification"].tolist()
        ['default', 'ridge']
    """
    rows = []
    refusals = []
    for specification, fit in fits.items():
        if isinstance(fit, str):
            refusals.append({"specification": specification, "reason": fit})
        elif isinstance(fit, Effect):
            for concept, concept_effect in fit.concepts.items():
                keys = {"concept": concept, "specification": specification, "overlap": fit.overlap}
                rows.append((keys, concept_effect.headline))
    return Analysis(
        title="Other specifications",
        explanation=(
            "Each row changes one choice. Rows that adjust for R estimate a direct effect. A row "
            "without R estimates a total effect: it includes whatever else in the text is "
            "correlated with the concept, whether that is a mediator or a confounder."
        ),
        rows=tabulate_estimates(rows).sort_values("concept", kind="stable", ignore_index=True),
        plot="intervals",
        details={"refused": pd.DataFrame(refusals)} if refusals else {},
    )


def negative_controls(fits: Mapping[str, Effect]) -> Analysis:
    """Test each negative control's effect, from a joint fit with the concepts of interest.

    Args:
        fits: For each control's name, an `Effect` in which it is one of the concepts.

    Returns:
        A row for each control. `figures["failed"]` names those whose effect is significant after
        a Bonferroni correction.

    Examples:
        >>> cc.negative_controls({"concept": effect}).figures["failed"]  # it does have an effect
        ['concept']
    """
    rows = []
    for concept, fit in fits.items():
        keys = {"concept": concept, "verdict": fit.subspaces[concept].verdict}
        rows.append((keys, fit[concept].headline))
    table = tabulate_estimates(rows)
    is_significant = table["p_value"] < SIGNIFICANCE_LEVEL / len(table)
    failed_controls = table["concept"][is_significant].tolist()
    failed_names = ", ".join(failed_controls) or "none"
    return Analysis(
        title="Negative controls",
        explanation=(
            "These concepts should not change the outcome. One that shows a significant effect is "
            f"evidence of residual confounding. Here {failed_names} does."
        ),
        rows=table,
        plot="intervals",
        figures={"failed": failed_controls},
    )
