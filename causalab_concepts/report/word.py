"""Tables in Word. python-docx is slow to import, so this module is imported only on demand."""

import io
from collections.abc import Sequence

import docx
from docx.document import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches, Pt
from docx.styles.style import ParagraphStyle
from docx.table import Table, _Cell

from causalab_concepts.errors import replace_unprintable_characters
from causalab_concepts.report.print_table import PrintTable

TEXT_WIDTH = 6.5  # inches
CELL_PADDING = 3  # characters


def _create_document() -> Document:
    document = docx.Document()
    document.core_properties.author = ""
    document.core_properties.comments = ""
    style = document.styles["Normal"]
    assert isinstance(style, ParagraphStyle)
    style.font.name = "Times New Roman"
    style.font.size = Pt(9)
    style.paragraph_format.space_after = Pt(1)
    style.paragraph_format.line_spacing = 1
    document.sections[0].left_margin = Inches(1)
    document.sections[0].right_margin = Inches(1)
    return document


def _set_column_widths(word_table: Table, table: PrintTable) -> None:
    """Divide the text width among the columns, in proportion to their longest cells."""
    full_rows = []
    for rows in table.blocks_with_header:
        full_rows += [row for row in rows if not table.is_heading(row)]
    sizes = [CELL_PADDING + max(map(len, column)) for column in zip(*full_rows, strict=True)]
    word_table.autofit = False
    for column, size in zip(word_table.columns, sizes, strict=True):
        column.width = Inches(TEXT_WIDTH * size / sum(sizes))


def _add_cell_borders(cell: _Cell, sides: Sequence[str]) -> None:
    """Add the borders as XML, since python-docx has no call for them."""
    borders = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in sides)
    element = parse_xml(f"<w:tcBorders {nsdecls('w')}>{borders}</w:tcBorders>")
    cell._tc.get_or_add_tcPr().append(element)


def _add_row(word_table: Table, table: PrintTable, row: list[str], borders: Sequence[str]) -> None:
    cells = word_table.add_row().cells
    if table.is_heading(row):
        cells = (cells[0].merge(cells[-1]),)
    for column, (cell, text) in enumerate(zip(cells, row, strict=True)):
        paragraph = cell.paragraphs[0]
        paragraph.add_run(replace_unprintable_characters(text)).italic = table.is_heading(row)
        if column >= table.left_aligned_count:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
        _add_cell_borders(cell, borders)


def render_word_table(table: PrintTable) -> bytes:
    """Return the content of a .docx file with the caption, the table and its notes."""
    document = _create_document()
    document.add_paragraph().add_run(replace_unprintable_characters(table.caption)).bold = True
    word_table = document.add_table(0, len(table.header))
    _set_column_widths(word_table, table)
    for rows in table.blocks_with_header:
        for index, row in enumerate(rows):
            borders = []
            if index == 0:
                borders.append("top")
            if index == len(rows) - 1:
                borders.append("bottom")
            _add_row(word_table, table, row, borders)
    document.add_paragraph().add_run(replace_unprintable_characters(table.notes)).font.size = Pt(8)
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()
