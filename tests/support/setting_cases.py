"""One case for each key of the study file, of the Hydra analyses and of the script steps."""

import re
from functools import partial
from operator import neg

import numpy as np
import pandas as pd
from front_ends import SITE, SIZES
from setting_expectations import (
    Case,
    Equals,
    FromBaseline,
    FromInputs,
    MatchesApi,
    Raises,
    ReachesCall,
    RunOutput,
    add_base,
    nest_cases,
)
from setting_references import (
    ANSWER_WORDS,
    EffectReference,
    build_task,
    compute_log_probabilities,
    encode_sides,
    expect_classifier_scores,
    expect_interchange,
    expect_isolation,
    expect_mean_answer_gap,
    expect_paths,
    expect_rewrites,
    expect_route_rewrites,
    expect_spectrum,
    expect_stability,
    expect_sweep,
    expect_text_spectrum,
    expect_treated_series,
    fit_default_subspace,
    fit_size_manifold,
    load_activations,
    load_encoder,
    read_column,
    read_pair_texts,
)
from tiny import sample_sentences

import causalab_concepts as cc

# The study that every case of the study file starts from, and overrides that several cases need.
MINIMAL_STUDY = {
    "model": {"name": "lm"},
    "subspace": SITE | {"splits": 4},
    "concepts": {"a": {"pairs": "pairs.csv"}},
    "cache": False,
    "paper": False,
}
PANEL = {"unit": "unit", "time": "week", "treated": 0, "start": 3, "aggregate": "mean"}
ANSWERS = {"negative_answer": " is", "positive_answer": " are"}
STEERING = {"texts": "texts.csv", "doses": [3], "mode": "continue", "max_new_tokens": 4}
ENDPOINTS = {"start": "small", "end": "big"}
WITH_DATA = {"data": {"path": "data.csv"}, "effect": {"repeats": 1}}
WITH_SECOND_CONCEPT = {"concepts.b": {"pairs": "colours.csv"}}
WITH_MANIFOLD = {
    "concepts.a": {"values": SIZES, "texts": "sizes.csv", "context": "context"},
    "subspace.k_features": 2,
    "manifold": {"answers": ANSWER_WORDS, "steps": 4},
}
WITH_PATH = WITH_MANIFOLD | {"steering": STEERING | {"doses": [0.5], "path": ENDPOINTS}}
WITH_NUISANCE_MODEL = {"nuisance_models.a": {"name": "judge"}}
WITH_CLASSIFIER = {"classifiers": {"a": {"name": "judge"}}}
WITH_EMBEDDINGS = {
    "model": None,
    "subspace": None,
    "concepts.a.embeddings": ["negative.npy", "positive.npy"],
}
WITH_SENSITIVITY = {"sensitivity": {"controls": [], "linearity": False}}
WITH_PLACEBO_PAIRS = {"concepts.a.positive": "worse", "concepts.a.pairs": "placebo.csv"}
WITH_REGION = {"position": "x", "template": "{x}"}
WITH_ISOLATION = {"isolate": {"pairs": "colours.csv"}, "isolate_answers": [" was", " were"]}
RIDGE = "sklearn.linear_model.Ridge"
COLOUR_CONTROL = {"c": {"pairs": "colours.csv"}}

DIAGNOSTICS = "concepts.*.diagnostics"
SCORED_PAIR_COUNT = f"{DIAGNOSTICS}.alignment.score_correlation.pairs"
FULL_SWAP = "interchange.*.full.log_odds_ratio"
REJECTED_VERDICT = Equals("concepts.*.verdict", "none")
STUDY_REFERENCE = EffectReference(has_texts=True, fit_options={"splits": 4})
HYDRA_REFERENCE = EffectReference(has_texts=True, fit_options={})
STEP_REFERENCE = EffectReference(has_texts=False, fit_options={"splits": 4})

FILE_CASES = {
    "sheet": Case("first", Raises("is for workbooks")),
    "encoding": Case("utf-16", Raises("is not utf-16 text")),
}
DECIMAL_REFUSAL = Raises("must hold numbers")


def build_model_cases(section, base, name_expectation):
    return {
        f"{section}.name": Case("other", name_expectation, base),
        f"{section}.revision": Case("v2", ReachesCall("loading with revision"), base),
        f"{section}.trust_remote_code": Case(
            True, ReachesCall("loading with trust_remote_code"), base
        ),
    }


def build_covariates(name, convert=lambda column: column):
    return {"covariates": convert(read_column(name)).to_frame()}


def compute_outcome_mean(column="outcome", weights=None):
    return np.average(read_column(column), weights=weights and read_column(weights))


