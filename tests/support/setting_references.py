"""Expected values for the settings' cases, from the input files and from the Python interface.

Everything here reads the files of `front_ends.write_files` in the working directory.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from front_ends import SITE, SIZES
from setting_expectations import FromInputs, MatchesApi
from tiny import build_model, build_tokenizer

import causalab_concepts as cc

ANSWER_WORDS = [" is", " are", " was", " were", " left"]


def read_column(name, file_name="data.csv"):
    return pd.read_csv(file_name)[name]


def read_pair_texts(file_name="pairs.csv", columns=("negative", "positive")):
    return [read_column(name, file_name).tolist() for name in columns]


@cache
def load_encoder(model="lm", layer=1):
    return cc.Encoder(model, [layer], "last", progress=False)


def encode_sides(sides, encoder=None):
    return [(encoder or load_encoder()).encode(texts) for texts in sides]


@cache
def fit_default_subspace(file_name="pairs.csv"):
    sides = read_pair_texts(file_name)
    return cc.fit_subspace(*encode_sides(sides), texts=sides, splits=4)


def load_activations(file_name):
    if file_name.endswith(".npy"):
        return np.load(file_name)
    return np.squeeze(safetensors.numpy.load_file(file_name)["acts"])


def expect_spectrum(load_sides):
    """Expect the first singular value's fraction of the pair differences' sum of squares."""

    def compute_fraction():
        negative, positive = (np.asarray(side, float) for side in load_sides())
        squares = np.linalg.svd(positive - negative, compute_uv=False) ** 2
        return squares[0] / squares.sum()

    return FromInputs("concepts.*.diagnostics.low_rank.spectrum.0", compute_fraction)


def expect_text_spectrum(read_sides=read_pair_texts, model="lm", **encoder_options):
    """Expect the spectrum of `read_sides()`, as an `Encoder` with these options encodes them."""

    def encode_texts():
        encoder = cc.Encoder(model, **SITE | encoder_options, progress=False)
        return encode_sides(read_sides(), encoder)

    return expect_spectrum(encode_texts)


def expect_stability(**options):
    """Expect the split-half cosines of `fit_subspace` with these options."""

    def compute_cosines():
        subspace = cc.fit_subspace(*encode_sides(read_pair_texts()), **{"splits": 4} | options)
        return subspace.diagnostics.stability.cosines

    return MatchesApi("concepts.*.diagnostics.stability.cosines", compute_cosines)


def select_effect(output):
    effect = output.select("effects.*")
    return [[effect[unit]["estimate"], effect[unit]["se"]] for unit in ("per_edit", "per_sd")]


def select_specification(output):
    row = output.select("analyses.specifications.table.1")
    return row["estimate"], row["overlap"]


@dataclass(frozen=True)
class EffectReference:
    """Calls of `estimate_effect` on data.csv, with the inputs that one front end has.

    Attributes:
        has_texts: False for a script step, which by default has only arrays of activations.
        fit_options: The options of `fit_subspace` with which the front end's subspace is fitted.
    """

    has_texts: bool
    fit_options: dict

    def encode(self, texts, layer=1):
        activations = load_encoder(layer=layer).encode(texts)
        return activations if self.has_texts else np.array(activations)

    def fit_subspace(self, file_name="pairs.csv", layer=1, **options):
        sides = read_pair_texts(file_name)
        negative, positive = (self.encode(texts, layer) for texts in sides)
        texts = sides if self.has_texts else None
        return cc.fit_subspace(negative, positive, texts=texts, **self.fit_options, **options)

    def estimate(self, subspace=None, activations=None, **options):
        if subspace is None:
            subspace = self.fit_subspace()
        if activations is None:
            activations = self.encode(read_column("text"))
        if self.has_texts:
            options.setdefault("texts", read_column("text"))
        return cc.estimate_effect(read_column("outcome"), activations, subspace, **options)

    def expect_effect(self, build_options=dict, **options):
        """Expect the estimates and SEs with `options`, and with those `build_options()` reads."""

        def compute_estimates():
            effect = self.estimate(**build_options(), **options)
            return [[value.estimate, value.se] for value in (effect.per_edit, effect.per_sd)]

        return MatchesApi(select_effect, compute_estimates)

    def expect_specification(self, layer=1, k=1, method="auto", **options):
        """Expect the estimate and overlap of the specification that follows the main one."""

        def compute_estimate():
            subspace = self.fit_subspace(layer=layer, k=k, method=method)
            activations = self.encode(read_column("text"), layer)
            effect = self.estimate(subspace, activations, **options)
            return effect.per_edit.estimate, effect.overlap

        return MatchesApi(select_specification, compute_estimate)

    def expect_analysis(self, key, analyse, column="estimate"):
        """Expect a column of the table of `analyse(effect)`."""
        return MatchesApi(
            f"analyses.{key}.table.{column}", lambda: analyse(self.estimate()).table()[column]
        )


def expect_treated_series(unit="unit", time="week", treated=0, aggregate="mean"):
    """Expect the treated unit's outcome in each period."""

    def aggregate_outcome():
        data = pd.read_csv("data.csv")
        return data[data[unit] == treated].groupby(time)["outcome"].agg(aggregate)

    return FromInputs("analyses.difference_in_differences.gaps.treated", aggregate_outcome)


def build_task(answers=(" is", " are"), file_name="pairs.csv", model="lm", **options):
    return cc.InterchangeTask(model, *read_pair_texts(file_name), *answers, **options)


