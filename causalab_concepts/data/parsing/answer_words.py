"""Labels whose meaning no structure reveals: yes and no, and non-answers that adjoin a scale.

These lists only add to the structural rules. A label that is in none of them is never assumed to
be a yes or a no.
"""

import re
from collections.abc import Iterable

from causalab_concepts.data.normalization import fold_case, normalize_name

YES_WORDS = frozenset(
    normalize_name(
        "yes true ja oui sí si sì sim tak ano áno igen da да так evet kyllä jah jā taip já ναι ya "
        "iya oo ndiyo có כן نعم بله हाँ हां হ্যাঁ ใช่ 是 是的 有 はい 예 네"
    ).split()
)
NO_WORDS = frozenset(
    normalize_name(
        "no false nein non não nao nee nej nei nie ne nem nu нет не ні hayır ei nē όχι tidak hindi "
        "hapana không לא لا خیر نه नहीं না ไม่ ไม่ใช่ 否 不是 没有 沒有 无 いいえ 아니오 아니요"
    ).split()
)
# Opposite ends of a scale, the lower first.
OPPOSITES = (
    ("low", "high"),
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("oppose", "support"),
    ("bad", "good"),
    ("negative", "positive"),
    ("unfavorable", "favorable"),
    ("unimportant", "important"),
)
NON_ANSWER = re.compile(
    r"\b(do ?n.?t know|do not know|dk|n/a|not sure|unsure|no (answer|opinion|response)|"
    r"refus(ed|al)?|prefer not|not (applicable|asked|answered)|does not apply|inapplicable|"
    r"skipped|missing|can.?t (choose|say)|"
    r"weiss (ich )?nicht|keine (angabe|antwort)|verweigert|ne (sais|sait) pas|sans réponse|nsp|"
    r"no (sé|sabe|contesta|responde)|ns/nc|não (sei|sabe|respondeu)|non (so|sa|risponde)|"
    r"weet (het )?niet|vet (ej|inte|ikke)|ved ikke|en osaa sanoa|nie wiem|trudno powiedzieć|nevím|"
    r"не знаю|затрудняюсь|bilmiyorum|fikrim yok|tidak tahu|لا أعرف|पता नहीं)\b|"
    r"不知道|不清楚|拒绝回答|拒絕回答|不适用|不適用|わからない|分からない|無回答|모름|모르겠|무응답|ไม่ทราบ"
)
CODE_PREFIX = re.compile(r"^\(?-?\d+[.):]?\s+(- )?")  # as in "1. Yes"


def is_non_answer(label: str) -> bool:
    return bool(NON_ANSWER.search(fold_case(label)))


def _get_leading_word(label: str) -> str:
    """Return "yes" for "Yes", "1. Yes" or "Yes, I voted"."""
    return CODE_PREFIX.sub("", normalize_name(label)).partition(",")[0].removesuffix(".")


def find_yes_and_no(labels: Iterable[str]) -> tuple[str, str] | None:
    """Return the labels for yes and for no, if there is exactly one of each."""
    words = {label: _get_leading_word(label) for label in labels if not is_non_answer(label)}
    yes_labels = [label for label, word in words.items() if word in YES_WORDS]
    no_labels = [label for label, word in words.items() if word in NO_WORDS]
    if len(yes_labels) == len(no_labels) == 1:
        return yes_labels[0], no_labels[0]
    return None
