"""A compressed table is read completely, or rejected."""

import bz2
import csv
import gzip
import lzma
from compression import zstd
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from data_tables import build_survey, read_data, write_file

import causalab_concepts as cc
from causalab_concepts.data.tables import read_table

COMPRESSORS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}


@pytest.mark.parametrize("suffix", [*COMPRESSORS, "zip"])
def test_a_compressed_table_is_read_and_a_truncated_one_is_rejected(tmp_path, suffix):
    survey = build_survey(60)
    content = survey.to_csv(sep=";", index=False).encode()
    path = tmp_path / f"a.csv.{suffix}"
    if suffix == "zip":
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            archive.writestr("export/Survey.csv", content)
            archive.writestr("__MACOSX/export/._Survey.csv", b"\0")
    else:
        path.write_bytes(COMPRESSORS[suffix].compress(content))
    assert read_data(path, outcome="age").outcome.tolist() == survey["age"].tolist()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(cc.InputError, match="Cannot read"):
        read_data(path, outcome="age")


def test_a_decompression_bomb_is_rejected(tmp_path):
    path = write_file(tmp_path / "a.csv.gz", gzip.compress(b"a" * 2**20) * 200)
    with pytest.raises(cc.InputError, match="unpacks to over 200 times"):
        read_data(path)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_stream_is_read_or_the_file_is_rejected(tmp_path, suffix):
    first = COMPRESSORS[suffix].compress(b"text,outcome\na,1\n")
    second = COMPRESSORS[suffix].compress(b"b,2\nc,3\n")
    path = tmp_path / f"data.csv.{suffix}"
    path.write_bytes(first + second)
    assert read_data(path).outcome.tolist() == [1, 2, 3]
    for index in range(len(second)):
        flipped = second[:index] + bytes([second[index] ^ 0x80]) + second[index + 1 :]
        path.write_bytes(first + second[: index + 1][: len(second) - 1])
        with pytest.raises(cc.InputError, match="Cannot read"):
            read_table(path, ["text"])
        path.write_bytes(first + flipped)
        try:
            texts = read_table(path, ["text"]).frame["text"].tolist()
        except cc.InputError:
            continue
        assert texts == ["a", "b", "c"]  # the byte was in a field that holds no data


def test_a_stream_after_xz_padding_is_read(tmp_path):
    path = tmp_path / "data.csv.xz"
    long_text = "b" * 300_000
    streams = [lzma.compress(b"text,outcome\na,1\n"), lzma.compress(f"{long_text},2\n".encode())]
    path.write_bytes(bytes(8).join([*streams, b""]))
    previous_limit = csv.field_size_limit()
    assert read_data(path).texts == ["a", long_text]
    assert csv.field_size_limit() == previous_limit < len(long_text)
