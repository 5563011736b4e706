"""The constraints between the sections of a study file.

The checks raise `ValueError`, which pydantic collects and `validated` reports as an `InputError`.
"""

from causalab_concepts.errors import format_suggestion
from causalab_concepts.pipeline.settings import EffectConfig
from causalab_concepts.study.schema import StudySchema
from causalab_concepts.study.sections.manifold import ManifoldConfig

MIN_MANIFOLD_VALUES = 3


def resolve_section_concepts(study: StudySchema) -> None:
    """Default each section's `concept` to the study's only concept, and check that it exists."""
    sections = {
        "interchange": study.interchange,
        "steering": study.steering,
        "panel": study.panel,
        "manifold": study.manifold,
    }
    for key, section in sections.items():
        if section is None:
            continue
        if section.concept is None and len(study.concepts) == 1:
            section.concept = next(iter(study.concepts))
        if section.concept not in study.concepts:
            raise ValueError(
                f"set `{key}.concept` to a concept's name, got {section.concept!r}. "
                f"{format_suggestion(section.concept, study.concepts)}"
            )


def check_study_constraints(study: StudySchema) -> None:
    """Raise for the first conflict between sections, or the first key that would have no effect."""
    _check_layer_count(study)
    _check_model_settings(study)
    _check_interventions(study)
    _check_manifold(study)
    _check_stage_two_settings(study)
    _check_span_settings(study)
    _check_nuisance_names(study)
    if study.uses_stored_embeddings:
        _check_stored_embeddings(study)


def _check_layer_count(study: StudySchema) -> None:
    layer_count = study.subspace.layer_count
    if layer_count == 1:
        return
    single_layer_sections: dict[str, object] = {}
    if not study.subspace.per_layer:
        single_layer_sections["interchange"] = study.interchange
        single_layer_sections["steering"] = study.steering
    single_layer_sections["manifold"] = study.manifold
    for key, section in single_layer_sections.items():
        if section is not None:
            raise ValueError(
                f"`{key}` needs a subspace at one layer, got {layer_count} layers; "
                "set `subspace.layers`"
            )
    if study.interchange:
        keys = ["compare_methods", "randomised_dose"]
        study.interchange.reject_keys(keys, "needs one layer", "interchange.")


def _check_model_settings(study: StudySchema) -> None:
    model = study.model
    if not (model.chat_template or study.has_rewrite_steering):
        reason = "needs `model.chat_template` or `steering.mode: rewrite`"
        model.reject_keys(["chat_template_kwargs"], reason, "model.")
    if model.remote and (study.needs_language_model_head or study.interchange):
        raise ValueError(
            "`model.remote` reads activations only; interchange, steering and `manifold.answers` "
            "need a local model"
        )
    if study.interchange or study.subspace.pooling == "span":
        model.reject_keys(["long_texts"], "cannot go with interchange or spans", "model.")


def _check_interventions(study: StudySchema) -> None:
    has_randomised_dose = study.interchange and study.interchange.randomised_dose
    if has_randomised_dose and not study.data:
        raise ValueError("`interchange.randomised_dose` needs the texts of `data`")
    if (has_randomised_dose or study.steering) and study.subspace.normalize:
        raise ValueError(
            "doses are in the scale of the unnormalized activations; "
            "set `subspace.normalize: false`"
        )
    if study.steering and study.subspace.pooling == "span":
        raise ValueError(
            "`subspace.pooling` is 'span', but steered texts have no spans; "
            "use mean or last pooling"
        )
    if study.interchange and study.concepts[str(study.interchange.concept)].values:
        raise ValueError(
            "`interchange` needs a negative and a positive side, but the concept "
            f"{study.interchange.concept!r} has `values`; use `manifold`"
        )


