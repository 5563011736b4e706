"""The lines of a text file, which may be compressed."""

import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from causalab_concepts.data.formats.file_options import (
    FileOptions,
    FixedOptions,
    build_encoding_error,
)
from causalab_concepts.data.formats.streams import open_bzip2, open_xz
from causalab_concepts.errors import InputError

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": open_bzip2,
    ".xz": open_xz,
    ".zst": zstd.open,
}
DECOMPRESSION_ERRORS = (
    EOFError,
    RuntimeError,
    BadZipFile,
    lzma.LZMAError,
    zlib.error,
    zstd.ZstdError,
)
MIN_CHARACTER_LIMIT = 2**27
MAX_CHARACTER_LIMIT = 2**62
MAX_COMPRESSION_RATIO = 200


def _get_only_member_name(archive: ZipFile, path: Path) -> str:
    """Return the name of the one file in `archive`, ignoring the hidden ones that macOS adds."""
    names = [member.filename for member in archive.infolist() if not member.is_dir()]
    visible_names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(visible_names) != 1:
        raise InputError(
            f"{path.name} holds {len(visible_names)} files. Unpack it, and name the table."
        )
    return visible_names[0]


def get_content_suffix(path: Path) -> str:
    """Return the lower-case suffix of the uncompressed content: .csv for data.csv.gz."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive:
            return PurePosixPath(_get_only_member_name(archive, path)).suffix.lower()
    if suffix in DECOMPRESSORS:
        return Path(path.stem).suffix.lower()
    return suffix


def get_character_limit(path: Path) -> int:
    """Return the maximum decompressed size of `path`, which guards against decompression bombs."""
    proportional_limit = MAX_COMPRESSION_RATIO * path.stat().st_size
    return min(max(MIN_CHARACTER_LIMIT, proportional_limit), MAX_CHARACTER_LIMIT)


def _iterate_validated_lines(file: IO[str], path: Path) -> Iterator[str]:
    """Yield the lines of `file`. Raise on a zero byte, or beyond the character limit."""
    remaining_characters = get_character_limit(path)
    while True:
        line = file.readline(remaining_characters + 1)
        if not line:
            return
        if "\0" in line:
            raise UnicodeError("it holds zero bytes")
        remaining_characters -= len(line)
        if remaining_characters < 0:
            raise InputError(
                f"{path.name} unpacks to over {MAX_COMPRESSION_RATIO} times its size. If that is "
                "right, unpack it first."
            )
        yield line.removeprefix("\ufeff")  # each of several concatenated files may have a BOM


@contextmanager
def open_lines(path: Path, options: FileOptions) -> Iterator[Iterator[str]]:
    """Open an iterator of decoded lines. Errors of decoding and I/O become `InputError`."""
    suffix = path.suffix.lower()
    try:
        with ExitStack() as stack:
            if suffix == ".zip":
                archive = stack.enter_context(ZipFile(path))
                stream = archive.open(_get_only_member_name(archive, path))
            elif suffix in DECOMPRESSORS:
                stream = DECOMPRESSORS[suffix](path)
            else:
                stream = path.open("rb")
            file = stack.enter_context(io.TextIOWrapper(stream, options.encoding))
            yield _iterate_validated_lines(file, path)
    except UnicodeError as error:
        raise build_encoding_error(path.name, options.encoding, error, options) from error
    except (OSError, *DECOMPRESSION_ERRORS) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from error


def read_text(path: Path, options: FileOptions | None = None) -> str:
    """Return the decompressed and decoded content of `path`."""
    with open_lines(path, options or FixedOptions()) as lines:
        return "".join(lines)
