"""Descriptions of an effect's design, shared by the report, the tables and the methods."""

from collections.abc import Iterable

from causalab_concepts.effects.result import Effect

MAX_LISTED_NAMES = 12
TEXT_CONTROLS = {
    "residual": "the rest of the text",
    "outcome": "the outcome that the rest of the text predicts",
}


def join_names(names: Iterable[str]) -> str:
    """Return "a, b and c". A long list ends with the count of the names that it leaves out."""
    items = list(names)
    if len(items) > MAX_LISTED_NAMES:
        listed_count = MAX_LISTED_NAMES - 1
        items = [*items[:listed_count], f"{len(items) - listed_count} others"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def pluralize_noun(noun: str, count: int) -> str:
    return f"{noun}s" if count > 1 else noun


def describe_outcome(effect: Effect, outcome: str) -> str:
    """Return the quantity that `effect` is on, such as "the probability of replying"."""
    roles = effect.design.roles
    if roles.outcome == "share":
        return f"{outcome} as a share of {roles.weights[0]}"
    if roles.outcome == "chance":
        return f"the probability of {outcome}"
    return outcome


def describe_controls(effect: Effect) -> str:
    """Return what `effect` adjusts for, or "nothing"."""
    roles = effect.design.roles
    controls = []
    if not effect.fixed_texts and effect.options.controls in TEXT_CONTROLS:
        controls.append(TEXT_CONTROLS[effect.options.controls])
    if roles.covariates:
        noun = pluralize_noun("covariate", len(roles.covariates))
        controls.append(f"the {noun} {join_names(roles.covariates)}")
    if roles.fixed_effects:
        controls.append(f"fixed effects for {join_names(roles.fixed_effects)}")
    return "; ".join(controls) or "nothing"


def describe_standard_errors(effect: Effect) -> str:
    """Return sentences on the sampling weights and the standard errors."""
    design = effect.design
    cluster_names = list(design.roles.cluster)
    has_repeated_texts = design.text_codes.max() + 1 < len(design)
    if has_repeated_texts:
        cluster_names.append("text")
    description = "robust to heteroskedasticity"
    if cluster_names:
        description = f"clustered by {join_names(cluster_names)}"
    if effect.options.pair_uncertainty != "none" and not effect.fixed_texts:
        description += ", and include the sampling of the pairs"
    sentences = f"Standard errors are {description}."
    if design.roles.weights:
        sentences = f"Rows are weighted by {join_names(design.roles.weights)}. {sentences}"
    return sentences


def list_concepts_without_scale(effect: Effect) -> list[str]:
    """Return the concepts whose intervals allow for both a binary and a graded scale."""
    names = []
    for name, concept in effect.concepts.items():
        measurement = concept.measurement
        if measurement and not measurement.scale and not measurement.labels:
            names.append(name)
    return names
