"""The handler of each command. Each imports what it needs when it runs, so `--help` is instant."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from causalab_concepts.cli.terminal import ExitStatus, print_sanitized
from causalab_concepts.errors import InputError, Refused

if TYPE_CHECKING:
    import pandas as pd

    from causalab_concepts.effects.result import Effect
    from causalab_concepts.pipeline.results import Results
    from causalab_concepts.study.config import StudyConfig

MAX_PRINTED_CHARACTERS = 200  # of each text that `pairs audit` lists


def _load_study_config(arguments: Namespace, option_overrides: Sequence[str] = ()) -> StudyConfig:
    """Return the study with `option_overrides`, and then the user's `key=value` overrides."""
    from causalab_concepts.study.study_file import load_study

    overrides = [*option_overrides, *arguments.overrides]
    return load_study(arguments.study, overrides, arguments.trust_remote_code)


def _run_and_print_study(
    config: StudyConfig, output_directory: Path, command: str = "run"
) -> Results:
    """Run the study, and print a summary of its results even if a gate refuses it."""
    from causalab_concepts.report.terminal import print_summary
    from causalab_concepts.study.run import run_study_config

    try:
        results = run_study_config(config, output_directory, command)
    except Refused as refusal:
        print_summary(refusal.results, output_directory)
        raise
    print_summary(results, output_directory)
    return results


def _require_unused_path(path: Path | None) -> None:
    if path is not None and path.exists():
        raise InputError(f"{path} exists already. Move it, or choose another with --out.")


def _export_table(table: pd.DataFrame, path: Path) -> None:
    from causalab_concepts.report.tables import export

    export(table, path)
    print_sanitized(f"Wrote {len(table):,} rows to {path}.")


def _estimate_pilot_effects(config: StudyConfig) -> dict[str, Effect]:
    """Return the effect on each outcome, without the study's optional analyses or any output."""
    from causalab_concepts.study.run import run_study_config

    if config.data is None:
        raise InputError("This needs a `data` section, with at least a pilot's texts and outcomes.")
    data = config.data.model_copy(update={"subgroup": None, "moderators": None})
    pilot_config = config.select_sections().model_copy(update={"data": data})
    return run_study_config(pilot_config, None).effects


def run_demo(arguments: Namespace) -> None:
    from causalab_concepts.study.demo import TRUE_EFFECT, write_demo_study
    from causalab_concepts.study.study_file import load_study

    study_path = write_demo_study(arguments.out / "synthetic_study")
    effect = _run_and_print_study(load_study(study_path), arguments.out).effect
    assert effect
    print_sanitized(f"\nThe data are synthetic, and the true effect of respect is {TRUE_EFFECT}.")
    estimates = {"Unadjusted": effect.unadjusted.per_edit, "Per edit": effect.per_edit}
    for label, estimate in estimates.items():
        assert estimate
        coverage = "covers" if estimate.ci_low <= TRUE_EFFECT <= estimate.ci_high else "misses"
        print_sanitized(f"  {label:<11}{estimate} {coverage} it")
    print_sanitized(
        "Pleasant topics get more respect and more satisfaction, which inflates the first figure.\n"
        "The second is what an edit of one reply would do, with its other words held fixed.\n"
        "To start your own study: causalab-concepts init PAIRS.csv --data TEXTS.csv"
    )


def write_study_file(arguments: Namespace) -> None:
    from causalab_concepts.authoring.scaffold.study_yaml import build_study_yaml
    from causalab_concepts.core.file_io import write_bytes_atomically

    path = arguments.out
    _require_unused_path(path)
    text = build_study_yaml(arguments.pairs, arguments.data, path.parent, arguments.encoding)
    write_bytes_atomically(path, text.encode())
    print_sanitized(f"{text}\nWrote {path}. Next: causalab-concepts check {path}")


def check_study_file(arguments: Namespace) -> None:
    from causalab_concepts.authoring.check import check_study

    for line in check_study(_load_study_config(arguments)):
        print_sanitized(line)


def run_study_file(arguments: Namespace) -> None:
    _run_and_print_study(_load_study_config(arguments), arguments.out)


def run_steering(arguments: Namespace) -> None:
    option_overrides = []
    if arguments.texts:
        texts_path = str(arguments.texts.resolve())
        option_overrides.append(f"steering.texts={json.dumps(texts_path)}")
    if arguments.doses:
        option_overrides.append(f"steering.doses={json.dumps(arguments.doses)}")
    config = _load_study_config(arguments, option_overrides)
    if config.steering is None:
        raise InputError("Give --texts, or a `steering` section in the study.")
    _run_and_print_study(config.select_sections("steering", "manifold"), arguments.out, "steer")


def run_power_analysis(arguments: Namespace) -> None:
    import pandas as pd

    from causalab_concepts.effects.planning import plan

    _require_unused_path(arguments.out)
    pilot_effects = _estimate_pilot_effects(_load_study_config(arguments))
    tables = {}
    for outcome, pilot_effect in pilot_effects.items():
        power_analysis = plan(
            pilot_effect,
            texts=arguments.texts,
            pairs=arguments.pairs,
            labels=arguments.labels,
            effect=arguments.effect,
        )
        tables[outcome] = power_analysis.table()
        print_sanitized(f"\nOutcome {outcome}. {power_analysis!r}\n{power_analysis.explanation}")
    if arguments.out:
        table = pd.concat(tables, names=["outcome"]).reset_index(level=0)
        _export_table(table, arguments.out)