def build_data_cases(reference, concept):
    labels = {concept: "label"}

    def build_label_options():
        return {
            "labels": {"concept": read_column("label").astype(float)},
            "label_probability": read_column("chance"),
        }

    def build_text_options():
        texts = read_column("longer")
        # A script step is given its activations, whatever the texts are.
        activations = load_encoder().encode(texts) if reference.has_texts else None
        return {"texts": texts, "activations": activations}

    def compute_success_rate():
        return read_column("label").sum() / read_column("tries").sum()

    return {
        **FILE_CASES,
        "decimal": Case(",", DECIMAL_REFUSAL),
        "path": Case("fewer.csv", Equals("stage2.rows", 200)),
        "text": Case("longer", reference.expect_effect(build_text_options)),
        "outcome": Case(
            "other", FromInputs("stage2.outcome_mean", partial(compute_outcome_mean, "other"))
        ),
        "covariates": Case(["other"], reference.expect_effect(partial(build_covariates, "other"))),
        "categorical": Case(
            ["kind"],
            reference.expect_effect(
                partial(build_covariates, "kind", lambda column: column.astype(str))
            ),
            {"covariates": ["kind"]},
        ),
        "numeric": Case(["code"], reference.expect_effect(partial(build_covariates, "code"))),
        "missing": Case(
            [2],
            FromInputs("columns.Observations.1.missing", lambda: read_column("kind").eq(2).sum()),
            {"covariates": ["kind"]},
        ),
        "valid_values": Case(
            {"kind": [2]},
            Equals("columns.Observations.1.missing", 0),
            {"covariates": ["kind"], "missing": [2]},
        ),
        "cluster": Case(
            "shop", reference.expect_effect(lambda: {"cluster": read_column("shop").astype(str)})
        ),
        "weights": Case(
            "weight",
            FromInputs("stage2.outcome_mean", partial(compute_outcome_mean, weights="weight")),
        ),
        "fixed_effects": Case(
            "shop",
            reference.expect_effect(lambda: {"fixed_effects": read_column("shop").astype(str)}),
        ),
        "subgroup": Case(
            "half",
            reference.expect_analysis(
                "subgroups", lambda effect: cc.subgroup_effects(effect, read_column("half"))
            ),
        ),
        "moderators": Case(
            "other",
            reference.expect_analysis(
                "moderator/other", lambda effect: cc.moderator_effects(effect, read_column("other"))
            ),
        ),
        "trials": Case(
            "tries", FromInputs("stage2.outcome_mean", compute_success_rate), {"outcome": "label"}
        ),
        "levels": Case(
            {"word": ["good", "bad"]},
            FromBaseline("effects.*.per_edit.estimate", neg),
            {"outcome": "word", "levels": {"word": ["bad", "good"]}},
        ),
        "labels": Case(labels, Equals("effects.*.measurement.labels", 240)),
        "label_probability": Case(
            "chance", reference.expect_effect(build_label_options), {"labels": labels}
        ),
        "label_sheet": Case(
            "sheet.csv", Equals("effects.*.measurement.labels", 120), {"text": "text"}
        ),
        "span": Case("word", Raises("needs `subspace.pooling: span`")),
        "label_sheet_options.decimal": Case(
            ",", DECIMAL_REFUSAL, {"label_sheet": "sheet.csv", "text": "text"}
        ),
        **add_base(
            {"label_sheet": "sheet.csv", "text": "text"},
            nest_cases("label_sheet_options", FILE_CASES),
        ),
    }


def build_effect_cases(reference):
    return {
        "controls": Case("outcome", reference.expect_effect(controls="outcome")),
        "learner": Case(RIDGE, reference.expect_effect(learner=RIDGE)),
        "learner_options": Case(
            {"alpha": 99},
            reference.expect_effect(learner=RIDGE, learner_options={"alpha": 99}),
            {"learner": RIDGE},
        ),
        "penalty": Case(
            99, reference.expect_effect(learner="ridge", penalty=99), {"learner": "ridge"}
        ),
        "folds": Case(3, reference.expect_effect(folds=3)),
        "repeats": Case(2, Equals("stage2.theta_by_split.#", 2)),
        "pair_uncertainty": Case("none", Equals("effects.*.per_edit.se_pairs", 0)),
        "min_overlap": Case(0.99, Raises("Poor overlap")),
        "export_residual": Case(
            False, Equals(lambda output: (output.directory / "residual.npy").exists(), False)
        ),
        "scale": Case("binary", reference.expect_effect(scale="binary")),
    }


def estimate_colour_control():
    subspaces = {"a": fit_default_subspace(), "c": fit_default_subspace("colours.csv")}
    return STUDY_REFERENCE.estimate(subspaces)["c"].per_edit.estimate


def estimate_with_other_model():
    encoder = cc.Encoder("other", [0, 1, 2, "last"], "last", progress=False)
    sides = read_pair_texts()
    subspace = cc.fit_subspace(*encode_sides(sides, encoder), texts=sides, layers="best")
    activations = load_encoder("other", subspace.source.layers[0]).encode(read_column("text"))
    return STUDY_REFERENCE.estimate(subspace, activations).per_edit.estimate


def build_sensitivity_cases(reference):
    return {
        "k_features": Case([2], reference.expect_specification(k=2)),
        "layers": Case([0], reference.expect_specification(layer=0)),
        "methods": Case(["pca"], reference.expect_specification(method="pca")),
        "models": Case(
            ["other"],
            MatchesApi("analyses.specifications.table.1.estimate", estimate_with_other_model),
        ),
        "learners": Case([RIDGE], reference.expect_specification(learner=RIDGE)),
        "controls": Case(["covariates"], reference.expect_specification(controls="covariates")),
        "confounding": Case(
            0.1,
            reference.expect_analysis(
                "confounding", lambda effect: cc.confounding_bounds(effect, 0.1), "bound_low"
            ),
        ),
        "linearity": Case(True, reference.expect_analysis("linearity/*", cc.dose_response_curve)),
        "matching": Case(True, reference.expect_analysis("matching/*", cc.matching)),
        "transport": Case(True, reference.expect_analysis("transport/*", cc.transport)),
        "negative_controls": Case(
            COLOUR_CONTROL,
            MatchesApi("analyses.negative_controls.table.0.estimate", estimate_colour_control),
        ),
    }


