"""A paper's methods paragraph, filled in from what a run did."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.core.redaction import redact_model_name
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import InputError
from causalab_concepts.pipeline.results import Results
from causalab_concepts.report import phrases
from causalab_concepts.report.conversion import convert_to_results
from causalab_concepts.report.phrases import join_names
from causalab_concepts.report.references import PUBLICATIONS
from causalab_concepts.version import VERSION


@dataclass
class Methods:
    """`str` gives the `paragraph` with its references, and `bibtex()` those as a .bib file."""

    paragraph: str = ""
    cited: list[str] = field(default_factory=list)

    def add_citation(self, *keys: str) -> str:
        """Add the publications to the references, and return their citation in parentheses."""
        self.cited += [key for key in keys if key not in self.cited]
        citations = [PUBLICATIONS[key].format_citation() for key in keys]
        return f"({'; '.join(citations)})"

    def bibtex(self) -> str:
        return "\n".join(PUBLICATIONS[key].format_bibtex(key) for key in sorted(self.cited))

    def __str__(self) -> str:
        references = [PUBLICATIONS[key].format_reference() for key in sorted(self.cited)]
        return "\n\n".join([self.paragraph, "References", *references]) + "\n"


def _describe_encoding(results: Results, source: ModelIdentity) -> Iterator[str]:
    model = redact_model_name(source.model)
    site = str(source).removeprefix(f"{model}, ")
    if source.revision:
        model += f" (revision {source.revision[:12]})"
    if results.stage_one.layer_separation:
        site += ", chosen on held-out pairs and without the outcome"
    yield f"Texts were encoded by {model} in {source.dtype}, at {site}."
    if source.prompt:
        yield f"Each text followed the prompt “{source.prompt}”."
    if source.chat_template_kwargs:
        yield f"The chat template had the variables {source.chat_template_kwargs}."
    if source.chat_date:
        yield f"The chat template's date was fixed at {source.chat_date}."
    model_config = results.config.get("model") or {}
    if model_config.get("long_texts") == "pool":
        yield "Long texts were read in pieces, which were averaged."
    elif results.stage_two.truncated_rows:
        truncated_count = len(results.stage_two.truncated_rows)
        yield f"{truncated_count:,} texts were truncated to the model's length limit."


def _describe_subspaces(results: Results, methods: Methods) -> Iterator[str]:
    subspaces = dict(results.subspaces)
    if not subspaces:
        for effect in results.effects.values():
            subspaces |= effect.subspaces
    pair_counts = []
    verdicts = []
    for name, subspace in subspaces.items():
        pair_counts.append(f"{name} ({subspace.diagnostics.pairs:,} pairs)")
        method = subspace.method.replace("_", " ")
        verdicts.append(f"{subspace.verdict} for {name} ({method}, k = {subspace.k})")
    yield (
        f"We measured {join_names(pair_counts)} from minimal pairs, which are texts that differ in "
        f"one concept alone {methods.add_citation('sood2025')}, using causalab-concepts {VERSION}."
    )
    source = next(iter(subspaces.values())).source
    if source and source.pooling:
        yield from _describe_encoding(results, source)
    yield f"On held-out pairs, the verdict on the representation was {join_names(verdicts)}."
    for name, interchange in results.interchange.items():
        yield (
            f"Interchange interventions {methods.add_citation('geiger2021')} on the subspace of "
            f"{name} gave the paired text's answer in {interchange.subspace.accuracy:.0%} of "
            "held-out trials."
        )


def _describe_estimator(effect: Effect, methods: Methods) -> str:
    if effect.fixed_texts:
        return (
            "The texts were a fixed design, so we compared those that differ in one concept alone."
        )
    fold_count = effect.folds.max() + 1
    if not effect.edit_effects:
        return (
            "The effect is that of moving a text along the concept by one typical edit, estimated "
            "by partially linear double machine learning "
            f"{methods.add_citation('chernozhukov2018')} with {fold_count} folds and the learner "
            f"{effect.options.learner}."
        )
    features = set()
    for concept in effect.concepts.values():
        if concept.measurement:
            features.update(concept.measurement.features)
    citation = methods.add_citation("chernozhukov2018", "chernozhukov2022")
    return (
        "The effect is the mean change in the expected outcome over the pairs' edits, estimated by "
        f"debiased machine learning {citation} with {fold_count} folds, on the texts' "
        f"{join_names(sorted(features))}."
    )


def _describe_measurement_error(effect: Effect, methods: Methods) -> Iterator[str]:
    for name, concept in effect.concepts.items():
        measurement = concept.measurement
        if measurement is None:
            continue
        if measurement.labels:
            yield (
                f"Gold-standard labels of {name} on {measurement.labels:,} sampled rows corrected "
                f"for measurement error {methods.add_citation('angelopoulos2023', 'egami2023')}."
            )
        elif measurement.scale == "binary":
            yield (
                f"We took {name} to be binary, and divided its estimate by the attenuation factor "
                f"({measurement.share:.2f})."
            )
        elif measurement.scale:
            yield f"We took {name} to be graded, and did not rescale its estimate."
    unscaled_concepts = phrases.list_concepts_without_scale(effect)
    if unscaled_concepts:
        yield (
            f"For {join_names(unscaled_concepts)}, the intervals allow for attenuation by "
            f"measurement error {methods.add_citation('imbens2004')}."
        )


def _describe_sample(results: Results) -> Iterator[str]:
    outcomes = []
    for name, effect in results.effects.items():
        description = phrases.describe_outcome(effect, name)
        outcomes.append(f"{description} ({len(effect.design):,} observations)")
    yield f"We estimated effects on {join_names(outcomes)}."
    observations = results.stage_two.observations
    dropped_count = sum(map(len, observations.dropped.values())) if observations else 0
    if dropped_count:
        noun = phrases.pluralize_noun("row", dropped_count)
        yield (
            f"We left out {dropped_count:,} unusable {noun}, "
            "such as those with no text or no outcome."
        )


def _describe_effects(results: Results, methods: Methods) -> Iterator[str]:
    effects = list(results.effects.values())
    first_effect = effects[0]
    yield from _describe_sample(results)
    yield _describe_estimator(first_effect, methods)
    yield f"We adjusted for {phrases.describe_controls(first_effect)}."
    yield phrases.describe_standard_errors(first_effect)
    if len(first_effect.design.clusters) > 1:
        yield f"Clustering is multiway {methods.add_citation('cameron2011')}."
    yield from _describe_measurement_error(first_effect, methods)
    yield (
        f"The controls left {min(effect.overlap for effect in effects):.0%} of the variance of the "
        "concept coordinates, in their weakest direction."
    )
    multiple_tests = results.stage_two.multiple_tests
    if multiple_tests:
        yield (
            f"P-values were adjusted over the {len(multiple_tests.rows)} tests by a step-down "
            f"multiple-testing correction {methods.add_citation('romano2005')}."
        )
    exploratory_concepts = []
    for effect in effects:
        exploratory_concepts += [name for name in effect.concepts if effect[name].exploratory]
    if exploratory_concepts:
        names = join_names(dict.fromkeys(exploratory_concepts))
        yield f"The estimates for {names} are exploratory."


def methods_paragraph(result: Any) -> Methods:
    """A paper's paragraph on what was done, with its citations.

    Args:
        result: A study's results, an `Effect`, a dict of effects by outcome, or a `Subspace`.

    Returns:
        An object whose `str` is the paragraph and its references, and whose `bibtex()` is a .bib
        file.

    Examples:
        >>> "60" in str(cc.methods_paragraph(effect))  # the number of pairs
        True
    """
    results = convert_to_results(result)
    if not (results.subspaces or results.effects):
        raise InputError(f"`result` must have subspaces or effects, got a {type(result).__name__}.")
    methods = Methods()
    sentences = list(_describe_subspaces(results, methods))
    if results.effects:
        sentences += _describe_effects(results, methods)
    if results.refusal:
        sentences.append("A check of the method's assumptions failed, so no effect was estimated.")
    methods.paragraph = " ".join(sentences)
    return methods
