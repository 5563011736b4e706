"""Unicode and case normalization, for comparing names and labels."""

import re
import unicodedata

# Unicode's invisible format characters and variation selectors. Tag characters are not among them,
# because they distinguish regional flags.
INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]"
)
DOTLESS_I = "ı"
FOLDED_DOTTED_I = "İ".casefold()


def remove_invisible(text: str) -> str:
    """Return `text` in NFC, without the characters that have no glyph."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", INVISIBLE.sub("", text))


def fold_case(text: str) -> str:
    """Fold case so that every language's upper case matches: İ, I, ı and i all become i."""
    folded = remove_invisible(text).casefold()
    return folded.replace(FOLDED_DOTTED_I, "i").replace(DOTLESS_I, "i")


def fold_turkish_case(text: str) -> str:
    """Fold case as Turkish does, where ı (upper case I) and i (upper case İ) are two letters."""
    return remove_invisible(text).replace("I", DOTLESS_I).replace("İ", "i").casefold()


def normalize_name(name: object) -> str:
    """Return `name` case-folded, with underscores and runs of white space as single spaces."""
    return " ".join(fold_case(str(name)).replace("_", " ").split())
