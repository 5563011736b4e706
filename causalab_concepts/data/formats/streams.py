"""Decompression of bzip2 and xz files in which every stream must be valid.

`bz2.open` and `lzma.open` treat an invalid later stream as trailing data and end silently. Parallel
compressors and `cat` write such multi-stream files.
"""

import bz2
import io
import lzma
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

Decompressor = bz2.BZ2Decompressor | lzma.LZMADecompressor


class _StreamReader(io.RawIOBase):
    """Reads concatenated streams, between which the format may allow bytes of `padding`."""

    def __init__(
        self, file: IO[bytes], create_decompressor: Callable[[], Decompressor], padding: bytes
    ) -> None:
        self._file = file
        self._create_decompressor = create_decompressor
        self._padding = padding
        self._decompressor = create_decompressor()

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        output = b""
        while not output:
            compressed = b""
            if self._decompressor.eof:
                compressed = self._read_next_stream_start()
                if not compressed:
                    return 0
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input:
                compressed = self._file.read(io.DEFAULT_BUFFER_SIZE)
                if not compressed:
                    raise EOFError("the file ends inside a compressed stream")
            output = self._decompressor.decompress(compressed, len(buffer))
        buffer[: len(output)] = output
        return len(output)

    def _read_next_stream_start(self) -> bytes:
        """Return the first bytes of the next stream, or b"" at the end of the file."""
        start = self._decompressor.unused_data.lstrip(self._padding)
        while not start:
            block = self._file.read(io.DEFAULT_BUFFER_SIZE)
            if not block:
                break
            start = block.lstrip(self._padding)
        return start


def open_bzip2(path: Path) -> IO[bytes]:
    return io.BufferedReader(_StreamReader(path.open("rb"), bz2.BZ2Decompressor, padding=b""))


def open_xz(path: Path) -> IO[bytes]:
    create_decompressor = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)
    return io.BufferedReader(_StreamReader(path.open("rb"), create_decompressor, padding=b"\0"))
