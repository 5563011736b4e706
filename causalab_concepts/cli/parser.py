"""The names, options and help of the commands."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable, Sequence
from pathlib import Path

from causalab_concepts.cli import commands
from causalab_concepts.cli.terminal import ExitStatus
from causalab_concepts.version import VERSION

type CommandGroup = _SubParsersAction[ArgumentParser]
type CommandHandler = Callable[[Namespace], ExitStatus | None]


def _add_command(
    group: CommandGroup, name: str, handler: CommandHandler, summary: str
) -> ArgumentParser:
    command = group.add_parser(name, help=summary, description=summary)
    command.set_defaults(handler=handler)
    return command


def _add_trust_option(command: ArgumentParser) -> None:
    command.add_argument(
        "--trust-remote-code",
        action="store_true",
        help="run the custom code of models for which the study sets trust_remote_code",
    )


def _add_study_command(
    group: CommandGroup, name: str, handler: CommandHandler, summary: str
) -> ArgumentParser:
    """Add a command that takes a study file and overrides of its keys."""
    command = _add_command(group, name, handler, summary)
    command.add_argument("study", type=Path, help="the study's YAML file")
    command.add_argument("overrides", nargs="*", metavar="key=value", help="e.g. seed=1")
    _add_trust_option(command)
    return command


def _add_output_directory_option(command: ArgumentParser) -> None:
    command.add_argument("--out", type=Path, required=True, help="the output directory")


def _add_output_file_option(command: ArgumentParser, default: str) -> None:
    command.add_argument("--out", type=Path, default=default, help="the file to write")


def _add_setup_commands(group: CommandGroup) -> None:
    demo = _add_command(
        group, "demo", commands.run_demo, "run a synthetic study with a known effect"
    )
    demo.add_argument("--out", type=Path, default="concepts-demo", help="the output directory")

    init = _add_command(
        group, "init", commands.write_study_file, "write a commented study file from your tables"
    )
    _add_output_file_option(init, "study.yaml")
    init.add_argument("pairs", type=Path, nargs="+", help="a table of pairs for each concept")
    init.add_argument("--data", type=Path, help="the table of texts and outcomes")
    init.add_argument("--encoding", help="of the tables, such as cp1252; by default UTF-8")

    _add_study_command(
        group, "check", commands.check_study_file, "validate a study, and estimate its time"
    )


def _add_analysis_commands(group: CommandGroup) -> None:
    run = _add_study_command(group, "run", commands.run_study_file, "run a study file")
    _add_output_directory_option(run)

    steer = _add_study_command(
        group, "steer", commands.run_steering, "rewrite texts at several doses of a concept"
    )
    _add_output_directory_option(steer)
    steer.add_argument("--texts", type=Path, help="a table with a `text` column")
    steer.add_argument(
        "--doses", type=float, nargs="+", help="in typical edits; by default, automatic"
    )


def _add_planning_commands(group: CommandGroup) -> None:
    plan = _add_study_command(
        group,
        "plan",
        commands.run_power_analysis,
        "say what a study could detect, from its pairs and a pilot",
    )
    plan.add_argument("--out", type=Path, help="a CSV file to write the table to")
    for option in ("--texts", "--pairs", "--labels"):
        plan.add_argument(option, type=int, help="how many are planned; by default, the pilot's")
    plan.add_argument("--effect", type=float, help="the effect per edit to give the power for")

    label = _add_study_command(
        group,
        "label",
        commands.write_label_sheet,
        "write a sheet of the texts that are most worth labelling",
    )
    _add_output_file_option(label, "labels.csv")
    label.add_argument("--rows", type=int, default=200, help="how many texts to label")


def _add_replicate_command(group: CommandGroup) -> None:
    replicate = _add_command(
        group, "replicate", commands.replicate_archive, "rerun a replication archive, and compare"
    )
    _add_trust_option(replicate)
    _add_output_directory_option(replicate)
    replicate.add_argument("archive", type=Path, help="a run's paper/replication.zip")
    replicate.add_argument(
        "overrides", nargs="*", metavar="key=value", help="e.g. model.device=cpu"
    )
    replicate.add_argument(
        "--files",
        type=Path,
        nargs="+",
        default=[],
        help="the files that the archive omits, or their directory",
    )


def _add_cache_command(group: CommandGroup) -> None:
    cache = _add_command(
        group,
        "cache",
        commands.show_or_trim_cache,
        "show what a cache of activations holds, or trim it",
    )
    cache.add_argument(
        "directory", metavar="folder", type=Path, help="a cache, or the results that have one"
    )
    cache.add_argument(
        "--megabytes", type=float, help="keep at most this much, of what was used last"
    )
    cache.add_argument("--days", type=float, help="keep only what was used within this many days")


def _add_pairs_commands(group: CommandGroup) -> None:
    pairs = group.add_parser("pairs", help="write or audit minimal pairs")
    pairs_group = pairs.add_subparsers(dest="helper", required=True)

    template = _add_command(
        pairs_group,
        "template",
        commands.write_template_pairs,
        "fill templates such as '[Send|Please send] me the {thing}.'",
    )
    _add_output_file_option(template, "pairs.csv")
    template.add_argument("templates", type=Path, help="a text file with one template on each line")
    template.add_argument(
        "--fill", action="append", default=[], metavar="SLOT=A,B", help="a slot's words"
    )

    draft = _add_command(
        pairs_group,
        "draft",
        commands.write_drafted_pairs,
        "have an instruction-tuned model draft the positive sides",
    )
    _add_output_file_option(draft, "pairs.csv")
    draft.add_argument("texts", type=Path, help="a table of texts, which become the negative sides")
    draft.add_argument("--change", required=True, help="such as 'more polite'")
    draft.add_argument("--column", default="text", help="the column of texts; by default, text")
    draft.add_argument("--encoding", help="of the table, such as cp1252; by default UTF-8")
    draft.add_argument("--model", help="an instruction-tuned model")

    audit = _add_study_command(
        pairs_group,
        "audit",
        commands.audit_study_pairs,
        "list a study's pairs that look reversed, duplicated or not minimal",
    )
    audit.add_argument("--out", type=Path, help="a CSV file to write the list to")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="causalab-concepts",
        description="What does one concept in a text do, with all else held fixed?",
        epilog="Exit status: 0 done, 2 bad input, 3 a gate refused Stage 2, 4 a rerun differs.",
    )
    parser.add_argument("--version", action="version", version=VERSION)
    group = parser.add_subparsers(dest="command", required=True)
    _add_setup_commands(group)
    _add_analysis_commands(group)
    _add_planning_commands(group)
    _add_replicate_command(group)
    _add_cache_command(group)
    _add_pairs_commands(group)
    return parser


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    """Return the parsed `argv`, whose `handler` runs the command. Exit if it is invalid."""
    parser = build_parser()
    # argparse does not collect positional arguments that follow an option, as overrides may.
    arguments, remaining = parser.parse_known_args(argv)
    if remaining:
        has_unknown_option = any(argument.startswith("-") for argument in remaining)
        if has_unknown_option or not hasattr(arguments, "overrides"):
            parser.error(f"unrecognised arguments: {' '.join(remaining)}")
        arguments.overrides += remaining
    return arguments
