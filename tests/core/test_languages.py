"""Scripts without spaces or with combining marks. All texts here are model-written."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import causalab_concepts as cc
from causalab_concepts.cli import main
from causalab_concepts.core.segmentation import is_natural_language
from causalab_concepts.core.text_diff import describe_edit
from causalab_concepts.data.spans import find_edited_spans, find_phrase_span
from causalab_concepts.study.study_file import load_study


class EditExample(NamedTuple):
    negative: str
    positive: str
    unrelated: str
    removed_span: str
    added_span: str

    @property
    def texts(self):
        return [self.negative, self.positive, self.unrelated]


class Vocabulary(NamedTuple):
    neutral_words: str  # separated by spaces
    confounding_word: str
    concept_word_pairs: list[str]  # the negative word, a space, and the positive word


MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
EDITS = {
    "chinese": EditExample(
        "这家酒店的早餐糟糕极了",
        "这家酒店的早餐丰盛极了",
        "明天下午可能会有雷阵雨",
        "糟糕",
        "丰盛",
    ),
    "japanese": EditExample(
        "このホテルの料理は悪かった",
        "このホテルの料理は良かった",
        "明日から雨が降ります",
        "悪",
        "良",
    ),
    "thai": EditExample("อาหารร้านนี้แย่มาก", "อาหารร้านนี้อร่อยมาก", "พรุ่งนี้ฝนจะตกหนัก", "แย่", "อร่อย"),
    "hindi": EditExample(
        "यह खाना बहुत बुरा था", "यह खाना बहुत बढ़िया था", "कल बारिश होगी", "बुरा", "बढ़िया"
    ),
}
VOCABULARIES = {
    "chinese": Vocabulary(
        "上午 下班 同事 家人 商场 地铁 厨房 晚饭 奶茶 对面 假期 中午 门口 街道 公园 电梯 窗户 桌子",
        "折扣",
        ["失望 开心", "讨厌 喜欢", "难受 舒服", "生气 高兴"],
    ),
    "thai": Vocabulary(
        "ร้าน อาหาร เพื่อน โรงแรม ห้อง กาแฟ ถนน ตลาด รถไฟ ทะเล เมือง ครอบครัว ประตู โต๊ะ สวน ขนม",
        "ฟรี",
        ["แย่ เยี่ยม", "เกลียด ชอบ", "เศร้า สนุก", "สกปรก สะอาด"],
    ),
}


@pytest.mark.parametrize("language", EDITS)
def test_an_edited_span_is_the_edited_word(language):
    edit = EDITS[language]
    negative_span, positive_span = find_edited_spans(edit.negative, edit.positive)
    assert edit.negative[slice(*negative_span)] == edit.removed_span
    assert edit.positive[slice(*positive_span)] == edit.added_span
    expected = f"replacing “{edit.removed_span}” with “{edit.added_span}”"
    assert describe_edit(edit.negative, edit.positive) == expected


@pytest.mark.parametrize("language", EDITS)
def test_the_audit_flags_only_the_pair_that_is_not_minimal(language):
    edit = EDITS[language]
    audit = cc.audit_pairs([edit.negative, edit.negative], [edit.positive, edit.unrelated])
    assert audit["problem"].to_dict() == {1: "not minimal"}


def test_a_named_phrase_is_not_matched_inside_a_longer_word():
    assert find_phrase_span("कम", "कमी कम है") == (4, 6)
    assert find_phrase_span("มา", "เขามามาก") == (3, 5)
    assert find_phrase_span("好", "好吃又好看") is None


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["doc-1", "doc-2"], False),
        (["用户评论编号1", "用户评论编号2"], False),
        (["王小明_1", "李华_2"], False),
        (["the cat", "dog"], True),
        (EDITS["chinese"].texts, True),
        (EDITS["thai"].texts, True),
    ],
)
def test_texts_are_distinguished_from_identifiers(values, expected):
    assert is_natural_language(values) == expected


def simulate_study_tables(language, separator, row_count=600, pair_count=48):
    """Return pairs and observations. One word confounds, and the true effect is 0."""
    vocabulary = VOCABULARIES[language]
    rng = np.random.default_rng(0)

    def build_pair(has_confounder):
        words = rng.choice(vocabulary.neutral_words.split(), rng.integers(4, 9)).tolist()
        if has_confounder:
            words[rng.integers(len(words))] = vocabulary.confounding_word
        concept_words = rng.choice(vocabulary.concept_word_pairs).split()
        return [separator.join([*words, word]) for word in concept_words]

    pairs = [build_pair(index % 2) for index in range(pair_count)]
    confounder = rng.integers(2, size=row_count)
    treatment = rng.binomial(1, 0.25 + 0.5 * confounder)
    texts = [build_pair(flag)[side] for flag, side in zip(confounder, treatment, strict=True)]
    outcome = confounder + rng.normal(0, 0.3, row_count)
    data = pd.DataFrame({"text": texts, "outcome": outcome, "treatment": treatment})
    return pd.DataFrame(pairs, columns=["negative", "positive"]), data


@pytest.mark.parametrize("language", VOCABULARIES)
def test_a_confounding_word_absent_from_the_activations_is_adjusted_for(language):
    pairs, data = simulate_study_tables(language, separator="")
    rng = np.random.default_rng(1)
    scales = np.r_[0.2, np.ones(7)]
    edit = 4 * np.eye(8)[0]
    negative = rng.normal(size=(len(pairs), 8)) * scales
    positive = negative + edit + rng.normal(0, 0.1, negative.shape)
    subspace = cc.fit_subspace(negative, positive, texts=(pairs["negative"], pairs["positive"]))
    activations = rng.normal(size=(len(data), 8)) * scales + np.outer(data["treatment"], edit)
    outcome = data["outcome"] + data["treatment"]
    adjusted = cc.estimate_effect(outcome, activations, subspace, texts=data["text"])
    without_texts = cc.estimate_effect(outcome, activations, subspace)
    assert adjusted.per_edit.estimate == pytest.approx(1, abs=0.1)
    assert without_texts.per_edit.estimate == pytest.approx(1.5, abs=0.15)


@pytest.mark.download
def test_unspaced_chinese_gives_the_result_of_spaced_chinese(tmp_path):
    encoder = cc.Encoder(MULTILINGUAL_MODEL, [2], "mean", progress=False)

    def estimate_from_arrays(pairs, data):
        negative = np.array(encoder.encode(pairs["negative"]))
        positive = np.array(encoder.encode(pairs["positive"]))
        subspace = cc.fit_subspace(negative, positive, texts=(pairs["negative"], pairs["positive"]))
        activations = np.array(encoder.encode(data["text"]))
        outcome = data["outcome"] + data["treatment"]
        return cc.estimate_effect(outcome, activations, subspace, texts=data["text"]).per_edit

    spaced = estimate_from_arrays(*simulate_study_tables("chinese", separator=" "))
    pairs, data = simulate_study_tables("chinese", separator="")
    unspaced = estimate_from_arrays(pairs, data)
    assert unspaced.estimate == pytest.approx(spaced.estimate, abs=spaced.se)
    assert unspaced.estimate == pytest.approx(1, abs=0.12)

    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    data["outcome"] += data["treatment"]
    data.to_csv(tmp_path / "data.csv", index=False)
    study = {
        "model": MULTILINGUAL_MODEL,
        "subspace": {"layers": [2], "pooling": "mean"},
        "concepts": {"tone": {"pairs": "pairs.csv"}},
        "data": {"path": "data.csv"},
        "paper": False,
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    assert main(["run", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "results")]) == 0
    results = json.loads((tmp_path / "results" / "results.json").read_bytes())
    from_command = results["effects"]["tone"]["per_edit"]["estimate"]
    assert from_command == pytest.approx(spaced.estimate, abs=spaced.se)


@pytest.mark.download
@pytest.mark.parametrize(
    "model", ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"]
)
def test_an_english_model_is_refused_for_other_scripts(model):
    encoder = cc.Encoder(model, [0], "mean", progress=False)
    for language, edit in EDITS.items():
        texts = edit.texts * 12
        assert encoder.encode(texts).lexicon.diagnose_text_coverage(texts), language
    english_texts = ["The breakfast at this hotel was really good"] * 36
    assert encoder.encode(english_texts).lexicon.diagnose_text_coverage(english_texts) is None


def test_init_finds_the_column_of_short_chinese_texts(tmp_path):
    pairs, data = simulate_study_tables("chinese", separator="", row_count=60)
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    data.rename(columns={"text": "评论"}).to_csv(tmp_path / "data.csv", index=False)
    files = [str(tmp_path / "pairs.csv"), "--data", str(tmp_path / "data.csv")]
    assert main(["init", *files, "--out", str(tmp_path / "study.yaml")]) == 0
    assert load_study(tmp_path / "study.yaml").data.text == "评论"
