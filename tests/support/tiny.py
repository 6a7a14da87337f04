"""Tiny random chat models, with small templates that behave as the well-known ones do."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CONTROL = ["<s>", "<|open|>", "<|close|>", "[INST]", "[/INST]"]
WORDS = "system user assistant model You are a the is what how why do tell me about topic number please helpful"

TURNS = "{% for m in messages %}<|open|>{{ m.role }}\n{{ m.content }}<|close|>\n{% endfor %}"
HEADER = "{% if add_generation_prompt %}<|open|>assistant\n{% endif %}"
SYSTEM = "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
CHAT = "{% set chat = messages | rejectattr('role', 'eq', 'system') | list %}"
TEMPLATES = {
    "built_in": "{% if messages[0].role != 'system' %}<|open|>system\nYou are a helpful model<|close|>\n{% endif %}"
    + TURNS
    + HEADER,
    "bare": TURNS + HEADER,
    "dated": f"<s>{SYSTEM}{CHAT}"
    + "<|open|>system\nThe date today is {{ strftime_now('%d %b %Y') }}\n{{ system }}<|close|>\n"
    + TURNS.replace("messages", "chat")
    + HEADER,
    "no_system": "<s>{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    + TURNS.replace("m.content", "m.content | trim")
    + HEADER,
    "folded_first": f"<s>{SYSTEM}{CHAT}"
    + "{% for m in chat %}<|open|>{{ m.role }}\n{% if loop.first and system %}{{ system }}\n\n{% endif %}"
    + "{{ m.content }}<|close|>\n{% endfor %}"
    + HEADER,
    "folded_last": f"<s>{SYSTEM}{CHAT}"
    + "{% for m in chat %}{% if m.role == 'user' %}[INST]{% if loop.last and system %}{{ system }}\n\n{% endif %}"
    + "{{ m.content }}[/INST]{% else %}{{ m.content }}<|close|>{% endif %}{% endfor %}",
    "thinking": "{% for m in messages %}<|open|>{{ m.role }}\n"
    + "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}<|close|>\n{% endfor %}"
    + "{% if add_generation_prompt %}<|open|>assistant\n"
    + "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}",
}
SHAPE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 512}
GROUPED = SHAPE | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
ARCHITECTURES = {
    "qwen2": (GROUPED, "built_in"),
    "qwen3": (GROUPED, "thinking"),
    "llama": (GROUPED, "dated"),
    "mistral": (GROUPED | {"sliding_window": 12}, "folded_last"),
    "gemma2": (GROUPED | WINDOW, "no_system"),
    "gemma3_text": (GROUPED | WINDOW, "folded_first"),
    "gpt2": (SHAPE, "built_in"),
    "lfm2": (GROUPED | {"layer_types": ["conv", "full_attention", "conv"]}, "built_in"),
}


def tiny_tokenizer(template="built_in"):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=CONTROL, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([WORDS, *WORDS.split(), "\n\n"], trainer)
    backend.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<|close|>", chat_template=TEMPLATES[template]
    )


def save_tiny_model(folder, architecture="qwen2", seed=0, **changes):
    shape, template = ARCHITECTURES[architecture]
    tokenizer = tiny_tokenizer(template)
    ids = {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "bos_token_id": 0,
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    config = AutoConfig.for_model(architecture, **shape | ids | {"initializer_range": 0.15} | changes)
    model = AutoModelForCausalLM.from_config(config)
    model.generation_config.repetition_penalty = 1.5  # which plain greedy decoding must ignore
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
