"""Chat templates and special tokens, against transformers' own rendering and a plain pass."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import build_model, build_tokenizer, sample_sentences

import causalab_concepts as cc
from causalab_concepts.core.model_identity import ModelIdentity
from causalab_concepts.integrations.causalab_hydra.collection import locate_position_tokens
from causalab_concepts.models.chat import remove_reasoning, render_chat_frame
from causalab_concepts.models.generation import greedy
from causalab_concepts.models.special_tokens import SpecialTokens

MODEL = build_model("llama")
SIDES = [[f"{stem} {word}" for stem in sample_sentences(12, 0, 6)] for word in ("bad", "good")]
USER_TURN = "<s> user {{ messages[0].content }} </s> bot"
# "old" stands for an open reasoning block, and "old new" for an empty one.
SWITCHED = USER_TURN + " old{% if enable_thinking is false %} new{% endif %}"
DATED = "<s> {{ 'red' if strftime_now('%Y') == '2024' else 'blue' }} " + USER_TURN[4:]


def build_chat_tokenizer(template):
    tokenizer = build_tokenizer("llama")
    tokenizer.chat_template = template
    return tokenizer


def build_encoder(template, pooling="last", **options):
    tokenizer = build_chat_tokenizer(template)
    return cc.Encoder(MODEL, [1], pooling, tokenizer=tokenizer, chat_template=True, **options)


def compute_last_state(rendered_text):
    ids = build_tokenizer("llama").encode(rendered_text, add_special_tokens=False)
    with torch.no_grad():
        output = MODEL(torch.tensor([ids]), output_hidden_states=True)
    return output.hidden_states[2][0, -1].numpy()


def remove_chat_fields(identity):
    """The identity as a release that recorded only `chat_template` would have saved it."""
    new_fields = {"chat_template_kwargs", "chat_date", "chat_digest", "chat_is_default"}
    return ModelIdentity.model_validate(identity.model_dump(exclude=new_fields))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("strftime_now('%d %b %Y')", "26 Jul 2024"),
        ("strftime_now('%B ' ~ '%-d, %H:%M') | upper", "JULY 26, 00:00"),
        ("strftime_now('%F') if strftime_now is defined else 'never'", "2024-07-26"),
    ],
)
def test_a_template_prints_the_fixed_date(expression, expected):
    frame = render_chat_frame(
        build_chat_tokenizer("{{ " + expression + " }}{{ messages[0].content }}")
    )
    assert frame.prefix == expected
    assert frame.date == "2024-07-26"


def test_the_date_is_recorded_only_where_it_is_printed():
    states = build_encoder(DATED).encode(["the cat"])
    expected = compute_last_state("<s> red user the cat </s> bot")
    np.testing.assert_allclose(states[0], expected, atol=1e-5)
    assert states.source.model_dump()["chat_date"] == "2024-07-26"
    assert "chat_date" not in build_encoder(USER_TURN).identity.model_dump()


@pytest.mark.parametrize(
    ("ending", "variables", "expected"),
    [
        ("{% if enable_thinking is false %}off{% endif %}", None, "off"),
        ("{% if enable_thinking is false %}off{% endif %}", {"enable_thinking": True}, ""),
        ("{% if enable_thinking is false %}off{% endif %}", {"enable_thinking": None}, ""),
        ("{{ '<think>' if thinking | default(true) else '</think>' }}", None, "</think>"),
        ("{{ thinking_budget | default(-1) }}", None, "0"),
        ("<think>", None, "<think>\n</think>\n\n"),
        ("[THINK]", None, "[THINK]\n[/THINK]\n\n"),
        ("<think>", {"enable_thinking": True}, "<think>"),
        ("<assistant>", None, "<assistant>"),
    ],
)
def test_reasoning_is_off_unless_requested(ending, variables, expected):
    tokenizer = build_chat_tokenizer("{{ messages[0].content }}" + ending)
    assert render_chat_frame(tokenizer, variables).suffix == expected


def test_reasoning_is_removed_from_a_reply():
    assert remove_reasoning("<think>why</think> the cat") == " the cat"
    assert remove_reasoning("I think </b> so") == "I think </b> so"


@pytest.mark.parametrize(
    ("template", "variables", "message"),
    [
        (SWITCHED, {"enable_thinkng": False}, "no effect"),
        (USER_TURN, {"enable_thinking": False}, "no effect"),
        (USER_TURN, {"add_generation_prompt": False}, "cannot set"),
        (SWITCHED, {"enable_thinking": object()}, "JSON values"),
        (USER_TURN + "{{ raise_exception('bad mode') if mode }}", {"mode": 1}, "bad mode"),
        (USER_TURN * 2, None, "2 times"),
    ],
)
def test_a_variable_or_template_that_cannot_act_is_refused(template, variables, message):
    with pytest.raises(cc.InputError, match=message):
        build_encoder(template, chat_template_kwargs=variables)


def test_variables_need_the_template():
    with pytest.raises(cc.InputError, match="needs `chat_template`"):
        cc.Encoder(MODEL, tokenizer=build_tokenizer("llama"), chat_template_kwargs={"a": 1})


def test_variables_reach_the_states_the_cache_and_the_identity(tmp_path):
    states = {}
    for ending, variables in (("old new", None), ("old", {"enable_thinking": True})):
        encoder = build_encoder(SWITCHED, chat_template_kwargs=variables, cache=tmp_path)
        states[ending] = encoder.encode(["the cat"])
        expected = compute_last_state(f"<s> user the cat </s> bot {ending}")
        np.testing.assert_allclose(states[ending][0], expected, atol=1e-5)
        assert cc.Encoder.like(encoder.identity, encoder.network).identity == encoder.identity
    assert states["old"].source.describe_differences(states["old new"].source)
    assert len({states["old"].source, states["old new"].source}) == 2
    explicit = build_encoder(SWITCHED, chat_template_kwargs={"enable_thinking": False})
    assert not explicit.identity.describe_differences(states["old new"].source)


@pytest.mark.parametrize(
    ("template", "pooling", "matches"),
    [
        (USER_TURN, "last", True),
        (SWITCHED, "mean", True),
        (SWITCHED, "last", False),
        (DATED, "mean", False),
    ],
)
def test_an_earlier_identity_matches_where_the_states_are_unchanged(template, pooling, matches):
    encoder = build_encoder(template, pooling)
    earlier_identity = remove_chat_fields(encoder.identity)
    assert (not earlier_identity.describe_differences(encoder.identity)) == matches
    reproduced = cc.Encoder.like(earlier_identity, encoder.network).identity
    assert bool(earlier_identity.describe_differences(reproduced)) == (template == DATED)


def test_interchange_renders_as_the_subspace_was_fitted():
    options = {"tokenizer": build_chat_tokenizer(SWITCHED), "chat_template": True}
    arguments = (MODEL, *SIDES, " is", " are")
    thinking = cc.InterchangeTask(
        *arguments, chat_template_kwargs={"enable_thinking": True}, **options
    )
    negative, positive = thinking.activations([1])
    expected = compute_last_state(f"<s> user {SIDES[0][0]} </s> bot old")
    np.testing.assert_allclose(negative[0], expected, atol=1e-5)
    assert negative.source.chat_template_kwargs == {"enable_thinking": True}
    subspace = cc.fit_subspace(negative, positive, method="mean_difference", splits=2)
    with pytest.raises(cc.InputError, match="chat_template_kwargs"):
        cc.run_interchange(cc.InterchangeTask(*arguments, **options), subspace)


@pytest.mark.parametrize(
    ("variables", "last_token"), [({}, "new"), ({"enable_thinking": True}, "old")]
)
def test_every_generator_renders_with_the_variables(variables, last_token, monkeypatch):
    tokenizer = build_chat_tokenizer(SWITCHED)
    last_ids = []
    build_batch = greedy.DecodingBatch

    def record_prompts(network, lanes, prompts, *arguments):
        last_ids.extend(ids[-1] for ids in prompts)
        return build_batch(network, lanes, prompts, *arguments)

    monkeypatch.setattr(greedy, "DecodingBatch", record_prompts)
    monkeypatch.setattr(greedy, "estimate_rewrite_token_limit", lambda *_: 1)
    cc.draft_pairs(["the cat"], "good", MODEL, tokenizer, chat_template_kwargs=variables)
    study = {
        "model": {"chat_template_kwargs": variables},
        "concepts": {"a": {"pairs": pd.DataFrame({"negative": SIDES[0], "positive": SIDES[1]})}},
        "subspace": {"layers": [1], "method": "mean_difference", "splits": 2},
        "effect": {"allow_rejected": True},
        "steering": {
            "texts": pd.DataFrame({"text": ["the cat"]}),
            "doses": [1],
            "respondents": 2,
            "max_new_tokens": 2,
        },
    }
    results = cc.run_study(study, model=MODEL, tokenizer=tokenizer, progress=False)
    shift = cc.shift(results.subspaces["a"], allow_rejected=True)
    options = {"chat_template": True, "chat_template_kwargs": variables, "max_new_tokens": 1}
    cc.generate_steered(MODEL, shift, ["the cat"], [1], tokenizer=tokenizer, **options)
    assert tokenizer.convert_ids_to_tokens(last_ids) == [last_token] * 3
    record = json.loads(json.dumps(results.to_dict()["steering"]["a"]))
    assert record["chat_template_kwargs"] == {"enable_thinking": bool(variables)}


def test_ray_workers_render_with_the_variables(tmp_path, monkeypatch):
    def encode_in_process(build, arguments, weights, chunks, *_):
        worker_encoder = build(**arguments)
        return enumerate(map(worker_encoder.encode_chunk, chunks))

    monkeypatch.setattr(
        "causalab_concepts.models.encoding.encoder.encode_on_ray", encode_in_process
    )
    MODEL.save_pretrained(tmp_path)
    build_chat_tokenizer(SWITCHED).save_pretrained(tmp_path)
    options = {"chat_template": True, "chat_template_kwargs": {"enable_thinking": True}}
    states = cc.Encoder(tmp_path, [1], "last", ray=True, **options).encode(["the cat"])
    expected = compute_last_state("<s> user the cat </s> bot old")
    np.testing.assert_allclose(states[0], expected, atol=1e-5)


def test_a_rerun_without_the_model_follows_the_variables(tmp_path, monkeypatch):
    MODEL.save_pretrained(tmp_path / "model")
    build_chat_tokenizer(SWITCHED).save_pretrained(tmp_path / "model")

    def fit_subspace(variables):
        model = {"name": str(tmp_path / "model"), "chat_template": True}
        pairs = pd.DataFrame({"negative": SIDES[0], "positive": SIDES[1]})
        study = {
            "model": model | {"chat_template_kwargs": variables},
            "concepts": {"a": {"pairs": pairs}},
            "subspace": {
                "layers": [1],
                "pooling": "last",
                "method": "mean_difference",
                "splits": 2,
            },
            "cache": str(tmp_path / "cache"),
        }
        return cc.run_study(study, progress=False).subspaces["a"]

    default = fit_subspace({})
    thinking = fit_subspace({"enable_thinking": True})
    assert not np.allclose(default.basis, thinking.basis, atol=1e-3)
    monkeypatch.delattr("causalab_concepts.models.loading.load_weights")
    rerun = fit_subspace({"enable_thinking": True})
    assert rerun.source == thinking.source
    np.testing.assert_array_equal(rerun.basis, thinking.basis)


def test_a_template_that_trims_the_message_is_followed():
    trimming = "<s> user{{ messages[0].content | trim }} bot"
    assert build_encoder(trimming, "mean").selected_tokens(" x cat ") == ["<unk>", "cat"]
    assert len(build_encoder(trimming).tokenize([" cat"])[0].ids) == 3  # "usercat" is one token
    assert len(build_encoder(trimming.replace(" | trim", "")).tokenize([" cat"])[0].ids) == 4
    assert build_encoder(trimming, "span").selected_tokens("   a cat dog", (5, 8)) == ["cat"]


@pytest.mark.parametrize(
    ("model_kind", "tokenizer_kind", "text", "expected"),
    [
        ("llama", "llama", "<s> the cat", "<s> the cat"),
        ("llama", "llama", "the <s> cat", "<s> the <s> cat"),
        ("llama", "bert", "<s> user the </s> bot", "<s> user the </s> bot"),
        ("llama", "gpt2", "<s> the cat", "<s> the cat"),
        ("bert", "bert", "<s> the cat </s>", "<s> the cat </s>"),
        ("bert", "bert", "the cat </s>", "<s> the cat </s>"),
        ("bert", "bert", "<s> the cat", "<s> the cat </s>"),
        ("bert", "bert", "<s> a a a a a a a a </s>", "<s> a a a a </s>"),
    ],
)
def test_special_tokens_are_added_once(model_kind, tokenizer_kind, text, expected):
    tokenizer = build_tokenizer(tokenizer_kind)
    encoder = cc.Encoder(build_model(model_kind), tokenizer=tokenizer, max_length=6)
    (tokens,) = encoder.tokenize([text])
    assert tokenizer.convert_ids_to_tokens(list(tokens.ids)) == expected.split()


def test_a_rendered_text_is_scored_and_located_with_one_bos():
    scorer = cc.Scorer(MODEL, tokenizer=build_tokenizer("llama"))
    rendered_score, plain_score = scorer(["<s> the cat left", "the cat left"])
    assert rendered_score == plain_score

    class HostPosition:
        id = "subject"

        def index(self, trace):
            return [3]  # of "<s> <s> the cat left"

    (tokens,), spans = locate_position_tokens(
        scorer.network, [{"raw_input": "<s> the cat left"}], HostPosition()
    )
    assert (len(tokens.ids), tokens.start, spans) == (4, 2, [(8, 11)])


def test_a_rendered_text_is_not_rendered_again():
    with pytest.raises(cc.InputError, match="chat template would add again"):
        build_encoder(USER_TURN).encode(["<s> user the cat </s> bot"])


def test_states_cached_with_two_bos_tokens_are_not_reused(tmp_path, monkeypatch):
    options = {"tokenizer": build_tokenizer("llama"), "cache": tmp_path}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(SpecialTokens, "from_network", lambda _: SpecialTokens())
        stale = cc.Encoder(MODEL, [1], "last", **options).encode(["<s> the cat"])
    fresh = cc.Encoder(MODEL, [1], "last", **options).encode(["<s> the cat"])
    np.testing.assert_allclose(stale[0], compute_last_state("<s> <s> the cat"), atol=1e-5)
    np.testing.assert_allclose(fresh[0], compute_last_state("<s> the cat"), atol=1e-5)
