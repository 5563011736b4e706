"""A synthetic study with a known effect: respectful replies to citizens, confounded by topic.

The phrases are model-written, and the outcome is simulated.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml

from causalab_concepts.errors import InputError

TRUE_EFFECT = 0.5
PAIR_COUNT = 200
REPLY_COUNT = 2000
NOISE_SD = 0.5


class Topic(NamedTuple):
    """A confounder: it sets both the satisfaction and the probability of a respectful reply."""

    base_satisfaction: float
    respect_probability: float
    messages: list[str]


TOPICS = {
    "fines": Topic(2.5, 0.15, [
        "the parking fine from {street} stands", "your car was towed from {street}",
        "a late fee of {n} dollars has been added", "the appeal against ticket {n} was rejected",
    ]),
    "tax": Topic(3.0, 0.3, [
        "the property tax for {street} rises in {month}", "you owe {n} dollars in arrears",
        "the water bill for {month} is overdue", "the valuation of your house is unchanged",
    ]),
    "roads": Topic(4.0, 0.5, [
        "the pothole on {street} is listed for repair", "{street} is closed until {month}",
        "the street light near number {n} was reported", "bins on {street} are emptied weekly",
    ]),
    "parks": Topic(5.0, 0.7, [
        "the playground on {street} opens in {month}", "{n} new trees are being planted",
        "the picnic area is free to book", "the pool has longer hours from {month}",
    ]),
    "library": Topic(5.5, 0.85, [
        "the book you reserved has arrived", "story hour starts again in {month}",
        "the branch on {street} has {n} new titles", "your library card was renewed",
    ]),
}  # fmt: skip
STREETS = ["Mill Lane", "Station Road", "Oak Avenue", "Harbour Street", "Church Way", "Park Row"]
MONTHS = ["January", "March", "April", "June", "September", "October", "November"]
ACTIONS = [
    "keep this letter", "call the office", "check the website", "fill in the form",
    "quote your reference number", "read the enclosed notice", "reply by {month}",
    "bring some identification", "confirm your address", "visit the front desk",
]  # fmt: skip
DETAILS = [
    "Reference {n}.", "The office is open on weekdays.", "This was logged in {month}.",
    "A copy is on file.", "The case number is {n}.", "Staff reviewed it this week.",
    "Details are on the notice board.", "The council meets in {month}.",
]  # fmt: skip
# The curt wordings, then the respectful ones.
OPENINGS = (
    ["Look,", "Listen,", "As you were told,", "Obviously,", "For the last time,", "Again,"],
    ["Thank you for writing;", "Thanks for your patience;", "Dear resident,", "With respect,",
     "We appreciate your message;", "Thank you kindly;"],
)  # fmt: skip
REQUESTS = (
    ["Just {}.", "You must {}.", "Now {}.", "Go and {}.", "Stop asking and {}."],
    ["Please {}.", "Could you please {}?", "Would you kindly {}?", "Please feel free to {}.",
     "We would be grateful if you could {}."],
)  # fmt: skip

STUDY = {
    "title": "Synthetic demo: do respectful replies satisfy citizens? The true effect is 0.5",
    "model": {"name": "sentence-transformers/all-MiniLM-L6-v2"},
    "concepts": {"respect": {"pairs": "pairs.csv", "group": "topic"}},
    "data": {"path": "replies.csv", "text": "reply", "outcome": "satisfaction"},
}


def sample_reply_pair(topic: str, rng: np.random.Generator) -> tuple[str, str]:
    """Return one random reply on `topic`, in a curt and in a respectful wording."""
    message = str(rng.choice(TOPICS[topic].messages))
    action = str(rng.choice(ACTIONS))
    detail = str(rng.choice(DETAILS))
    slots = {"street": rng.choice(STREETS), "month": rng.choice(MONTHS), "n": rng.integers(12, 900)}
    wordings = []
    for openings, requests in zip(OPENINGS, REQUESTS, strict=True):
        opening = rng.choice(openings)
        request = str(rng.choice(requests))
        template = f"{opening} {message}. {detail} {request.format(action)}"
        wordings.append(template.format(**slots))
    curt_reply, respectful_reply = wordings
    return curt_reply, respectful_reply


def demo_tables(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the pairs and the replies. Pleasant topics get more respect and more satisfaction."""
    rng = np.random.default_rng(seed)
    pair_rows = []
    for topic in rng.choice(list(TOPICS), PAIR_COUNT):
        curt_reply, respectful_reply = sample_reply_pair(topic, rng)
        pair_rows.append((topic, curt_reply, respectful_reply))
    reply_rows = []
    for topic in rng.choice(list(TOPICS), REPLY_COUNT):
        is_respectful = rng.random() < TOPICS[topic].respect_probability
        expected_satisfaction = TOPICS[topic].base_satisfaction + TRUE_EFFECT * is_respectful
        satisfaction = expected_satisfaction + rng.normal(scale=NOISE_SD)
        curt_reply, respectful_reply = sample_reply_pair(topic, rng)
        reply = respectful_reply if is_respectful else curt_reply
        reply_rows.append((reply, round(satisfaction, 2)))
    pairs = pd.DataFrame(pair_rows, columns=["topic", "negative", "positive"])
    replies = pd.DataFrame(reply_rows, columns=["reply", "satisfaction"])
    return pairs, replies


def write_demo_study(directory: Path) -> Path:
    """Write the study file and its two tables, and return the study file's path.

    Raises:
        InputError: If that would replace a file that was edited.
    """
    pairs, replies = demo_tables()
    contents = {
        "pairs.csv": pairs.to_csv(index=False).encode(),
        "replies.csv": replies.to_csv(index=False).encode(),
        "study.yaml": yaml.safe_dump(STUDY, sort_keys=False).encode(),
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            path = directory / name
            if path.exists() and path.read_bytes() != content:
                raise InputError(f"{path} differs from the demo's. Choose another directory.")
            path.write_bytes(content)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from error
    return directory / "study.yaml"
