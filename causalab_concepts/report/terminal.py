"""The summary that the command prints."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from causalab_concepts.effects.analysis import Analysis
from causalab_concepts.effects.result import Effect
from causalab_concepts.errors import replace_unprintable_characters
from causalab_concepts.interchange.results import Interchange
from causalab_concepts.pipeline.results import Results
from causalab_concepts.report import phrases
from causalab_concepts.steering.results import DoseResponse
from causalab_concepts.subspace.result import Subspace

VERDICT_COLOURS = {"clean": "green", "noisy": "yellow", "none": "red"}


class _SanitizingConsole(Console):
    """Its own colours are styles, so any control character in a text came from a user's file."""

    def render(self, renderable: Any, options: Any = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            yield segment._replace(text=replace_unprintable_characters(segment.text))


def _print_verdict(console: Console, name: str, subspace: Subspace) -> None:
    scores = [f"k {subspace.k}"]
    for letter, score in subspace.scores.items():
        if score.value is not None:
            scores.append(f"{letter} {score.value:.2f}")
    styled_verdict = (subspace.verdict, f"bold {VERDICT_COLOURS[subspace.verdict]}")
    console.print(
        Text.assemble("\n", (name, "bold"), ": ", styled_verdict, "  ", "  ".join(scores))
    )
    advice_lines = [f"Try: {advice}" for advice in subspace.advice]
    for line in subspace.reasons + advice_lines:
        console.print(Padding(line, (0, 2), expand=False))


def _print_effect(console: Console, effect: Effect, outcome: str) -> None:
    headers = ["Concept", "Per edit", "Within groups", "Unadjusted", "Per SD"]
    if not effect.design.fixed_effects:
        headers.remove("Within groups")
    table = Table(*headers, box=box.SIMPLE_HEAD)
    for name, concept in effect.concepts.items():
        fits = [slopes for slopes in (concept, concept.within, concept.unadjusted) if slopes]
        per_edit_cells = [str(slopes.per_edit or "-") for slopes in fits]
        table.add_row(name, *per_edit_cells, str(concept.per_sd))
    console.print(f"\nEffects on {phrases.describe_outcome(effect, outcome)}, with 95% intervals")
    console.print(table)
    console.print(f"Adjusted for: {phrases.describe_controls(effect)}.")
    console.print(phrases.describe_standard_errors(effect))
    console.print(f"Overlap: the controls leave {effect.overlap:.0%} of the concept's variance.")
    for name in phrases.list_concepts_without_scale(effect):
        measurement = effect[name].measurement
        assert measurement
        console.print(
            f"Measurement error attenuates a binary effect of {name} to {measurement.share:.0%} of "
            f"its size. With `scale: binary` it is {measurement.binary}; with `graded`, "
            f"{measurement.graded}."
        )
    for note in (*effect.notes, *effect.refused.values()):
        console.print(str(note))


def _print_analyses(console: Console, analyses: Mapping[str, Analysis]) -> None:
    for analysis in analyses.values():
        console.print(f"\n{replace(analysis, figures={})!r}", soft_wrap=True)


def _print_outcomes(console: Console, results: Results) -> None:
    for name, outcome in results.stage_two.outcomes.items():
        if outcome.effect:
            _print_effect(console, outcome.effect, name)
        elif outcome.refusal and not results.refusal:
            console.print(f"\nNo effect on {name}. {outcome.refusal}")
        _print_analyses(console, outcome.analyses)
        for analysis_name, reason in outcome.not_run.items():
            console.print(f"\nNot run: {analysis_name}. {reason}")


def _print_interchange(console: Console, name: str, interchange: Interchange) -> None:
    table = Table("Swapped", "Accuracy", "Gap recovered", "Log odds-ratio", box=box.SIMPLE_HEAD)
    for condition, score in interchange.conditions.items():
        recovered = "-" if score.recovered is None else f"{score.recovered:.2f}"
        table.add_row(condition, f"{score.accuracy:.2f}", recovered, f"{score.log_odds_ratio:.2f}")
    console.print(f"\nInterchange of {name} on {interchange.pairs} held-out pairs")
    console.print(table)
    if interchange.together:
        log_odds_ratio = interchange.together.log_odds_ratio
        console.print(f"The listed sites together: log odds-ratio {log_odds_ratio:.2f}")
    if interchange.isolation:
        console.print(f"Isolation of the second concept: {interchange.isolation.isolation:.2f}")
    check = interchange.dose_check
    if check:
        observational = check.observational or "refused for poor overlap"
        console.print(f"One edit, by randomised dose: {check.randomised}; by DML: {observational}")


def _print_steering(console: Console, name: str, response: DoseResponse) -> None:
    console.print(f"\nSteering of {name}\n{response!r}", soft_wrap=True)
    min_dose = response.strongest_dose(-1)
    max_dose = response.strongest_dose(1)
    console.print(f"Doses within the fluency budget: {min_dose:g} to {max_dose:g}")


def print_summary(results: Results, output_directory: Path) -> None:
    console = _SanitizingConsole(markup=False, highlight=False, emoji=False)
    if results.config.get("title"):
        console.print(results.config["title"], style="bold")
    if results.source:
        console.print(str(results.source))
    for name, subspace in results.subspaces.items():
        _print_verdict(console, name, subspace)
    _print_outcomes(console, results)
    _print_analyses(console, results.shared_analyses)
    for name, interchange in results.interchange.items():
        _print_interchange(console, name, interchange)
    for name, response in results.steering.items():
        _print_steering(console, name, response)
    console.print("", *results.run.notes, sep="\n")
    for name, used_count, exclusions in results.describe_row_usage():
        console.print("; ".join([f"{name}: {used_count:,} used", *exclusions]))
    console.print(f"Report: {output_directory / 'report.html'}", soft_wrap=True)
