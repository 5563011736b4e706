"""Tables in LaTeX."""

import re

from causalab_concepts.errors import replace_unprintable_characters
from causalab_concepts.report.print_table import PrintTable

ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "[": "{[}",  # at the start of a row, a bracket or a star would be an option of the row before
    "*": "{*}",
    "−": "$-$",
    "–": "--",
    "\n": " ",
    "\r": " ",
}
TRAILING_STARS_PATTERN = re.compile(r"(?<=\d)(\{\*\})+$")
BOOKTABS_RULES = ("toprule", "midrule", "bottomrule")


def _format_significance_stars(match: re.Match[str]) -> str:
    """Return the stars as a superscript of no width, so that the numbers stay aligned."""
    stars = match[0].replace(ESCAPES["*"], "*")
    return rf"\rlap{{$^{{{stars}}}$}}"


def _escape_text(text: str) -> str:
    escaped = replace_unprintable_characters(text).translate(str.maketrans(ESCAPES))
    return TRAILING_STARS_PATTERN.sub(_format_significance_stars, escaped)


def _format_row(table: PrintTable, row: list[str]) -> str:
    cells = [_escape_text(cell) for cell in row]
    if table.is_heading(row):
        return rf"\multicolumn{{{len(table.header)}}}{{l}}{{\rlap{{\textit{{{cells[0]}}}}}}} \\"
    return " & ".join(cells) + r" \\"


def render_latex_table(table: PrintTable) -> str:
    """Return a fragment to put in a document. It needs no package.

    With booktabs it has better rules, and with graphicx it shrinks if it is too wide.
    """
    alignment = ("l" * table.left_aligned_count).ljust(len(table.header), "c")
    blocks = []
    for rows in table.blocks_with_header:
        blocks.append("\n".join(_format_row(table, row) for row in rows))
    lines = [r"\begin{table}[htbp]"]
    lines += [rf"\providecommand{{\{rule}}}{{\hline}}" for rule in BOOKTABS_RULES]
    lines.append(r"\centering\small\setlength{\tabcolsep}{4pt}")
    if table.caption:
        lines.append(rf"\caption{{{_escape_text(table.caption)}}}\smallskip")
    lines += [
        rf"\sbox0{{\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        "\n\\midrule\n".join(blocks),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox",
        r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\usebox0",
    ]
    if table.notes:
        notes = _escape_text(table.notes)
        lines.append(rf"\par\smallskip\parbox{{0.9\linewidth}}{{\footnotesize {notes}}}")
    lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"