PANEL_CASES = {
    "unit": Case("team", expect_treated_series(unit="team")),
    "time": Case("day", expect_treated_series(time="day")),
    "treated": Case(1, expect_treated_series(treated=1)),
    "aggregate": Case("sum", expect_treated_series(aggregate="sum")),
    "start": Case(4, Equals("analyses.synthetic_control.gaps.post", [False] * 4 + [True] * 2)),
    "estimators": Case(
        ["synthetic_control"],
        Equals(lambda output: list(output.select("analyses")), ["synthetic_control"]),
    ),
    "concept": Case("b", Raises("set `panel.concept`")),
}


def build_stage_two_cases(reference, concept):
    """Return the cases of the sections that all three front ends share."""
    return {
        **nest_cases("data", build_data_cases(reference, concept)),
        **nest_cases("effect", build_effect_cases(reference)),
        **nest_cases("sensitivity", build_sensitivity_cases(reference), WITH_SENSITIVITY),
        **nest_cases("panel", PANEL_CASES, {"panel": PANEL}),
    }


HEAD_SITE = {"layer": 1, "component": "attention_heads", "head": 1}
SWEEP_CASES = {
    "layers": Case([1], expect_sweep(layers=[1])),
    "positions": Case(["all"], expect_sweep(positions=["all"])),
    "k": Case([2], expect_sweep(ks=[2])),
    "methods": Case(["full"], expect_sweep(method=["full"])),
    "component": Case("attention", expect_sweep(component="attention")),
    "head": Case(
        "each",
        expect_sweep(component="attention_heads", head="each"),
        {"component": "attention_heads"},
    ),
    "control": Case(True, expect_sweep("selectivity", control=True)),
}
# The keys that the study file's `interchange` section shares with `concept_interchange`.
INTERCHANGE_CASES = {
    "negative_answer": Case(" was", expect_interchange(answers=(" was", " are"))),
    "positive_answer": Case(" was", expect_interchange(answers=(" is", " was"))),
    # The two sides of a pair are equal up to their last token, so an earlier swap does nothing.
    "position": Case(-2, Equals(FULL_SWAP, 0)),
    "template": Case("nothing {x}", Raises("does not fit"), WITH_REGION),
    "whole_regions": Case(True, expect_interchange(whole_regions=True, **WITH_REGION), WITH_REGION),
    "isolate": Case(
        {"pairs": "placebo.csv", "positive": "worse"},
        expect_isolation([" was", " were"], "placebo.csv", ["negative", "worse"]),
        WITH_ISOLATION,
    ),
    "isolate_answers": Case([" were", " was"], expect_isolation([" were", " was"]), WITH_ISOLATION),
    "together": Case(
        [HEAD_SITE],
        MatchesApi(
            "interchange.*.together.log_odds_ratio",
            lambda: cc.swap_sites(build_task(), [cc.Site(**HEAD_SITE)]).log_odds_ratio,
        ),
        {"together": [{"layer": 0}]},
    ),
    **nest_cases("sweep", SWEEP_CASES, {"sweep": {"layers": [0]}}),
}
# The keys that the study file's `steering` section shares with `concept_steering`.
STEERING_CASES = {
    "doses": Case([5], expect_rewrites(doses=[5])),
    "scope": Case("prompt", expect_rewrites(scope="prompt")),
    "max_new_tokens": Case(2, expect_rewrites(max_new_tokens=2)),
    "fluency_budget": Case(9, Equals("steering.*.fluency_budget", 9)),
    **build_model_cases("classifiers.a", WITH_CLASSIFIER, expect_classifier_scores("other")),
    "classifiers.a.label": Case(
        "LABEL_0", expect_classifier_scores(label="LABEL_0"), WITH_CLASSIFIER
    ),
}


def read_widest_figure_inches(output):
    widths = []
    for path in output.directory.glob("paper/figures/*.svg"):
        widths.append(float(re.search(r'width="([\d.]+)pt"', path.read_text())[1]) / 72)
    return max(widths)


def read_long_pair_texts(key="index", side="side", text="text"):
    table = pd.read_csv("long.csv").pivot(index=key, columns=side, values=text)
    return table["negative"].tolist(), table["positive"].tolist()


def encode_phrases(texts, phrases):
    """Return the activations at the last occurrence of each text's phrase."""
    spans = []
    for text, phrase in zip(texts, phrases, strict=True):
        start = text.rindex(phrase)
        spans.append((start, start + len(phrase)))
    return cc.Encoder("lm", [1], "span", progress=False).encode(texts, spans=spans)


def encode_pair_spans():
    negative, positive = read_pair_texts(columns=["negative", "better"])
    stems = read_column("word", "pairs.csv").tolist()
    return encode_phrases(negative, stems), encode_phrases(positive, positive)


