"""A table as a journal prints it, independent of the file format."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PrintTable:
    """Formatted cells, with a caption above them and `notes` below.

    Attributes:
        blocks: Groups of rows, separated by rules. A row of one cell is a heading.
        left_aligned_count: How many leading columns are left-aligned. The others are centred.
    """

    caption: str
    header: list[str]
    blocks: list[list[list[str]]]
    notes: str = ""
    left_aligned_count: int = 1

    @property
    def blocks_with_header(self) -> list[list[list[str]]]:
        return [[self.header], *self.blocks]

    def is_heading(self, row: list[str]) -> bool:
        return len(row) < len(self.header)
