"""The regression table of a paper."""

from collections.abc import Mapping, Sequence

import numpy as np

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.inference.estimate import Estimate
from causalab_concepts.effects.result import ConceptEffect, Effect
from causalab_concepts.report import phrases
from causalab_concepts.report.print_table import PrintTable

STAR_LEVELS = (0.05, 0.01, 0.001)
MAX_FIXED_DECIMALS = 7
COLUMN_TITLES = {"unadjusted": "Unadjusted", "within": "Within groups", "adjusted": "Adjusted"}
Rows = list[list[str]]


def _format_number(value: float, decimal_count: int) -> str:
    format_spec = f"z,.{decimal_count}f" if decimal_count <= MAX_FIXED_DECIMALS else ".2e"
    return format(value, format_spec).replace("-", "−")


def _format_p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def _format_estimate(estimate: Estimate, decimal_count: int) -> list[str]:
    """Return three cells: the estimate with its stars, its standard error, and its interval."""
    value = _format_number(estimate.estimate, decimal_count)
    standard_error = _format_number(estimate.se, decimal_count)
    low = _format_number(estimate.ci_low, decimal_count)
    high = _format_number(estimate.ci_high, decimal_count)
    stars = "".join("*" for level in STAR_LEVELS if estimate.p_value < level)
    return [value + stars, f"({standard_error})", f"[{low}, {high}]"]


def _get_column_estimate(concept: ConceptEffect, column: str) -> Estimate:
    slopes = concept if column == "adjusted" else getattr(concept, column)
    return slopes.headline


def _label_concept(name: str, concept: ConceptEffect) -> str:
    label = name if concept.per_edit else f"{name} (per SD)"
    return f"{label} †" if concept.exploratory else label


def _build_outcome_rows(
    effect: Effect, columns: Sequence[str], adjusted_p_values: Mapping[str, float]
) -> Rows:
    """Return three rows for each concept, then the mean outcome and the sample sizes."""
    estimates = {}
    standard_errors = []
    for name, concept in effect.concepts.items():
        estimates[name] = [_get_column_estimate(concept, column) for column in columns]
        standard_errors += [estimate.se for estimate in estimates[name]]
    # The smallest standard error gets two significant digits.
    decimal_count = int(max(1 - np.floor(np.log10(min(standard_errors) or 1)), 0))

    rows = []
    for name, concept in effect.concepts.items():
        cells_by_column = [[_label_concept(name, concept), "", ""]]
        cells_by_column += [_format_estimate(item, decimal_count) for item in estimates[name]]
        if adjusted_p_values:
            cells_by_column.append([_format_p_value(adjusted_p_values[name]), "", ""])
        rows += [list(row) for row in zip(*cells_by_column, strict=True)]

    design = effect.design
    mean_outcome = np.average(design.outcome, weights=design.weights)
    statistics = {
        "Mean outcome": _format_number(mean_outcome, decimal_count),
        "Observations": f"{len(design):,}",
    }
    if design.clusters:
        statistics["Clusters"] = "; ".join(f"{codes.max() + 1:,}" for codes in design.clusters)
    padding = [""] if adjusted_p_values else []
    for label, value in statistics.items():
        rows.append([label, *(value for _ in columns), *padding])
    return rows


def _build_control_rows(effect: Effect, columns: Sequence[str], padding: Sequence[str]) -> Rows:
    """Return a row for each kind of control, which says whether each column adjusts for it."""
    adjusting_columns = {}
    if effect.design.roles.fixed_effects:
        adjusting_columns["Fixed effects"] = ["within", "adjusted"]
    if effect.design.roles.covariates:
        adjusting_columns["Covariates"] = ["adjusted"]
    if effect.options.controls != "covariates":
        adjusting_columns["Rest of the text"] = ["adjusted"]
    rows = []
    for label, adjusting in adjusting_columns.items():
        cells = ["Yes" if column in adjusting else "No" for column in columns]
        rows.append([label, *cells, *padding])
    return rows


def _build_table_notes(effects: Sequence[Effect], column_count: int, has_correction: bool) -> str:
    notes = [
        "Each estimate is for one edit like those in the concept's pairs, with its standard error "
        "in parentheses and its 95% interval in brackets.",
        f"Column {column_count} adjusts for: {phrases.describe_controls(effects[0])}.",
        phrases.describe_standard_errors(effects[0]),
    ]
    unscaled_concepts = []
    for effect in effects:
        unscaled_concepts += phrases.list_concepts_without_scale(effect)
    if unscaled_concepts:
        notes.append(
            f"For {phrases.join_names(dict.fromkeys(unscaled_concepts))}, that column's interval "
            "also allows for attenuation by measurement error, so it is not symmetric."
        )
    if has_correction:
        notes.append(
            "The adjusted p-value is that column's, with the Romano–Wolf multiple-testing "
            "correction over all the concepts and outcomes."
        )
    if any(effect.exploratory for effect in effects):
        notes.append("† Exploratory: the concept's representation did not pass every check.")
    notes.append("* p < 0.05, ** p < 0.01, *** p < 0.001, uncorrected.")
    return " ".join(notes)


def build_regression_table(
    effects: Mapping[str, Effect], multiple_tests: Analysis | None = None
) -> PrintTable:
    """Return a table with a panel for each outcome, and a column for each set of controls."""
    first_effect = next(iter(effects.values()))
    columns = list(COLUMN_TITLES)
    if not first_effect.design.roles.fixed_effects:
        columns.remove("within")
    header = [""]
    header += [f"({number}) {COLUMN_TITLES[name]}" for number, name in enumerate(columns, 1)]
    adjusted_p_values = {}
    if multiple_tests:
        header.append("Adjusted p")
        for outcome, tests in multiple_tests.rows.groupby("outcome"):
            adjusted_p_values[outcome] = tests.set_index("concept")["p_adjusted"].to_dict()

    descriptions = {name: phrases.describe_outcome(effects[name], name) for name in effects}
    blocks = []
    for outcome, effect in effects.items():
        rows = _build_outcome_rows(effect, columns, adjusted_p_values.get(outcome, {}))
        if len(effects) > 1:
            rows.insert(0, [f"Outcome: {descriptions[outcome]}"])
        blocks.append(rows)
    control_rows = _build_control_rows(first_effect, columns, [""] if multiple_tests else [])
    if control_rows:
        blocks.append(control_rows)
    caption = f"Effects of one edit on {phrases.join_names(descriptions.values())}"
    notes = _build_table_notes(list(effects.values()), len(columns), bool(multiple_tests))
    return PrintTable(caption, header, blocks, notes)