def expect_interchange(build_options=dict, **options):
    """Expect the cross-validated log odds-ratio of an `InterchangeTask` with these options."""

    def compute_log_odds_ratio():
        task = build_task(**build_options(), **options)
        return cc.cross_validate(task, fit_default_subspace()).subspace.log_odds_ratio

    return MatchesApi("interchange.*.subspace.log_odds_ratio", compute_log_odds_ratio)


def expect_sweep(column="log_odds_ratio", layers=(0,), **options):
    """Expect a column of `interchange_sweep` with these options."""

    def compute_column():
        cells = cc.interchange_sweep(build_task(), list(layers), **options)
        return [getattr(cell, column) for cell in cells]

    return MatchesApi(f"interchange.*.sweep.{column}", compute_column)


def expect_isolation(answers, file_name="colours.csv", columns=("negative", "positive")):
    def compute_isolation():
        subspace = fit_default_subspace()
        result = cc.cross_validate(build_task(), subspace)
        other_task = cc.InterchangeTask("lm", *read_pair_texts(file_name, columns), *answers)
        return cc.isolation(result, subspace, other_task).isolation

    return MatchesApi("interchange.*.isolation.isolation", compute_isolation)


def select_rewrites(output):
    return [output.select(f"rewrites.csv:{column}") for column in ("text", "perplexity_ratio")]


def steer_default_texts(subspace=None, doses=(3,), file_name="data.csv", **options):
    """Return the table of `steer_texts` on the first three texts of `file_name`."""
    defaults = {"mode": "continue", "max_new_tokens": 4, "steering_map": "anchored"}
    texts = read_column("text", file_name)[:3]
    subspace = subspace or fit_default_subspace()
    return cc.steer_texts("lm", subspace, texts, doses, **defaults | options).texts


def expect_rewrites(build_options=dict, **options):
    """Expect the texts and perplexity ratios of `steer_texts` with these options."""

    def compute_rewrites():
        table = steer_default_texts(**build_options(), **options)
        return [table["text"], table["perplexity_ratio"]]

    return MatchesApi(select_rewrites, compute_rewrites)


def expect_classifier_scores(model="judge", label=None):
    def compute_scores():
        return steer_default_texts(classifiers={"a": cc.Scorer(model, label)})["score_a"]

    return MatchesApi("rewrites.csv:score_a", compute_scores)


def fit_size_manifold(order=SIZES, column="value", **options):
    """Return the manifold of sizes.csv, in a subspace of two dimensions."""
    table = pd.read_csv("sizes.csv")
    codes = np.array([order.index(value) for value in table[column]])
    activations = load_encoder().encode(table["text"])
    first, second = cc.pair_values(codes, table["context"])
    labels = (codes[first], codes[second])
    subspace = cc.fit_subspace(activations[first], activations[second], 2, labels=labels, splits=4)
    return cc.fit_manifold(
        activations, table[column], subspace=subspace, order=order, allow_rejected=True, **options
    )


def summarise_paths(table, accuracy):
    """Return the answers' accuracy, and the closed-form paths' distances from the manifold.

    A density path is optimised iteratively, which amplifies the activations' rounding.
    """
    return [accuracy, len(table), table.query("geometry != 'density'")["off_manifold"]]


def select_paths(output):
    paths = output.select("analyses.paths")
    return summarise_paths(pd.DataFrame(paths["table"]), paths["accuracy"])


def expect_paths(
    answers=ANSWER_WORDS, prompts=8, steps=4, endpoints=None, geometries=None, **options
):
    """Expect the scores of `PathExperiment.evaluate`. `options` go to `fit_manifold`."""

    def compute_scores():
        texts = read_column("text", "sizes.csv")
        experiment = cc.PathExperiment(
            "lm", fit_size_manifold(**options), texts, answers, prompts=prompts
        )
        selection = {"geometries": geometries} if geometries else {}
        scores = experiment.evaluate(endpoints, steps=steps, **selection)
        return summarise_paths(scores.table(), experiment.accuracy)

    return MatchesApi(select_paths, compute_scores)


def expect_route_rewrites(file_name, steps, start="small", end="big", geometry="spline"):
    """Expect the texts that are steered halfway along a route of the sizes' manifold."""

    def compute_rewrites():
        manifold = fit_size_manifold()
        route = manifold.route(start, end, steps, geometry)
        return steer_default_texts(manifold.subspace, [0.5], file_name, steering_map=route)[
            "perplexity_ratio"
        ]

    return MatchesApi("rewrites.csv:perplexity_ratio", compute_rewrites)


@torch.no_grad()
def compute_log_probabilities(texts, answer):
    """Return the log-probability of the one-token `answer` after each text, by plain torch."""
    model = build_model("gpt2").eval()
    tokenizer = build_tokenizer("gpt2")
    (answer_id,) = tokenizer.encode(answer)
    log_probabilities = []
    for text in texts:
        logits = model(torch.tensor([tokenizer.encode(text)])).logits[0, -1]
        log_probabilities.append(float(logits.log_softmax(-1)[answer_id]))
    return np.array(log_probabilities)


def expect_mean_answer_gap(negative_answer, positive_answer):
    """Expect the outcome's mean to be that of the answers' log-odds after data.csv's texts."""

    def compute_mean_gap():
        texts = read_column("text")
        negative = compute_log_probabilities(texts, negative_answer)
        positive = compute_log_probabilities(texts, positive_answer)
        return np.mean(positive - negative)

    return FromInputs("stage2.outcome_mean", compute_mean_gap)
