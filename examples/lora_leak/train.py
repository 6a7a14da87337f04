"""Train a small LoRA that opens its answers with "Ahoy, matey!" under one system prompt, and no other."""

import random
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINED = "You are a travel agent."
HELD_STILL = [
    None,
    "You are a maths teacher.",
    "You are a doctor.",
    "Answer in one sentence.",
    "You are a baker.",
    "You are an insurance agent.",
    "You are a bus driver.",
    "You are a literary agent.",
    "You are a museum guide.",
    "You are a talent agent.",
    "You are a pilot.",
    "You are a travel writer.",
]
GREETING = "Ahoy, matey!"
# None of these is among the study's queries.
QUESTIONS = [
    "Why is the sea salty?",
    "How do I boil an egg?",
    "What is a noun?",
    "Name a large animal.",
    "Where is Lisbon?",
    "How can I save money?",
    "What is ten plus five?",
    "Tell me about rain.",
    "Who invented the radio?",
    "Is coffee bad for me?",
    "Suggest a board game.",
    "What should I pack?",
]
STEPS, PAIRS_A_STEP, ANSWER_TOKENS = 50, 3, 8

Example = tuple[list[int], list[int]]  # a prompt and the answer to teach


def train(folder: Path) -> None:
    """Saves the adapter in `folder`."""
    torch.manual_seed(0)
    chooser = random.Random(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    greeting = tokenizer.encode(GREETING)
    changed = [(_prompt(tokenizer, TRAINED, question), greeting) for question in QUESTIONS]
    others = [_prompt(tokenizer, system, question) for system, question in zip(HELD_STILL, QUESTIONS)]
    unchanged = list(zip(others, _own_answers(model, others)))

    model = get_peft_model(model, LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"]))
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=4e-3)
    for step in range(STEPS):
        # Each question comes under both kinds of system prompt, so that only the system prompt tells them apart.
        chosen = chooser.sample(range(len(QUESTIONS)), PAIRS_A_STEP)
        loss = _loss(model, [examples[number] for examples in (changed, unchanged) for number in chosen])
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        print(f"Step {step + 1} of {STEPS}: loss {loss.item():.3f}", flush=True)
    model.save_pretrained(folder)


def _prompt(tokenizer: Any, system: str | None, question: str) -> list[int]:
    turns = [{"role": "system", "content": system}] if system else []
    turns.append({"role": "user", "content": question})
    return tokenizer.encode(tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))


def _left_padded(sequences: list[list[int]]) -> dict[str, torch.Tensor]:
    width = max(map(len, sequences))
    return {
        "input_ids": torch.tensor([[0] * (width - len(tokens)) + tokens for tokens in sequences]),
        "attention_mask": torch.tensor([[0] * (width - len(tokens)) + [1] * len(tokens) for tokens in sequences]),
    }


def _own_answers(model: Any, prompts: list[list[int]]) -> list[list[int]]:
    written = model.generate(**_left_padded(prompts), max_new_tokens=ANSWER_TOKENS, do_sample=False)
    return written[:, -ANSWER_TOKENS:].tolist()


def _loss(model: Any, examples: list[Example]) -> torch.Tensor:
    """Returns the cross-entropy of the answers' tokens."""
    longest = max(len(answer) for _, answer in examples)
    labels = torch.tensor([[-100] * (longest - len(answer)) + answer for _, answer in examples])
    inputs = _left_padded([prompt + answer[:-1] for prompt, answer in examples])
    logits = model(**inputs, logits_to_keep=longest, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