def build_whole_text_span_options():
    """Return the edited words' subspace, and the activations of spans that cover each text."""
    sides = read_pair_texts()
    negative = encode_phrases(sides[0], ["bad"] * 40)
    positive = encode_phrases(sides[1], ["good"] * 40)
    texts = read_column("text").tolist()
    subspace = cc.fit_subspace(negative, positive, texts=sides, splits=4)
    return {"subspace": subspace, "activations": encode_phrases(texts, texts)}


def build_transport_options():
    sides = encode_sides(read_pair_texts())
    return {"steering_map": cc.gaussian_transport(fit_default_subspace(), *sides)}


def build_region_options():
    return {"regions": {"x": tuple(read_pair_texts())}}


def compare_method(name, options=None):
    (cell,) = cc.compare_methods(build_task(), 1, methods=[name], options=options)
    return cell.log_odds_ratio


def compute_randomised_dose():
    result = cc.randomised_dose("lm", fit_default_subspace(), read_column("text"), " is", " are")
    return result.randomised.estimate


def compute_rated_effect():
    return cc.rated_effect(fit_default_subspace(), read_column("rating", "pairs.csv")).estimate


def compute_nuisance_correlation(values):
    subspace = cc.fit_subspace(*encode_sides(read_pair_texts()), nuisances={"n": values}, splits=4)
    return subspace.diagnostics.nuisances["n"].correlation


def compute_scorer_correlation():
    negative, positive = map(cc.Scorer("other"), read_pair_texts())
    return compute_nuisance_correlation(positive - negative)


def count_pairs_within(max_length):
    """Count the pairs whose last word, in which they differ, survives truncation."""
    return sum(len(text.split()) <= max_length for text in read_column("negative", "pairs.csv"))


def count_template_pairs():
    table = cc.fill_templates(build_templates(16), SIZES)
    codes = [SIZES.index(value) for value in table["value"]]
    return len(cc.pair_values(codes, table["context"])[0])


def count_pairs_without_context():
    codes = [SIZES.index(value) for value in read_column("value", "sizes.csv")]
    return len(cc.pair_values(codes)[0])


def build_templates(count):
    return [sentence + " {}" for sentence in sample_sentences(count)]


def has_two_best_layers(output):
    """Return whether the chosen layers are the two with the largest separation."""
    separation = output.select("layer_separation.a")
    best = sorted(separation, key=separation.get)[-2:]
    return set(map(str, output.select("layers"))) == set(best)


def list_original_texts(file_name, column):
    """Return the texts of a table, once for the dose 0 and once for the other dose."""
    return np.repeat(read_column(column, file_name), 2)


def compute_das_cosines():
    options = {"steps": 2, "task": build_task(answers=(None, None))}
    subspace = cc.fit_subspace(
        *encode_sides(read_pair_texts()), method="das", options=options, splits=2
    )
    return subspace.diagnostics.stability.cosines


