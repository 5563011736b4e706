"""Small models with random weights, and a word-level tokenizer for them."""

import numpy as np

VOCABULARY = (
    "the a cat dog food staff room was were is are good bad very quite slow quick and but near "
    "old new red blue big small we they saw liked left came today again here there . , user bot"
)
WORDS = VOCABULARY.split()
NEUTRAL_WORDS = [word for word in WORDS if word not in ("good", "bad")]
DECODERS = ("gpt2", "llama", "bloom", "mistral")
CHAT_TEMPLATE = (
    "<s> {% for m in messages %}user {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}bot{% endif %}"
)
SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>"]
DEFAULT_ARCHITECTURE_OPTIONS = {"intermediate_size": 64}
ARCHITECTURE_OPTIONS = {
    "gpt2": {},
    "llama": {"intermediate_size": 64, "num_key_value_heads": 2},
    "bloom": {},
    "mistral": {"intermediate_size": 64, "num_key_value_heads": 2, "sliding_window": 6},
    "t5": {"d_kv": 8, "d_ff": 64},
    "albert": {"intermediate_size": 64, "embedding_size": 16},
}


def sample_sentences(count, seed=0, longest=14):
    """Return `count` random texts of at least 3, and fewer than `longest`, neutral words."""
    rng = np.random.default_rng(seed)
    texts = []
    for _ in range(count):
        word_count = rng.integers(3, longest)
        texts.append(" ".join(rng.choice(NEUTRAL_WORDS, word_count)))
    return texts


def build_tokenizer(kind, **options):
    """Return a tokenizer of `WORDS` that adds special tokens as the model type `kind` does."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    token_ids = {token: index for index, token in enumerate([*SPECIAL_TOKENS, *WORDS])}
    backend = Tokenizer(models.WordLevel(token_ids, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    if kind != "gpt2":
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A" if kind == "llama" else "<s> $A </s>",
            special_tokens=[("<s>", token_ids["<s>"]), ("</s>", token_ids["</s>"])],
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=CHAT_TEMPLATE,
        bos_token="<s>",
        eos_token="</s>",
        unk_token="<unk>",
        pad_token="<pad>",
        **options,
    )


def build_model(kind, seed=0, head=None):
    """Return a random model of type `kind`, with 3 blocks of width 32.

    `head` names the auto class of transformers. By default, a decoder has its language-model head.
    """
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(SPECIAL_TOKENS) + len(WORDS),
        max_position_embeddings=48,
        initializer_range=0.15,
        pad_token_id=SPECIAL_TOKENS.index("<pad>"),
        bos_token_id=SPECIAL_TOKENS.index("<s>"),
        eos_token_id=SPECIAL_TOKENS.index("</s>"),
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=4,
        **ARCHITECTURE_OPTIONS.get(kind, DEFAULT_ARCHITECTURE_OPTIONS),
    )
    if head is None:
        head = "AutoModelForCausalLM" if kind in DECODERS else "AutoModel"
    auto_class = getattr(transformers, head)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return auto_class.from_config(config).eval()
