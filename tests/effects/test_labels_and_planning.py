"""Gold-standard labels, the label sheet, and power analysis."""

import numpy as np
import pandas as pd
import planted
import pytest
from studies import run_study_command

import causalab_concepts as cc
from causalab_concepts.cli import main

ACTIVATIONS, TREATMENT, CONFOUNDER, SUBSPACE = planted.simulate_binary_concept(3000)
Z = ACTIVATIONS @ planted.draw_orthonormal_axes(24, 2)[0]
NOISE = np.random.default_rng(1).normal(scale=0.5, size=3000)


def sample_labels(probability, seed=0):
    """Return the treatment in rows that are drawn with `probability`, and NaN in the others."""
    is_sampled = np.random.default_rng(seed).random(len(TREATMENT)) < probability
    return np.where(is_sampled, TREATMENT, np.nan)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal", "true_effect"),
    [(TREATMENT, 1), (Z / 2, 1), (0 * TREATMENT, 0)],
    ids=["binary", "graded", "null"],
)
def test_labels_identify_the_effect_on_either_scale(signal, true_effect):
    y = signal + CONFOUNDER + NOISE
    corrected = cc.estimate_effect(y, ACTIVATIONS, SUBSPACE, labels=sample_labels(0.1)).per_edit
    assert corrected.estimate == pytest.approx(true_effect, abs=0.11)
    assert corrected.ci_low < true_effect < corrected.ci_high
    if true_effect:
        uncorrected = cc.estimate_effect(y, ACTIVATIONS, SUBSPACE).per_edit
        uncorrected_width = uncorrected.ci_high - uncorrected.ci_low
        assert corrected.ci_high - corrected.ci_low < 0.6 * uncorrected_width


def test_sampling_probabilities_correct_for_outcome_dependent_sampling():
    effect = cc.estimate_effect(TREATMENT + CONFOUNDER + NOISE, ACTIVATIONS, SUBSPACE)
    probability = np.where(abs(TREATMENT + NOISE - 0.5) > 0.7, 0.5, 0.08)
    samples = [sample_labels(probability, seed) for seed in range(30)]
    weighted = pd.concat(
        cc.labelled_effects(effect, labels, probability).rows for labels in samples
    )
    unweighted = pd.concat(cc.labelled_effects(effect, labels).rows for labels in samples)
    assert weighted["estimate"].mean() == pytest.approx(1, abs=0.07)
    assert unweighted["estimate"].mean() > 1.15
    assert ((weighted["ci_low"] < 1) & (weighted["ci_high"] > 1)).mean() >= 0.9


def test_subgroup_effects_are_corrected_by_the_labels():
    groups = np.arange(3000) % 2
    y = TREATMENT * (1 + groups) + CONFOUNDER + NOISE
    effect = cc.estimate_effect(y, ACTIVATIONS, SUBSPACE, labels=sample_labels(0.2))
    estimates = cc.subgroup_effects(effect, groups).rows["estimate"]
    np.testing.assert_allclose(estimates, [1, 2], atol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": TREATMENT, "scale": "binary"}, "settle its `scale`"),
        ({"labels": TREATMENT, "learner": "ridge"}, "labelled_effects"),
        ({"labels": 2 * TREATMENT}, "label of 1, 0, 0.5"),
        ({"labels": {"other": TREATMENT}}, "Unknown concept"),
        ({"labels": sample_labels(0.004)}, "10 labels of each side"),
        ({"labels": TREATMENT, "label_probability": TREATMENT}, "sampling probability 0"),
        ({"label_probability": TREATMENT}, "needs labels"),
    ],
)
def test_unusable_labels_are_refused(options, message):
    with pytest.raises(cc.InputError, match=message):
        cc.estimate_effect(TREATMENT + NOISE, ACTIVATIONS, SUBSPACE, **options)


