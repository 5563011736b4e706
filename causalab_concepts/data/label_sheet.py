"""The label sheet: a sample of the observed texts, with a column of labels for each concept."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import ClassVar

import pandas as pd

from causalab_concepts.data.formats.file_options import FileOptions
from causalab_concepts.data.labels import Labels, read_concept_sides
from causalab_concepts.data.normalization import normalize_name
from causalab_concepts.data.parsing.numeric_cells import read_numbers
from causalab_concepts.data.parsing.text_cells import read_labels
from causalab_concepts.data.tables import read_table
from causalab_concepts.errors import InputError

TEXT_ID_COLUMN = "text_id"
TEXT_COLUMN = "text_to_label"
PROBABILITY_COLUMN = "sampling_probability"


class LabelSheetOptions(FileOptions):
    """How to read the label sheet, which need not be saved as the data is."""

    setting_prefix: ClassVar[str] = "data.label_sheet_options."


def compute_text_id(text: str) -> str:
    """Return a content hash that no spreadsheet converts to a number, and no sort changes."""
    return "t" + hashlib.sha256(text.encode()).hexdigest()[:14]


def read_label_sheet(
    source: Path | pd.DataFrame,
    texts: Sequence[str],
    concepts: Collection[str],
    options: LabelSheetOptions,
) -> Labels:
    """Return the labels that a filled-in sheet gives `texts`, matched by text ID."""
    column_names = set(map(normalize_name, read_table(source, [], options).frame))
    concept_columns = [concept for concept in concepts if normalize_name(concept) in column_names]
    sheet = read_table(source, [TEXT_ID_COLUMN, PROBABILITY_COLUMN, *concept_columns], options)
    sides_by_concept = {concept: read_concept_sides(sheet, concept) for concept in concept_columns}
    sides = pd.DataFrame(sides_by_concept, index=sheet.frame.index)
    sides = sides.dropna(how="all").dropna(how="all", axis=1)
    if sides.empty:
        raise InputError(f"{sheet.name} has no labels yet, in a column named after a concept.")

    sheet_ids = read_labels(sheet, TEXT_ID_COLUMN)[sides.index]
    observed_ids = pd.Index(map(compute_text_id, texts))
    is_duplicate = sheet_ids.duplicated()
    if is_duplicate.any():
        raise InputError(
            f"Row {is_duplicate.idxmax()} of {sheet.name} repeats a text. Keep one label for each."
        )
    is_observed = sheet_ids.isin(observed_ids)
    if not is_observed.all():
        raise InputError(
            f"The text in row {is_observed.idxmin()} of {sheet.name} is not among the usable rows "
            "of the data. Use the data that the sheet was drawn from, or empty that row's labels."
        )
    probability = read_numbers(sheet, PROBABILITY_COLUMN)[sides.index]
    is_probability = (probability > 0) & (probability <= 1)
    if not is_probability.all():
        raise InputError(
            f"{sheet.describe_column(PROBABILITY_COLUMN)} has no probability in row "
            f"{is_probability.idxmin()}. Restore the value that `label` wrote."
        )
    sides = sides.set_axis(sheet_ids).reindex(observed_ids)
    probability = probability.set_axis(sheet_ids).reindex(observed_ids)
    return Labels.from_arrays(sides, probability, len(observed_ids))
