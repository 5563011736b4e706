"""Tiny random models of many families. Each entry holds the settings beyond `BASE_CONFIG`."""

import torch
import transformers
from tiny import WORDS

BASE_CONFIG = {
    "vocab_size": len(WORDS) + 4,
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 64,
    "initializer_range": 0.15,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
GROUPED_QUERY = {"num_key_value_heads": 2}
GROUPED_QUERY_WITH_HEAD_DIM = GROUPED_QUERY | {"head_dim": 8}
MIXTURE_OF_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
SLIDING_WINDOW = GROUPED_QUERY_WITH_HEAD_DIM | {"sliding_window": 6}
GEMMA_4 = SLIDING_WINDOW | {
    "global_head_dim": 8,
    "hidden_size_per_layer_input": 8,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": BASE_CONFIG["vocab_size"],
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "original_max_position_embeddings": 12,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
}
VISION_CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 16,
    "patch_size": 8,
}
T5 = {"d_kv": 8, "d_ff": 48}
DECODERS = {
    "llama": GROUPED_QUERY,
    "mistral": SLIDING_WINDOW,
    "qwen2": GROUPED_QUERY,
    "qwen3": GROUPED_QUERY_WITH_HEAD_DIM,
    "gemma": GROUPED_QUERY_WITH_HEAD_DIM,
    "gemma2": SLIDING_WINDOW,
    "gemma3_text": SLIDING_WINDOW,
    "gemma3": SLIDING_WINDOW,
    "gemma4_text": GEMMA_4,
    "gemma4": GEMMA_4,
    "phi": {},
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 12},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.15},
    "bloom": {},
    "mpt": {"max_seq_len": 64},
    "gpt_neox": {},
    "gpt2": {},
    "gptj": {"rotary_dim": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 6, "num_layers": 4},
    "falcon": {},
    "olmo2": GROUPED_QUERY,
    "cohere": GROUPED_QUERY,
    "stablelm": GROUPED_QUERY,
    "starcoder2": GROUPED_QUERY,
    "granite": GROUPED_QUERY,
    "mixtral": GROUPED_QUERY | {"num_local_experts": 4},
    "qwen3_moe": GROUPED_QUERY_WITH_HEAD_DIM | MIXTURE_OF_EXPERTS | {"num_experts": 4},
    "llama4_text": GROUPED_QUERY_WITH_HEAD_DIM
    | {"num_local_experts": 2, "intermediate_size_mlp": 48},
    "mamba": {"state_size": 4},
}
CLASSIFIERS = {
    "bert": {},
    "roberta": {},
    "mpnet": {},
    "distilbert": {"hidden_dim": 48},
    "electra": {},
    "deberta-v2": {"pooler_hidden_size": 32},
    "modernbert": {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2},
}
ENCODERS = {"t5": T5, "t5 encoder": T5, "clip": {}, "siglip": {}}
MODIFIED_DECODERS = {"llama with LoRA": GROUPED_QUERY, "llama in 8 bits": GROUPED_QUERY}
FAMILIES = DECODERS | MODIFIED_DECODERS | CLASSIFIERS | ENCODERS
# These nest the settings above in a `text_config`.
MULTIMODAL_SETTINGS = {
    "gemma3": {"vision_config": VISION_CONFIG, "mm_tokens_per_image": 4},
    "gemma4": {"vision_config": None},
    "clip": {"vision_config": VISION_CONFIG},
    "siglip": {"vision_config": VISION_CONFIG},
}


def is_quantized(family):
    return family.endswith("8 bits")


def is_language_model(family):
    return family not in CLASSIFIERS and family not in ENCODERS


def get_behaviour_options(family):
    """Return the `InterchangeTask` keywords that define a behaviour for the family's head."""
    if family in CLASSIFIERS:
        return {"label": "LABEL_1"}
    return {"negative_answer": " is", "positive_answer": " are"}


def build_family_model(family, output_directory):
    """Return a seeded model. A quantized one is saved to `output_directory` and reloaded."""
    config = _build_config(family)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = _instantiate_model(family, config).eval()
        if family.endswith("LoRA"):
            return _add_lora_adapters(model)
    if not is_quantized(family):
        return model
    model.save_pretrained(output_directory)
    quantization = transformers.BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=0.0)
    return type(model).from_pretrained(
        output_directory, quantization_config=quantization, device_map="cpu"
    )


def _build_config(family):
    model_type = family.split()[0]
    settings = BASE_CONFIG | FAMILIES[family]
    if model_type in MULTIMODAL_SETTINGS:
        settings = {"text_config": settings} | MULTIMODAL_SETTINGS[model_type]
    return transformers.AutoConfig.for_model(model_type, **settings)


def _instantiate_model(family, config):
    if family == "t5 encoder":
        return transformers.T5EncoderModel(config)
    if family in ENCODERS:
        return transformers.AutoModel.from_config(config)
    if family in CLASSIFIERS:
        return transformers.AutoModelForSequenceClassification.from_config(config)
    return transformers.AutoModelForCausalLM.from_config(config)


def _add_lora_adapters(model):
    """Return `model` with two random adapters, "default" and "other"."""
    from peft import LoraConfig, get_peft_model

    def build_lora_config():
        return LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)

    adapted_model = get_peft_model(model, build_lora_config())
    adapted_model.add_adapter("other", build_lora_config())
    return adapted_model.eval()
