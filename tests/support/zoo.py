"""Tiny random models of any architecture, made by shrinking its default configuration."""

import dataclasses
from functools import cache

import torch
from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.support.tiny import tiny_tokenizer

LAYERS, WIDTH, WINDOW = 4, 32, 12

# Each size, and the names that configurations give it.
SIZES = [
    (LAYERS, "num_hidden_layers n_layer n_layers num_layers decoder_layers num_blocks"),
    (WIDTH, "hidden_size n_embd d_model embedding_dim embed_dim word_embed_proj_dim attention_hidden_size lru_width"),
    (4, "num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads"),
    (2, "num_key_value_heads num_experts_per_tok moe_k moe_topk top_k_experts num_kv_heads"),
    (8, "head_dim v_head_dim kv_lora_rank q_lora_rank kv_channels global_head_dim hidden_size_per_layer_input"),
    (4, "qk_rope_head_dim qk_nope_head_dim rotary_dim"),
    (48, "intermediate_size n_inner ffn_dim ffn_hidden_size decoder_ffn_dim dff intermediate_size_mlp"),
    (16, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size"),
    (16, "moe_shared_expert_intermediate_size"),
    (4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    (1, "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers n_shared_experts"),
    (4, "state_size ssm_state_size mamba_d_state mamba_n_heads mamba_num_heads linear_num_value_heads"),
    (16, "mamba_d_head mamba_head_dim mamba_chunk_size chunk_size"),
    (8, "linear_key_head_dim linear_value_head_dim linear_head_dim"),
    (2, "linear_num_key_heads attn_layer_period full_attention_interval sliding_window_pattern"),
    (1, "attn_layer_offset"),
    (WINDOW, "sliding_window window_size attention_window_size attention_chunk_size"),
    (512, "max_position_embeddings n_positions max_seq_len context_length"),
    (0.15, "initializer_range init_std"),
]
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
LATENT = {"num_key_value_heads": 4, "head_dim": 4, "index_topk": WINDOW}
# What an architecture needs beyond those sizes, to be valid or to have a layer of each kind.
PARTICULARS = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "falcon_h1": {"mamba_d_ssm": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"head_dim": 16},
    "qwen2_moe": {"use_sliding_window": True, "max_window_layers": 4},
    "qwen2_5_vl_text": MROPE,
    "qwen2_vl_text": MROPE,
    "qwen3_vl_text": MROPE,
    "qwen3_vl_moe_text": MROPE,
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2, "n_mamba_heads": 4, "num_key_value_heads": 4},
    "glm4v_text": MROPE,
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "hidden_size": 32},
    },
    "rwkv": {"rescale_every": 2},
    "gemma3n_text": {"num_kv_shared_layers": 0, "layer_types": ["sliding_attention", "full_attention"] * 2},
}


def _shrunk(config_class, extra):
    names = {field.name for field in dataclasses.fields(config_class)}
    sizes = {name: size for size, aliases in SIZES for name in aliases.split() if name in names}
    if "kv_lora_rank" in names:
        sizes |= {name: size for name, size in LATENT.items() if name in names}
    return sizes | extra | PARTICULARS.get(config_class.model_type, {})


def tiny_config(architecture, vocabulary, **changes):
    """`changes` are to the text model."""
    config_class = CONFIG_MAPPING[architecture]
    ids = {"vocab_size": vocabulary, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    if "text_config" not in config_class.sub_configs:
        return config_class(**_shrunk(config_class, ids) | changes)
    default, parts = config_class(), {}
    for name in config_class.sub_configs:
        if (part := getattr(default, name)) is not None:
            own = _shrunk(type(part), ids) | changes if name == "text_config" else _shrunk(type(part), {})
            parts[name] = type(part)(**own | ({"depth": LAYERS} if hasattr(part, "depth") else {}))
    return config_class(**parts)


def model_class(config):
    if "text_config" in config.sub_configs or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def random_model(config, seed=0):
    torch.manual_seed(seed)
    model = model_class(config).from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim > 1 and not weight.any():  # a projection that starts at zero would hide its layer's faults
            weight.normal_(0, 0.15)
    return model


def save_model(folder, architecture="llama", seed=0, **changes):
    tokenizer = _tokenizer()
    random_model(tiny_config(architecture, len(tokenizer), **changes), seed).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@cache
def _tokenizer():
    return tiny_tokenizer()