def write_label_sheet(arguments: Namespace) -> None:
    from causalab_concepts.effects.labelling import label_sheet

    path = arguments.out
    _require_unused_path(path)
    config = _load_study_config(arguments)
    if path.suffix.lower() != ".csv":
        raise InputError(
            f"--out must be a .csv file, got {path.name}. "
            "Once filled in, the sheet may be saved as any table."
        )
    pilot_effects = _estimate_pilot_effects(config).values()
    effect_with_most_rows = max(pilot_effects, key=lambda effect: len(effect.rows))
    _export_table(label_sheet(effect_with_most_rows, arguments.rows, config.seed), path)
    print_sanitized(
        "Fill in each concept's column with positive, negative or neutral, from the top down and "
        f"skipping none. Then set `data.label_sheet: {path.name}`, and run the study."
    )


def replicate_archive(arguments: Namespace) -> ExitStatus:
    from causalab_concepts.study.replication import replicate

    replication = replicate(
        arguments.archive,
        arguments.out,
        arguments.files,
        arguments.overrides,
        trust_remote_code=arguments.trust_remote_code,
    )
    print_sanitized(repr(replication))
    return ExitStatus.SUCCESS if replication.agrees else ExitStatus.REPLICATION_DIFFERS


def show_or_trim_cache(arguments: Namespace) -> None:
    from causalab_concepts.models.cache.housekeeping import cache_contents, trim_cache

    directory = arguments.directory
    if (directory / "cache").is_dir():  # it is an output directory
        directory = directory / "cache"
    if arguments.megabytes is not None or arguments.days is not None:
        freed_megabytes = trim_cache(directory, arguments.megabytes, arguments.days)
        print_sanitized(f"Freed {freed_megabytes:,.1f} MB.")
    contents = cache_contents(directory)
    for row in contents.itertuples():
        print_sanitized(
            f"{row.part:<33}{row.megabytes:>10,.1f} MB   last used {row.last_used:%Y-%m-%d %H:%M}"
        )
    total_megabytes = contents["megabytes"].sum()
    print_sanitized(f"{directory} holds {total_megabytes:,.1f} MB of cached activations.")


def write_template_pairs(arguments: Namespace) -> None:
    from causalab_concepts.authoring.templates import template_pairs
    from causalab_concepts.data.formats.text_files import read_text

    templates = [line for line in read_text(arguments.templates).split("\n") if line.strip()]
    words_by_slot = {}
    for fill in arguments.fill:
        slot, _, words = fill.partition("=")
        words_by_slot[slot] = [word.strip() for word in words.split(",")]
    pairs = template_pairs(templates, words_by_slot)
    _require_unused_path(arguments.out)
    _export_table(pairs, arguments.out)


def write_drafted_pairs(arguments: Namespace) -> None:
    from causalab_concepts.authoring.drafting import DEFAULT_DRAFTING_MODEL, draft_pairs
    from causalab_concepts.data import tables
    from causalab_concepts.data.formats.file_options import build_command_options
    from causalab_concepts.data.parsing import text_cells

    _require_unused_path(arguments.out)
    file_options = build_command_options(arguments.encoding)
    table = tables.read_table(arguments.texts, [arguments.column], file_options)
    texts = text_cells.read_required_texts(table, arguments.column)
    pairs = draft_pairs(texts, arguments.change, arguments.model or DEFAULT_DRAFTING_MODEL)
    _export_table(pairs, arguments.out)
    print_sanitized("These are model-written. Read and correct each one before you use it.")


def audit_study_pairs(arguments: Namespace) -> None:
    import pandas as pd

    from causalab_concepts.authoring.audit import audit_pairs
    from causalab_concepts.study.run import run_study_config

    _require_unused_path(arguments.out)
    stage_one_config = _load_study_config(arguments).select_sections()
    results = run_study_config(stage_one_config, None)
    problems_by_concept = {}
    pair_count = 0
    for concept, pairs in results.stage_one.pairs.items():
        problems = audit_pairs(pairs.negative, pairs.positive, results.subspaces[concept])
        row_numbers = pairs.rows[problems.index.astype(int)]
        problems_by_concept[concept] = problems.set_axis(row_numbers)
        pair_count += len(pairs)
    table = pd.concat(problems_by_concept, names=["concept", "row"]).reset_index()
    for row in table.itertuples():
        print_sanitized(f"{row.concept}, row {row.row}: {row.problem}")
        print_sanitized(f"  {row.negative[:MAX_PRINTED_CHARACTERS]!r}")
        print_sanitized(f"  {row.positive[:MAX_PRINTED_CHARACTERS]!r}")
    print_sanitized(f"{len(table)} of {pair_count} pairs are doubtful.")
    if arguments.out:
        _export_table(table, arguments.out)