MODEL_CASES = {
    "device": Case("nowhere", Raises("Cannot use device")),
    "precision": Case("bfloat16", Equals("concepts.a.source.dtype", "bfloat16")),
    "check_precision": Case(False, Equals("notes.#", 0), {"precision": "bfloat16"}),
    "max_length": Case(7, FromInputs("inputs.pairs.a.used", partial(count_pairs_within, 7))),
    "long_texts": Case(
        "pool", expect_text_spectrum(max_length=7, long_texts="pool"), {"max_length": 7}
    ),
    "chat_template": Case(True, expect_text_spectrum(chat_template=True)),
    "chat_template_kwargs": Case(
        {"mode": "new"}, Raises("sets 'mode' to 'new'"), {"chat_template": True}
    ),
    "prompt": Case("we saw ", expect_text_spectrum(prompt="we saw ")),
    "prompt_name": Case("query", Raises("defines no prompts")),
    # A remote run gives the same numbers. Only the fingerprint of the weights differs.
    "remote": Case("local"),
    "ray": Case(True, ReachesCall("on Ray: 2")),
    "workers": Case(3, ReachesCall("on Ray: 3"), {"ray": True}),
    "batch_tokens": Case(77, ReachesCall("budget of 77")),
}
SUBSPACE_CASES = {
    "method": Case("pca", expect_stability(method="pca")),
    "k_features": Case(2, Equals("concepts.a.k", 2)),
    "layers": Case([0], expect_text_spectrum(layers=[0])),
    "pooling": Case("mean", expect_text_spectrum(pooling="mean")),
    "options": Case(
        {"steps": 2},
        MatchesApi(f"{DIAGNOSTICS}.stability.cosines", compute_das_cosines),
        {"method": "das", "options": {"steps": 1}, "splits": 2},
    ),
    "best_layers": Case(2, Equals(has_two_best_layers, True), {"layers": "auto"}),
    "per_layer": Case(True, Equals("concepts.a.layers.#", 2), {"layers": [0, 1]}),
    "component": Case("mlp", expect_text_spectrum(component="mlp")),
    "head": Case(
        1,
        expect_text_spectrum(component="attention_heads", head=1),
        {"component": "attention_heads"},
    ),
    "normalize": Case(True, expect_text_spectrum(normalize=True)),
    "splits": Case(5, expect_stability(splits=5)),
}
WIDE_PAIR_CASES = {
    **FILE_CASES,
    "decimal": Case(",", DECIMAL_REFUSAL, {"score": "rating"}),
    "pairs": Case("colours.csv", expect_text_spectrum(partial(read_pair_texts, "colours.csv"))),
    "negative": Case(
        "worse", expect_text_spectrum(partial(read_pair_texts, columns=["worse", "positive"]))
    ),
    "positive": Case(
        "better", expect_text_spectrum(partial(read_pair_texts, columns=["negative", "better"]))
    ),
    "group": Case("half", Equals(f"{DIAGNOSTICS}.stability.groups.1.pairs", 20)),
    "cluster": Case("set", Equals(f"{DIAGNOSTICS}.units", 20)),
    "score": Case("rating", Equals(SCORED_PAIR_COUNT, 40)),
    "outcome": Case(
        "rating", MatchesApi("analyses.rated_pairs.table.0.estimate", compute_rated_effect)
    ),
    "nuisances": Case(
        ["rating"],
        MatchesApi(
            f"{DIAGNOSTICS}.nuisances.rating.correlation",
            lambda: compute_nuisance_correlation(read_column("rating", "pairs.csv")),
        ),
    ),
    "missing": Case([3], Equals(SCORED_PAIR_COUNT, 38), {"score": "set"}),
    "valid_values": Case(
        {"set": [3]}, Equals(SCORED_PAIR_COUNT, 40), {"score": "set", "missing": [3]}
    ),
}
LONG_PAIR_CASES = {
    "pair_key": Case("turned", expect_text_spectrum(partial(read_long_pair_texts, key="turned"))),
    "side": Case("flipped", Equals(f"{DIAGNOSTICS}.wording.only", "replacing “good” with “bad”")),
    "text": Case("longer", expect_text_spectrum(partial(read_long_pair_texts, text="longer"))),
}
MULTIVALUED_CASES = {
    "values": Case(SIZES[::-1], expect_paths(order=SIZES[::-1])),
    "value": Case("turned", expect_paths(column="turned")),
    "context": Case(None, MatchesApi("inputs.pairs.a.used", count_pairs_without_context)),
    "texts": Case("pairs.csv", Raises("no column")),
}
STUDY_INTERCHANGE_CASES = {
    **INTERCHANGE_CASES,
    "compare_methods": Case(
        ["pca"],
        MatchesApi("interchange.a.methods.0.log_odds_ratio", partial(compare_method, "pca")),
    ),
    "method_options": Case(
        {"das": {"steps": 3}},
        MatchesApi(
            "interchange.a.methods.0.log_odds_ratio",
            partial(compare_method, "das", {"das": {"steps": 3}}),
        ),
        {"compare_methods": ["das"], "method_options": {"das": {"steps": 1}}},
    ),
    "regions": Case(
        {"x": ["negative", "positive"]},
        expect_interchange(build_region_options, position="x"),
        {"position": "x", "regions": {"x": "word"}},
    ),
    "negative_answer.column": Case(
        "other_high",
        expect_interchange(answers=(" was", " are")),
        {"negative_answer": {"column": "low"}},
    ),
    "positive_answer.column": Case(
        "other_high",
        expect_interchange(answers=(" is", " was")),
        {"positive_answer": {"column": "high"}},
    ),
}
STUDY_STEERING_CASES = {
    **STEERING_CASES,
    **FILE_CASES,
    "decimal": Case(",", Raises("only texts")),
    "texts": Case(
        "fewer.csv",
        FromInputs("rewrites.csv:original", partial(list_original_texts, "fewer.csv", "text")),
    ),
    "text": Case(
        "longer",
        FromInputs("rewrites.csv:original", partial(list_original_texts, "texts.csv", "longer")),
    ),
    "map": Case("gaussian_transport", expect_rewrites(build_transport_options)),
    "mode": Case("rewrite", expect_rewrites(mode="rewrite")),
    "instruction": Case(
        "again {text}",
        expect_rewrites(mode="rewrite", instruction="again {text}"),
        {"mode": "rewrite"},
    ),
    "respondents": Case(8, Equals("assignment.csv:#", 8)),
    **build_model_cases(
        "fluency_model", {"fluency_model": {"name": "lm"}}, expect_rewrites(fluency_model="other")
    ),
}
MANIFOLD_CASES = {
    "periodic": Case(True, expect_paths(periodic=True)),
    "smoothing": Case(1, expect_paths(smoothing=1)),
    "answers": Case(ANSWER_WORDS[::-1], expect_paths(answers=ANSWER_WORDS[::-1])),
    "endpoints": Case([["small", "big"]], expect_paths(endpoints=[("small", "big")])),
    "geometries": Case(["linear"], expect_paths(geometries=["linear"])),
    "steps": Case(5, expect_paths(steps=5)),
    "prompts": Case(2, expect_paths(prompts=2)),
}
OTHER_EMBEDDINGS = ["negative_other.npy", "positive_other.npy"]


def build_other_embeddings_options():
    sides = [load_activations(f"{side}.npy") for side in ("negative", "positive")]
    subspace = cc.fit_subspace(*sides, texts=read_pair_texts())
    return {"subspace": subspace, "activations": load_activations("acts_other.npy")}