def test_the_sheet_samples_at_its_stated_probabilities_and_favours_uncertain_texts():
    texts = [f"text {index}" for index in range(400)]
    effect = cc.estimate_effect((TREATMENT + NOISE)[:400], ACTIVATIONS[:400], SUBSPACE, texts=texts)
    sheets = pd.concat([cc.label_sheet(effect, 100, seed) for seed in range(300)])
    draws_by_text = sheets.groupby(level=0)["sampling_probability"]
    probabilities = draws_by_text.first()
    assert len(sheets) == 30_000
    assert probabilities.sum() == pytest.approx(100)
    np.testing.assert_allclose(draws_by_text.size() / 300, probabilities, atol=0.1)
    is_uncertain = abs(Z[:400] - 1) < 0.5
    assert probabilities[is_uncertain].mean() > 1.1 * probabilities[~is_uncertain].mean()


def test_a_sheet_is_read_from_a_workbook_after_the_data_are_reordered(study, capsys):
    sheet_path = study.parent / "labels.csv"
    data_path = study.parent / "data.csv"
    data = pd.read_csv(data_path)
    assert main(["label", str(study), "--rows", "120", "--out", str(sheet_path)]) == 0
    status, _ = run_study_command(study, "data.label_sheet=labels.csv")
    assert status == 2
    assert "no labels yet" in capsys.readouterr().err

    sheet = pd.read_csv(sheet_path)
    assert "y" not in sheet
    is_positive = sheet["text_to_label"].str.startswith("good")
    sheet["praise"] = np.where(is_positive, "Positive", "NEGATIVE")
    sheet.loc[100:, "praise"] = None
    sheet.to_excel(study.parent / "labels.xlsx", index=False)
    data[::-1].to_csv(data_path, index=False)
    _, results = run_study_command(study, "data.label_sheet=labels.xlsx")
    effect = results["effects"]["praise"]
    assert 100 <= effect["measurement"]["labels"] <= 110
    assert effect["per_edit"]["estimate"] == pytest.approx(1, abs=0.1)

    data[:300].to_csv(data_path, index=False)
    status, _ = run_study_command(study, "data.label_sheet=labels.xlsx")
    assert status == 2
    assert "not among the usable rows" in capsys.readouterr().err


def test_a_pilot_predicts_the_standard_error_of_the_full_study():
    y = 0.2 * TREATMENT + CONFOUNDER + NOISE
    pilot = cc.estimate_effect(y[:400], ACTIVATIONS[:400], SUBSPACE)
    full_study = cc.estimate_effect(y, ACTIVATIONS, SUBSPACE)["concept"].measurement
    planned = cc.plan(pilot, texts=3000).rows.set_index("study").loc["as planned"]
    assert planned["power"] == pytest.approx(0.8)
    expected_effect = 2.8 * full_study.graded.se / full_study.share
    assert planned["smallest_effect"] == pytest.approx(expected_effect, rel=0.2)
    graded_pilot = cc.estimate_effect(y[:400], ACTIVATIONS[:400], SUBSPACE, scale="graded")
    assert "Power gains most from twice the texts" in cc.plan(graded_pilot).explanation
    large_effect_plan = cc.plan(pilot, texts=3000, effect=2).rows.set_index("study")
    assert large_effect_plan["interval_width"].idxmin() == "200 more labels"
    assert cc.plan(pilot, effect=0).rows["power"][0] == pytest.approx(0.05)


def test_the_plan_command_writes_the_minimum_detectable_effect(study, capsys):
    output_path = study.parent / "plan.csv"
    assert main(["plan", str(study), "--texts", "2400", "--out", str(output_path)]) == 0
    assert "can be detected" in capsys.readouterr().out
    # The noise has SD 0.3, and half of the texts are positive.
    expected_effect = 2.8 * 0.6 / np.sqrt(2400)
    assert 0.8 < pd.read_csv(output_path)["smallest_effect"][0] / expected_effect < 2
    assert main(["plan", str(study), "data=null"]) == 2
