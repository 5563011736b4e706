"""Files of Stata and SPSS, with their value labels. What they declare missing is missing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from causalab_concepts.data.formats.file_options import FileOptions, build_encoding_error
from causalab_concepts.data.formats.headers import select_stored_columns
from causalab_concepts.data.normalization import normalize_name

READSTAT_READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav"}
# Latin-1 maps each byte to one character, so Python's codecs can decode the strings afterwards.
# ReadStat's own conversion knows only iconv's names, and drops an incomplete last character.
BYTE_ENCODING = "ISO-8859-1"
STATA_XML_HEADER = b"<stata_dta><header><release>"
STATA_13_HEADER = STATA_XML_HEADER + b"117"

ValueLabels = Mapping[Any, str]


def _decode_value(value: Any, encoding: str | None) -> Any:
    if encoding is None or not isinstance(value, str):
        return value
    return value.encode(BYTE_ENCODING).decode(encoding)


def _read_columns(
    path: Path, columns: Sequence[str], encoding: str | None, is_stata_13: bool
) -> tuple[pd.DataFrame, Mapping[str, ValueLabels]]:
    """Read with `encoding`, or with the file's own if that is None."""
    import pyreadstat  # slow to import

    suffix = path.suffix.lower()
    reader = getattr(pyreadstat, READSTAT_READERS[suffix])
    read_file = partial(reader, path, encoding=BYTE_ENCODING if encoding else None)
    decode = partial(_decode_value, encoding=encoding)
    _, metadata = read_file(metadataonly=True)
    raw_names = {decode(name): name for name in metadata.column_names}
    decoded_names = select_stored_columns(list(raw_names), columns, path.name)
    selected = [raw_names[name] for name in decoded_names]

    # ReadStat decodes Stata's long strings (strL) as UTF-8, whatever the encoding. That is right
    # from Stata 14 on. pandas returns those of Stata 13 as Latin-1.
    widths = metadata.variable_storage_width
    long_strings = [name for name in selected if suffix == ".dta" and widths[name] == 0]
    pandas_names = long_strings if is_stata_13 else []
    readstat_names = [name for name in selected if name not in pandas_names]
    frames = []
    raw_labels = {}
    if readstat_names:
        readstat_frame, metadata = read_file(usecols=readstat_names)
        frames.append(readstat_frame)
        raw_labels = metadata.variable_value_labels
    if pandas_names:
        frames.append(pd.read_stata(path, columns=pandas_names, convert_categoricals=False))
    frame = pd.concat(frames, axis=1)[selected]

    for name in selected:
        is_decoded = encoding is None or (name in long_strings and not is_stata_13)
        if not is_decoded and not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].map(decode)
    labels = {
        decode(name): {decode(code): decode(label) for code, label in column_labels.items()}
        for name, column_labels in raw_labels.items()
    }
    return frame.rename(columns=decode), labels


def read_stata_or_spss(
    path: Path, columns: Sequence[str], options: FileOptions
) -> tuple[pd.DataFrame, Mapping[str, ValueLabels]]:
    """Return a table with at least `columns`, and the value labels of its columns."""
    with path.open("rb") as file:
        header = file.read(len(STATA_13_HEADER))
    is_stata_13 = header == STATA_13_HEADER
    is_unicode_stata = header.startswith(STATA_XML_HEADER) and not is_stata_13
    # Stata 13 and earlier record no encoding, so they have the default of any text file.
    is_undeclared = path.suffix.lower() == ".dta" and not is_unicode_stata
    encoding = options.encoding if is_undeclared else options.explicit_encoding
    try:
        return _read_columns(path, columns, encoding, is_stata_13)
    except UnicodeError as error:
        raise build_encoding_error(path.name, encoding or "utf-8", error, options) from error


def apply_value_labels(
    column: pd.Series, labels: ValueLabels
) -> tuple[pd.Series, dict[str, float]]:
    """Return the column as its program shows it, and the number behind each label.

    Values that share a label must stay distinct. A shared word gets each value's code appended,
    and a shared filler such as "..." is no label.
    """
    use_counts = Counter(map(normalize_name, labels.values()))
    unique_labels = {}
    for code, raw_label in labels.items():
        label = str(raw_label).strip()
        if normalize_name(label) and use_counts[normalize_name(label)] == 1:
            unique_labels[code] = label
        elif any(map(str.isalpha, label)):
            unique_labels[code] = f"{label} ({str(code).removesuffix('.0')})"
    codes = {
        label: float(code)
        for code, label in unique_labels.items()
        if not isinstance(code, str) and pd.notna(code)
    }
    cells = column.astype(object)
    has_label = cells.isin(list(unique_labels))
    return cells.map(unique_labels).astype(object).where(has_label, cells), codes
