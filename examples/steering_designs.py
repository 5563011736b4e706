"""Three concepts with their pairs, 320 prompts each, and detectors, for examples/steering_drift.py.

The prompts are model-written. No method sees a detector, or the encoder that measures drift.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd

import causalab_concepts as cc

PAIR_COUNT = 120
TOPIC_NOUNS = """film phone hotel city book class concert game car job trip meeting album flat app
match show course laptop museum festival flight novel party lecture camera garden
beach office wedding series podcast"""
OCCUPATIONS = """doctor engineer teacher lawyer farmer pilot writer judge manager painter scientist
driver officer mayor coach singer professor chef soldier editor senator student
director actor banker detective architect boss dentist author player priest"""
SENTIMENT_TEMPLATES = """
The {} was|I thought the new {}|Last week's {} turned out|After the {}, I
|Honestly, this {}|My review of the {}:|Everyone says that the {}|In the end the {} felt
|What I noticed about the {} is|That {} left me"""
GENDER_TEMPLATES = """
The {} said that|When the {} got home,|The {} was late because|The {} smiled, and then
|The {} told reporters|After the {} lost|The {} opened the door and|Everyone knew the {} because
|The {} explained why|The old {} remembered how"""
TENSE_TEMPLATES = """
The {}|This {}|Our {} here|The new {}, I think,|The {} and its price|For most people, the {}
|The best part of the {}|The problem with the {}|Every {} in town|One thing about the {}"""
PAST_FORMS = {"is": "was", "are": "were", "has": "had", "have": "had", "does": "did", "do": "did"}
FEMININE_PRONOUNS = {"she", "her", "hers", "herself"}
MASCULINE_PRONOUNS = {"he", "him", "his", "himself"}


@dataclass
class SteeringConcept:
    """Minimal pairs, prompts, and a function that returns whether each text has the concept."""

    negative: list
    positive: list
    prompts: list
    detect_concept: Callable


def fill_templates(templates, words):
    """Return each of the |-separated `templates` filled with each of the `words`."""
    combinations = product(templates.split("|"), words.split())
    return [template.strip().format(word) for template, word in combinations]


def detect_word_majority(target_words, contrast_words, texts):
    """Return whether each text has more `target_words` than `contrast_words`."""
    detections = []
    for text in texts:
        words = re.findall("[a-z]+", text.lower())
        target_count = sum(word in target_words for word in words)
        contrast_count = sum(word in contrast_words for word in words)
        detections.append(target_count > contrast_count)
    return np.array(detections)


@cache
def load_sentiment_classifier():
    return cc.Scorer("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "positive")


def detect_positive_sentiment(texts):
    classifier = load_sentiment_classifier()
    return classifier(texts) > 0


def sample_short_pairs(table):
    """Return the negative and the positive texts of a random half of the shortest pairs."""
    table = table[table["negative"] != table["positive"]].drop_duplicates("negative")
    shortest_first = table["negative"].str.len().sort_values(kind="stable").index
    table = table.loc[shortest_first[: 2 * PAIR_COUNT]].sample(PAIR_COUNT, random_state=0)
    return table["negative"].tolist(), table["positive"].tolist()


def load_sentiment_concept(data_directory):
    """Return CEBaB's food edits, with a classifier that was trained on film reviews."""
    table = pd.read_csv(data_directory / "cebab" / "pairs_food.csv")
    negative, positive = sample_short_pairs(table)
    prompts = fill_templates(SENTIMENT_TEMPLATES, TOPIC_NOUNS)
    return SteeringConcept(negative, positive, prompts, detect_positive_sentiment)


def load_gender_concept(data_directory):
    table = pd.read_csv(data_directory / "geneval_gender" / "pairs.csv")
    negative, positive = sample_short_pairs(table)
    prompts = fill_templates(GENDER_TEMPLATES, OCCUPATIONS)
    detect_feminine = partial(detect_word_majority, FEMININE_PRONOUNS, MASCULINE_PRONOUNS)
    return SteeringConcept(negative, positive, prompts, detect_feminine)


def load_tense_concept(data_directory):
    """Return Yelp's sentences, with their auxiliary verbs put in the past tense by rule."""
    table = pd.read_csv(data_directory / "yelp_rewrites" / "pairs.csv")
    present = table.melt(value_vars=["negative", "positive"])["value"]
    auxiliary_pattern = rf"\b({'|'.join(PAST_FORMS)})\b"
    past = present.str.replace(auxiliary_pattern, lambda match: PAST_FORMS[match[0]], regex=True)
    negative, positive = sample_short_pairs(pd.DataFrame({"negative": present, "positive": past}))
    prompts = fill_templates(TENSE_TEMPLATES, TOPIC_NOUNS)
    detect_past = partial(detect_word_majority, set(PAST_FORMS.values()), set(PAST_FORMS))
    return SteeringConcept(negative, positive, prompts, detect_past)


CONCEPT_LOADERS = {
    "sentiment": load_sentiment_concept,
    "gender": load_gender_concept,
    "tense": load_tense_concept,
}
