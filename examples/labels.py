"""What 300 labels do for the effect per edit, against the labelled rows alone and ppi_py.

Usage: python examples/labels.py DATA_FOLDER CACHE_FOLDER [cebab | planted]
CEBaB's labels are its crowd workers'. The planted designs are those of validity.py.
"""

import json
import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from ppi_py import ppboot
from sklearn.utils.parallel import Parallel, delayed
from validity import CELL_GROUPS, draw_sample, encode_corpora, parse_cell

import causalab_concepts as cc

LABEL_COUNT = 300
CEBAB_SUBSAMPLE_COUNT = 200
PPI_SUBSAMPLE_COUNT = 20
PLANTED_DRAW_COUNT = 16
LABEL_VALUES = {"Negative": 0, "Positive": 1, "unknown": 0.5, "no majority": 0.5}


class Interval(NamedTuple):
    """A point estimate with its 95% confidence limits."""

    estimate: float
    low: float
    high: float


def build_result_row(method, case, true_effect, interval):
    return {"method": method, "case": case, "truth": true_effect} | interval._asdict()


def fit_label_coefficient(columns, labels):
    """Return the OLS coefficient of `columns[:, 0]` on `labels`, controlling for the others."""
    coefficients, *_ = np.linalg.lstsq(np.c_[labels, columns[:, 1:]], columns[:, 0])
    return coefficients[0]


def estimate_with_peers(effect, concept_name, labels, include_ppi):
    """Return each peer's `Interval`. Both control for the outcome that the residual R predicts."""
    is_labelled = ~np.isnan(labels)
    predictions = effect.predictions
    baseline_outcome = predictions[:, 0] - predictions[:, 1:] @ effect.theta
    columns = np.c_[effect.design.outcome, np.ones(len(labels)), baseline_outcome]
    regressors = np.c_[labels, columns[:, 1:]]
    ols = sm.OLS(columns[is_labelled, 0], regressors[is_labelled]).fit(cov_type="HC1")
    low, high = ols.conf_int()[0]
    intervals = {"labelled rows alone": Interval(ols.params[0], low, high)}
    if include_ppi:
        probabilities = effect.edit_effects.concept_fits[concept_name].label_predictors.probability
        low, high = ppboot(
            fit_label_coefficient,
            labels[is_labelled],
            probabilities[is_labelled],
            probabilities[~is_labelled],
            columns[is_labelled],
            columns[~is_labelled],
            n_resamples=400,
            alpha=0.05,
        )
        intervals["ppi_py"] = Interval((low + high) / 2, low, high)
    return intervals


def estimate_with_labels(effect, labels, sampling_probabilities=None):
    """Return each concept's `Interval` from `labelled_effects`."""
    table = cc.labelled_effects(effect, labels, sampling_probabilities).rows
    return {
        row.concept: Interval(row.estimate, row.ci_low, row.ci_high) for row in table.itertuples()
    }


def estimate_with_label_sheet(effect, labels, label_count, seed):
    """Return each concept's `Interval` from the labels of the rows that `label_sheet` samples."""
    sheet = cc.label_sheet(effect, label_count, seed)
    probabilities = sheet["sampling_probability"].reindex(labels.index)
    return estimate_with_labels(effect, labels.where(probabilities.notna(), axis=0), probabilities)


def subsample_labels(labels, label_count, seed):
    """Return `labels` with all but `label_count` random rows set to NaN."""
    return labels.sample(label_count, random_state=seed).reindex(labels.index)


def build_estimators(effect, labels, label_count, seed):
    """Return our estimator under uniform sampling and under the label sheet, by method name."""
    uniform_labels = subsample_labels(labels, label_count, seed)
    return {
        "ours": partial(estimate_with_labels, effect, uniform_labels),
        "ours, by sheet": partial(estimate_with_label_sheet, effect, labels, label_count, seed),
    }


def evaluate_on_cebab(cebab_directory, cache_directory):
    """Return a result row for each subsample, method and aspect."""
    human_effects = json.loads((cebab_directory / "human_effects.json").read_text())
    truths = {name: reference["effect"] for name, reference in human_effects.items()}
    reviews = pd.read_csv(cebab_directory / "reviews.csv")
    study = {
        "concepts": {name: {"pairs": cebab_directory / f"pairs_{name}.csv"} for name in truths},
        "data": {"path": reviews, "outcome": "stars", "cluster": "review_id"},
        "cache": cache_directory,
    }
    effect = cc.run_study(study, progress=False).effect
    labels = pd.DataFrame({name: reviews[f"{name}_label"].map(LABEL_VALUES) for name in truths})
    rows = []
    for seed in range(CEBAB_SUBSAMPLE_COUNT):
        for method, estimator in build_estimators(effect, labels, LABEL_COUNT, seed).items():
            for name, interval in estimator().items():
                rows.append(build_result_row(method, name, truths[name], interval))
        uniform_labels = subsample_labels(labels, LABEL_COUNT, seed)
        for name, true_effect in truths.items():
            intervals = estimate_with_peers(
                effect, name, uniform_labels[name].to_numpy(), seed < PPI_SUBSAMPLE_COUNT
            )
            for method, interval in intervals.items():
                rows.append(build_result_row(method, name, true_effect, interval))
    return rows


def evaluate_planted_draw(corpus, cell, seed):
    """Return a result row for each true effect, label count and method."""
    sample = draw_sample(corpus, cell, seed)
    labels = pd.DataFrame({"concept": sample.treated})
    rows = []
    for true_effect in (0, 1):
        effect = sample.estimate_planted_effect(true_effect)
        for label_count in (100, LABEL_COUNT):
            case = f"{label_count} labels, truth {true_effect}"
            for method, estimator in build_estimators(effect, labels, label_count, seed).items():
                try:
                    intervals = estimator()
                except cc.InputError:  # a rare concept may have too few positive labels
                    continue
                for interval in intervals.values():
                    rows.append(build_result_row(method, case, true_effect, interval))
    return rows


def evaluate_on_planted_designs(data_directory, cache_directory):
    corpora = encode_corpora(data_directory, cache_directory)
    jobs = []
    for cell in CELL_GROUPS["main"].split():
        corpus = corpora[parse_cell(cell).corpus_name]
        for seed in range(3000, 3000 + PLANTED_DRAW_COUNT):
            jobs.append(delayed(evaluate_planted_draw)(corpus, cell, seed))
    return list(chain.from_iterable(Parallel(-1, max_nbytes=None)(jobs)))


def summarize_results(rows):
    """Return the mean estimate, coverage and interval width of each case and method."""
    table = pd.DataFrame(rows)
    table["covers"] = table["truth"].between(table["low"], table["high"])
    table["width"] = table["high"] - table["low"]
    groups = table.groupby(["case", "method"])
    return groups[["estimate", "covers", "width"]].mean().round(3).assign(draws=groups.size())


if __name__ == "__main__":
    data_directory, cache_directory, *selection = sys.argv[1:]
    rows = []
    if selection != ["planted"]:
        rows += evaluate_on_cebab(Path(data_directory) / "cebab", cache_directory)
    if selection != ["cebab"]:
        rows += evaluate_on_planted_designs(data_directory, cache_directory)
    print(summarize_results(rows).to_string())