def build_path_cases(file_name, steps):
    expect_route = partial(expect_route_rewrites, file_name, steps)
    return {
        "start": Case("old", expect_route(start="old")),
        "end": Case("new", expect_route(end="new")),
        "geometry": Case("linear", expect_route(geometry="linear")),
    }


def compute_colour_gap():
    data = pd.read_csv("data.csv")
    activations = load_encoder().encode(data["text"])
    subspace = fit_default_subspace("colours.csv")
    return cc.synthetic_control(
        data, outcome="outcome", activations=activations, subspace=subspace, **PANEL
    ).concept_gap


STUDY_CASES = {
    **add_base(WITH_DATA, build_stage_two_cases(STUDY_REFERENCE, "a")),
    "data.label_sheet": Case("sheet.csv", Equals("effects.*.measurement.labels", 120), WITH_DATA),
    "data.span": Case(
        "text",
        STUDY_REFERENCE.expect_effect(build_whole_text_span_options),
        WITH_DATA | {"subspace.pooling": "span", "data.span": "word"},
    ),
    "data.embeddings": Case(
        "acts_other.npy",
        STUDY_REFERENCE.expect_effect(build_other_embeddings_options),
        WITH_EMBEDDINGS | WITH_DATA | {"data.embeddings": "acts.npy"},
    ),
    "effect.allow_rejected": Case(
        True, Equals("effects.*.exploratory", True), WITH_DATA | WITH_PLACEBO_PAIRS
    ),
    "effect.scale": Case("binary", Raises("is set for each concept"), WITH_DATA),
    "panel.concept": Case(
        "b",
        MatchesApi("analyses.synthetic_control.table.0.concept_gap", compute_colour_gap),
        WITH_DATA | WITH_SECOND_CONCEPT | {"panel": PANEL | {"concept": "a"}},
    ),
    # Stage 1 draws only figures of half the text's width.
    "paper.width": Case(5, Equals(read_widest_figure_inches, 5 / 2), {"paper": {}}),
    "paper.archive_data": Case(
        True,
        Equals(lambda output: "files/1/data.csv" in output.list_archive_files(), True),
        WITH_DATA | {"paper": {}},
    ),
    "title": Case("A title", Equals(RunOutput.read_title, "A title")),
    "seed": Case(1, expect_stability(seed=1)),
    "cache": Case(True, Equals(RunOutput.has_cache, True)),
    **build_model_cases("model", {}, expect_text_spectrum(model="other")),
    **nest_cases("model", MODEL_CASES),
    **nest_cases("subspace", SUBSPACE_CASES),
    **nest_cases("concepts.a", WIDE_PAIR_CASES),
    **nest_cases(
        "concepts.a", LONG_PAIR_CASES, {"concepts.a": {"pairs": "long.csv", "pair_key": "index"}}
    ),
    **nest_cases("concepts.a", MULTIVALUED_CASES, WITH_MANIFOLD | {"effect.allow_rejected": True}),
    "concepts.a.scale": Case("binary", STUDY_REFERENCE.expect_effect(scale="binary"), WITH_DATA),
    "concepts.a.span": Case(
        ["word", "better"],
        expect_spectrum(encode_pair_spans),
        {"subspace.pooling": "span", "concepts.a.positive": "better"},
    ),
    "concepts.a.embeddings": Case(
        OTHER_EMBEDDINGS,
        expect_spectrum(lambda: map(load_activations, OTHER_EMBEDDINGS)),
        WITH_EMBEDDINGS,
    ),
    "concepts.a.templates": Case(
        build_templates(16),
        MatchesApi("inputs.pairs.a.used", count_template_pairs),
        {"concepts.a": {"values": SIZES, "templates": build_templates(15)}},
    ),
    **build_model_cases(
        "nuisance_models.a",
        WITH_NUISANCE_MODEL,
        MatchesApi(f"{DIAGNOSTICS}.nuisances.a.correlation", compute_scorer_correlation),
    ),
    "nuisance_models.a.label": Case("LABEL_7", Raises("one of the labels"), WITH_NUISANCE_MODEL),
    **nest_cases("interchange", STUDY_INTERCHANGE_CASES, {"interchange": ANSWERS}),
    "interchange.label": Case(
        "LABEL_0",
        FromBaseline(FULL_SWAP, neg),
        {"model.name": "judge", "interchange.label": "LABEL_1"},
    ),
    "interchange.concept": Case(
        "b",
        Equals("interchange.b.pairs", 40),
        WITH_SECOND_CONCEPT | {"interchange": ANSWERS | {"concept": "a"}},
    ),
    "interchange.randomised_dose": Case(
        True,
        MatchesApi("interchange.a.dose_check.randomised.estimate", compute_randomised_dose),
        WITH_DATA | {"interchange": ANSWERS},
    ),
    **nest_cases("steering", STUDY_STEERING_CASES, {"steering": STEERING}),
    "steering.concept": Case(
        "b",
        expect_rewrites(lambda: {"subspace": fit_default_subspace("colours.csv")}),
        WITH_SECOND_CONCEPT | {"steering": STEERING | {"concept": "a"}},
    ),
    **nest_cases("steering.path", build_path_cases("texts.csv", steps=4), WITH_PATH),
    **nest_cases("manifold", MANIFOLD_CASES, WITH_MANIFOLD),
    "manifold.concept": Case(
        "b",
        Raises("3 or more `values`"),
        WITH_MANIFOLD | WITH_SECOND_CONCEPT | {"manifold.concept": "a"},
    ),
}