def _check_manifold(study: StudySchema) -> None:
    manifold = study.manifold
    steering_path = study.steering.path if study.steering else None
    if manifold is None:
        if steering_path:
            raise ValueError("`steering.path` needs a `manifold` section")
        return
    concept = study.concepts[str(manifold.concept)]
    values = concept.values or []
    if len(values) < MIN_MANIFOLD_VALUES:
        raise ValueError(
            f"`manifold` needs a concept with {MIN_MANIFOLD_VALUES} or more `values`, "
            f"and {manifold.concept!r} has {len(values)}"
        )
    if manifold.answers and len(manifold.answers) != len(values):
        raise ValueError(
            f"give one of `manifold.answers` for each of the {len(values)} values, "
            f"got {len(manifold.answers)}"
        )
    if study.subspace.pooling == "span" and not concept.templates:
        raise ValueError(
            f"span pooling of a manifold needs `templates` in `concepts.{manifold.concept}`"
        )
    if not manifold.answers:
        unused_keys = ["endpoints", "geometries", "prompts"]
        if not steering_path:
            unused_keys.append("steps")
        manifold.reject_keys(unused_keys, "needs `manifold.answers`", "manifold.")
        if not (steering_path or study.data):
            raise ValueError("`manifold` needs `answers`, `data` or `steering.path` to act on")
    _check_manifold_paths(study, manifold, values)


def _check_manifold_paths(study: StudySchema, manifold: ManifoldConfig, values: list[str]) -> None:
    endpoints = list(manifold.endpoints or ())
    steering = study.steering
    if steering and steering.path:
        if steering.concept != manifold.concept:
            raise ValueError(
                f"`steering.path` needs the same concept as `manifold`, {manifold.concept!r}, "
                f"got {steering.concept!r}"
            )
        if steering.path.geometry == "pullback" and not manifold.answers:
            raise ValueError("`steering.path.geometry: pullback` needs `manifold.answers`")
        endpoints.append((steering.path.start, steering.path.end))
    for path_endpoints in endpoints:
        for value in path_endpoints:
            if value not in values:
                raise ValueError(
                    f"a path ends at {value!r}, which is not one of the concept's `values`. "
                    f"{format_suggestion(value, values)}"
                )


def _check_stage_two_settings(study: StudySchema) -> None:
    study.check_applicable_settings(
        study.concepts,
        uses_span_pooling=study.subspace.pooling == "span",
        has_manifold=study.manifold is not None,
    )
    study.effect.reject_keys(["scale"], "is set for each concept here", "effect.")
    study.with_concept_scales().effect.build_estimator_arguments()  # raises if no scale can apply
    if study.data:
        return
    for name, concept in study.concepts.items():
        concept.reject_keys(["scale"], "needs `data`", f"concepts.{name}.")
    study.reject_keys(["sensitivity", "panel"], "needs `data`")
    unused_keys = list(EffectConfig.model_fields)
    if study.steering or study.manifold:  # these pass the verdict gate too
        unused_keys.remove("allow_rejected")
    study.effect.reject_keys(unused_keys, "needs `data`", "effect.")


def _is_interchanged_at_span(study: StudySchema, concept: str) -> bool:
    interchange = study.interchange
    if interchange is None or interchange.concept != concept:
        return False
    if interchange.position == "span":
        return True
    sweep_positions = interchange.sweep.positions if interchange.sweep else None
    return isinstance(sweep_positions, list) and "span" in sweep_positions


def _check_span_settings(study: StudySchema) -> None:
    if study.subspace.pooling == "span":
        if study.data and not study.data.span:
            raise ValueError("span pooling needs `data.span`, the column of phrases to read")
        return
    for name, concept in study.concepts.items():
        if not _is_interchanged_at_span(study, name):
            concept.reject_keys(["span"], "needs `subspace.pooling: span`", f"concepts.{name}.")


def _check_nuisance_names(study: StudySchema) -> None:
    for name, concept in study.concepts.items():
        for nuisance in concept.get_nuisance_columns():
            if nuisance in study.nuisance_models:
                raise ValueError(
                    f"{nuisance!r} names a nuisance of {name} and a nuisance model; "
                    f"rename `nuisance_models.{nuisance}`"
                )


def _check_stored_embeddings(study: StudySchema) -> None:
    for key, spec in study.table_specs.items():
        if not spec.embeddings:
            raise ValueError(f"give `{key}.embeddings` too: every table needs them, or none")
    reason = "needs a model, and this study has files of embeddings"
    model_keys = ["model", "interchange", "steering"]
    if study.cache:
        model_keys.append("cache")
    study.reject_keys(model_keys, reason)
    site_keys = ["layers", "best_layers", "component", "head", "pooling"]
    study.subspace.reject_keys(site_keys, reason, "subspace.")
    if study.manifold:
        study.manifold.reject_keys(["answers"], reason, "manifold.")
    if study.sensitivity:
        study.sensitivity.reject_keys(["layers"], reason, "sensitivity.")
