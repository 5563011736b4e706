"""Character encodings of text, Stata, SPSS and R files."""

import struct

import pandas as pd
import pyreadstat
import pytest
from data_tables import build_untyped_frame, read_data, write_file

import causalab_concepts as cc
from causalab_concepts.data.label_sheet import compute_text_id
from causalab_concepts.data.observations import read_observations
from causalab_concepts.data.observations_spec import ObservationsSpec
from causalab_concepts.data.tables import read_table


def test_parquet_bytes_are_decoded_as_utf8(tmp_path):
    build_untyped_frame().assign(text=b"caf\xc3\xa9").to_parquet(tmp_path / "a.parquet")
    assert read_data(tmp_path / "a.parquet").texts[0] == "café"


def test_utf8_accepts_a_byte_order_mark_and_a_binary_codec_is_rejected(tmp_path):
    path = write_file(tmp_path / "a.csv", "text,outcome\na,1\n".encode("utf-8-sig"))
    assert read_data(path, encoding="utf-8").texts == ["a"]
    with pytest.raises(ValueError, match="not a text encoding"):
        read_data(path, encoding="hex")


def test_an_unpaired_surrogate_is_rejected(tmp_path):
    path = write_file(tmp_path / "a.jsonl", '{"text": "a \\ud83d", "outcome": 1}')
    with pytest.raises(cc.InputError, match="broken character in row 1"):
        read_data(path)


@pytest.mark.parametrize(("version", "long_strings"), [(114, []), (117, []), (117, ["text"])])
@pytest.mark.parametrize(
    ("encoding", "word"), [("utf-8", "é"), ("cp1252", "é€"), ("euc-kr", "한"), ("gbk", "好")]
)
def test_encoding_applies_to_every_string_of_an_old_stata_file(
    tmp_path, version, long_strings, encoding, word
):
    path = tmp_path / "data.dta"
    frame = pd.DataFrame({"text": ["aQZ"], "outcome": [1], "gQZ": [1]})
    options = {"convert_strl": long_strings} if long_strings else {}
    frame.to_stata(path, version=version, value_labels={"gQZ": {1: "bQZ"}}, **options)
    path.write_bytes(path.read_bytes().replace(b"QZ", word.encode(encoding)))
    settings = {"subgroup": f"g{word}"}
    if encoding != "utf-8":
        with pytest.raises(cc.InputError, match=r"not utf-8 text.*`data\.encoding`"):
            read_data(path, **settings)
        settings["encoding"] = encoding
    data = read_data(path, **settings)
    assert (data.texts, data.subgroup.tolist()) == ([f"a{word}"], [f"b{word}"])


def test_encoding_overrides_the_one_that_spss_declares(tmp_path):
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(pd.DataFrame({"text": ["aQZ"], "outcome": [1]}), path)
    path.write_bytes(path.read_bytes().replace(b"QZ", "да".encode("cp1251")))
    assert read_data(path, encoding="cp1251").texts == ["aда"]


def write_native_rds(path, text_bytes):
    """Write a data frame in R's format 2, with one string whose encoding is unmarked."""

    def pack_integers(*values):
        return struct.pack(f">{len(values)}i", *values)

    def pack_string(content):
        return pack_integers(9, len(content)) + content

    def pack_vector(*contents):
        return pack_integers(16, len(contents)) + b"".join(map(pack_string, contents))

    attributes = {b"names": pack_vector(b"text", b"outcome"), b"class": pack_vector(b"data.frame")}
    content = b"X\n" + pack_integers(2, 0x30402, 0x20300, 0x313, 2)
    content += pack_vector(text_bytes) + pack_integers(13, 1, 4)
    for name, value in attributes.items():
        content += pack_integers(0x402, 1) + pack_string(name) + value
    path.write_bytes(content + pack_integers(254))


def test_encoding_applies_to_the_native_strings_of_an_r_file(tmp_path):
    path = tmp_path / "data.rds"
    write_native_rds(path, "café".encode())
    assert read_data(path).texts == ["café"]
    write_native_rds(path, "café".encode("cp1252"))
    with pytest.raises(cc.InputError, match=r"`data\.encoding`"):
        read_data(path)
    assert read_data(path, encoding="cp1252").texts == ["café"]


def test_a_label_sheet_has_file_options_of_its_own(tmp_path):
    frame = pd.DataFrame({"text": ["café", "thé"], "outcome": [1, 2]})
    sheet = {"text_id": frame["text"].map(compute_text_id), "sampling_probability": 0.5}
    path = tmp_path / "labels.csv"
    pd.DataFrame(sheet | {"goût": ["positive", "negative"]}).to_csv(path, encoding="cp1252")
    spec = ObservationsSpec(path=frame, label_sheet=path)
    with pytest.raises(cc.InputError, match=r"`data\.label_sheet_options\.encoding`"):
        read_observations(spec, concepts=["goût"])
    options = {"encoding": "cp1252"}
    spec = ObservationsSpec(path=frame, label_sheet=path, label_sheet_options=options)
    assert read_observations(spec, concepts=["goût"]).labels.sides["goût"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="needs `label_sheet`"):
        ObservationsSpec(path=frame, label_sheet_options=options)
    with pytest.raises(cc.InputError, match=r"Save it as UTF-8\.$"):
        read_table(path, [])