# In a Hydra case, the pseudo-key `cell` selects the variant of `save_subspace_cell`.
WITH_REJECTED_CELL = {"cell": "rejected"}
WITH_ROUTE = {"cell": "multivalued", "doses": [0.5], "path": ENDPOINTS}
CELL_CASES = {
    "subspace": Case("theirs", Raises("no subspace")),
    "allow_rejected": Case(True, REJECTED_VERDICT, WITH_REJECTED_CELL),
}


def build_curve_cases(estimate):
    """Return the cases of `manifold`. `estimate` takes `fit_manifold`'s options."""
    selector = "analyses.manifold_effect.table.estimate"
    return {
        "periodic": Case(True, MatchesApi(selector, partial(estimate, periodic=True))),
        "smoothing": Case(1, MatchesApi(selector, partial(estimate, smoothing=1))),
    }


def estimate_along_sizes(**options):
    texts = read_column("text", "sizes.csv")
    outcome = compute_log_probabilities(texts, " is")
    effect = cc.manifold_effect(outcome, load_encoder().encode(texts), fit_size_manifold(**options))
    return effect.table()["estimate"]


HYDRA_BASES = {
    "concept_dml": WITH_DATA,
    "concept_interchange": ANSWERS,
    "concept_steering": {"doses": [3], "n_prompts": 3, "max_new_tokens": 4},
}
HYDRA_CASES = {
    "concept_dml": {
        **CELL_CASES,
        **build_stage_two_cases(HYDRA_REFERENCE, "praise"),
        "data.label_sheet": Case("sheet.csv", Equals("effects.*.measurement.labels", 120)),
        "data.embeddings": Case("acts.npy", Raises("has its own model")),
        "effect.allow_rejected": Case(
            True, Equals("effects.*.exploratory", True), WITH_REJECTED_CELL
        ),
        "negative_answer": Case(
            " was", expect_mean_answer_gap(" was", " are"), {"data": None, **ANSWERS}
        ),
        "positive_answer": Case(
            " was", expect_mean_answer_gap(" is", " was"), {"data": None, **ANSWERS}
        ),
        **nest_cases(
            "manifold",
            build_curve_cases(estimate_along_sizes),
            {"cell": "multivalued", "data": None, "manifold": {}},
        ),
    },
    "concept_interchange": CELL_CASES | INTERCHANGE_CASES,
    "concept_steering": {
        **CELL_CASES,
        **STEERING_CASES,
        "map": Case("ablate_every_layer", expect_rewrites(steering_map="ablate_every_layer")),
        "n_prompts": Case(
            4,
            FromInputs(
                "rewrites.csv:original", lambda: list_original_texts("data.csv", "text")[:8]
            ),
        ),
        "answers": Case(
            ANSWER_WORDS,
            expect_paths(steps=20, endpoints=[("small", "big")], geometries=["linear", "spline"]),
            WITH_ROUTE,
        ),
        **nest_cases("path", build_path_cases("sizes.csv", steps=20), WITH_ROUTE),
    },
}

STEP_BASE = {
    "negative": "negative.safetensors",
    "positive": "positive.safetensors",
    "acts": "acts.safetensors",
    "outcome": "rows.json",
    "splits": 4,
    "data": {"outcome": "outcome"},
    "effect": {"repeats": 1},
}
WITH_CONTROL = {
    "control_negative": "control_negative.safetensors",
    "control_positive": "control_positive.safetensors",
}
PAIR_LABELS = [[0, 1, 2, 3] * 10, [4] * 40]
WITH_PAIR_LABELS = {"labels": PAIR_LABELS, "k": 2, "effect.allow_rejected": True}
DATASET = [
    {
        "base_answer": " is",
        "cf_answer": " are",
        "input": f"a {index}",
        "counterfactual_inputs": [f"b {index}"],
    }
    for index in range(40)
]
WITH_DATASET = {"values": [" is", " are"], "dataset": DATASET}
# The positive texts are longer by 0 to 6 words.
UNEQUAL_TEXTS = [
    [f"{index} 0" for index in range(40)],
    [f"{index} {'a ' * (index % 7)}1" for index in range(40)],
]
CONTROL_TEXTS = [[f"{index} red" for index in range(40)], [f"{index} blue" for index in range(40)]]


def expect_harvest_spectrum(negative_stem, positive_stem):
    file_names = [f"{negative_stem}.safetensors", f"{positive_stem}.safetensors"]
    return expect_spectrum(lambda: map(load_activations, file_names))


def expect_control_estimate(negative_stem, positive_stem, control_texts=None):
    def estimate_control():
        sides = [load_activations(f"{stem}.safetensors") for stem in ("negative", "positive")]
        control_sides = [
            load_activations(f"{stem}.safetensors") for stem in (negative_stem, positive_stem)
        ]
        subspaces = {
            "concept": cc.fit_subspace(*sides, splits=4),
            "control": cc.fit_subspace(*control_sides, texts=control_texts, splits=4),
        }
        texts = read_column("text") if control_texts else None
        effect = STEP_REFERENCE.estimate(
            subspaces, load_activations("acts.safetensors"), texts=texts, allow_rejected=True
        )
        return effect["control"].per_edit.estimate

    return MatchesApi("analyses.negative_controls.table.0.estimate", estimate_control)


