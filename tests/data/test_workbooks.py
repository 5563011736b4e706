"""Sheet selection and merged cells in Excel and ODS workbooks."""

from zipfile import ZipFile

import openpyxl
import pytest
from data_tables import read_data, write_file

import causalab_concepts as cc
from causalab_concepts.data.formats import workbooks


def test_merged_cells_of_an_excel_sheet_fill_their_range(tmp_path):
    book = openpyxl.Workbook()
    rows = [[], ["Title"], ["text", "outcome", "region"], ["Section"], ["a", 1, "north"], ["b"]]
    for row in [*rows, ["c", 2], ["d", 3]]:
        book.active.append([None, *row])
    for cell_range in ("B2:D2", "B4:D4", "C5:C6", "D5:D7"):
        book.active.merge_cells(cell_range)
    book.save(tmp_path / "data.xlsx")
    data = read_data(tmp_path / "data.xlsx", covariates=["region"])
    assert data.outcome.to_dict() == {5: 1, 6: 1, 7: 2, 8: 3}
    assert data.covariates["region"].fillna("").tolist() == ["north", "north", "north", ""]


def test_merged_cells_of_an_ods_sheet_fill_their_range(tmp_path):
    def format_cell(text, attributes=""):
        start = f'<table:table-cell office:value-type="string" {attributes}>'
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        format_cell("text") + format_cell("outcome"),
        format_cell("a") + format_cell("4", 'table:number-rows-spanned="2"'),
        format_cell("b") + "<table:covered-table-cell/>",
        format_cell("c") + format_cell("5"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
    body += "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with ZipFile(tmp_path / "data.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_data(tmp_path / "data.ods").outcome.to_dict() == {4: 4, 5: 4, 6: 5}


def test_only_the_chosen_sheet_is_loaded(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = "notes"
    for name, outcome in (("First", 1), ("Second", 2)):
        sheet = book.create_sheet(name)
        sheet.append(["text", "outcome", name])
        sheet.append(["a", outcome, 7])
    book.save(tmp_path / "data.xlsx")
    monkeypatch.delattr(
        workbooks, "_read_first_rows"
    )  # it loads a whole sheet to return its first rows
    assert read_data(tmp_path / "data.xlsx", covariates=["Second"]).outcome.tolist() == [2]
    with pytest.raises(cc.InputError, match=r"First, Second\. Choose one with `data\.sheet`"):
        read_data(tmp_path / "data.xlsx")
    assert read_data(tmp_path / "data.xlsx", sheet="first").outcome.tolist() == [1]


def test_an_excel_lock_file_is_rejected(tmp_path):
    with pytest.raises(cc.InputError, match=r"Use pairs\.xlsx"):
        read_data(write_file(tmp_path / "~$pairs.xlsx", "owner"))