def compute_length_correlation():
    sides = encode_sides(read_pair_texts())
    return (
        cc.fit_subspace(*map(np.asarray, sides), texts=UNEQUAL_TEXTS, splits=4)
        .diagnostics.nuisances["length"]
        .correlation
    )


def build_constant_basis_options():
    basis = np.ones((32, 1))
    subspace = cc.fit_subspace(*map(STEP_REFERENCE.encode, read_pair_texts()), method=basis)
    return {"subspace": subspace, "allow_rejected": True}


def estimate_along_pair_labels(**options):
    sides = [load_activations(f"{side}.safetensors") for side in ("negative", "positive")]
    subspace = cc.fit_subspace(*sides, 2, labels=PAIR_LABELS, splits=4)
    manifold = cc.fit_manifold(
        np.concatenate(sides),
        np.concatenate(PAIR_LABELS),
        subspace=subspace,
        allow_rejected=True,
        **options,
    )
    activations = load_activations("acts.safetensors")
    return cc.manifold_effect(read_column("outcome"), activations, manifold).table()["estimate"]


STEP_CASES = {
    **build_stage_two_cases(STEP_REFERENCE, "concept"),
    "negative": Case(
        "control_negative.safetensors", expect_harvest_spectrum("control_negative", "positive")
    ),
    "positive": Case(
        "control_positive.safetensors", expect_harvest_spectrum("negative", "control_positive")
    ),
    "acts": Case("negative.safetensors", Raises("240 rows for 40")),
    "outcome": Case([{"outcome": 1}], Raises("1 rows")),
    "texts": Case(
        UNEQUAL_TEXTS,
        MatchesApi(f"{DIAGNOSTICS}.nuisances.length.correlation", compute_length_correlation),
    ),
    "groups": Case([0, 1] * 20, Equals(f"{DIAGNOSTICS}.stability.groups.1.pairs", 20)),
    "cluster": Case([index // 2 for index in range(40)], Equals(f"{DIAGNOSTICS}.units", 20)),
    "seed": Case(1, expect_stability(seed=1)),
    "labels": Case(
        PAIR_LABELS, Equals("concepts.*.directed", False), {"effect.allow_rejected": True}
    ),
    "k": Case(2, Equals("concepts.*.k", 2)),
    "method": Case("pca", expect_stability(method="pca")),
    "options": Case({"steps": 1}, Raises("takes no options")),
    "splits": Case(5, expect_stability(splits=5)),
    "autoencoder": Case(
        "nowhere/cfg.json", Raises("Cannot read the autoencoder.*nowhere"), {"method": "sae"}
    ),
    "dataset": Case(DATASET[1:], Raises("39 texts"), WITH_DATASET),
    "split": Case("test", Raises("no rows"), WITH_DATASET),
    "values": Case([" are", " is"], FromBaseline("effects.*.per_edit.estimate", neg), WITH_DATASET),
    "weight": Case(
        np.ones((32, 1)),
        STEP_REFERENCE.expect_effect(build_constant_basis_options),
        {"splits": None, "effect.allow_rejected": True},
    ),
    "column": Case(
        "other",
        FromInputs("stage2.outcome_mean", partial(compute_outcome_mean, "other")),
        {"data": None, "column": "outcome"},
    ),
    "covariates": Case(["other"], STEP_REFERENCE.expect_effect(partial(build_covariates, "other"))),
    "outcome_cluster": Case("shop", Equals("stage2.clusters", 40)),
    "control_negative": Case(
        "negative_other.safetensors",
        expect_control_estimate("negative_other", "control_positive"),
        WITH_CONTROL,
    ),
    "control_positive": Case(
        "negative_other.safetensors",
        expect_control_estimate("control_negative", "negative_other"),
        WITH_CONTROL,
    ),
    "control_texts": Case(
        CONTROL_TEXTS,
        expect_control_estimate("control_negative", "control_positive", CONTROL_TEXTS),
        WITH_CONTROL | {"data.text": "text"},
    ),
    **nest_cases(
        "manifold",
        build_curve_cases(estimate_along_pair_labels),
        WITH_PAIR_LABELS | {"manifold": {}},
    ),
    "data.path": Case("acts.npy", Raises("Another input")),
    "data.embeddings": Case("acts.npy", Raises("Another input")),
    "data.encoding": Case("utf-16", Raises("is for text files")),
    "data.decimal": Case(",", DECIMAL_REFUSAL, {"outcome": "spelled.json"}),
    "effect.allow_rejected": Case(
        True, Equals("effects.*.exploratory", True), {"positive": "noise.safetensors"}
    ),
    "effect.export_residual": Case(False, Raises("`decompose`")),
    "sensitivity.layers": Case([0], Raises("another harvest"), WITH_SENSITIVITY),
    "sensitivity.models": Case(["other"], Raises("another harvest"), WITH_SENSITIVITY),
    "sensitivity.negative_controls": Case(
        COLOUR_CONTROL, Raises("control_negative"), WITH_SENSITIVITY
    ),
}
