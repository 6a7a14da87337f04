"""Find the text of the chat template that a study asks for."""

import json
from pathlib import Path
from typing import Any

from ctxq_assets.inputs.sources import local_path
from ctxq_resources.errors import InputError
from ctxq_resources.text import read_text

# It starts a new document, as in pretraining, so even a context with no words has a token.
PLAIN = (
    "{{ bos_token or eos_token }}"
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")
CHOICES = "`plain`, a .jinja file, or the id of a model that has one"


def find_template(tokenizer: Any, choice: str | None, folder: Path, revision: str | None) -> str:
    """Return the template that `model.chat_template` names, or else the model's own. Paths start from `folder`."""
    if choice == "plain":
        return PLAIN
    if choice is None:
        if own := _template_of(tokenizer, revision):
            return own
        raise InputError(
            f"the model has no chat template, as is usual for a base model. Set `model.chat_template` to {CHOICES}"
        )
    path = local_path(folder, choice)
    if path.is_file() or path.suffix in TEMPLATE_SUFFIXES:
        return read_text(path)
    return _borrowed(choice, str(path) if path.is_dir() else choice)


def _borrowed(name: str, location: str) -> str:
    from transformers import AutoTokenizer

    try:
        template = _template_of(AutoTokenizer.from_pretrained(location, trust_remote_code=False), None)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"model.chat_template: cannot load `{name}` ({cause}). It must be {CHOICES}") from None
    if not template:
        raise InputError(f"model.chat_template: the model `{name}` has no chat template")
    return template


def _template_of(tokenizer: Any, revision: str | None) -> str | None:
    """Return a model's own template. An image-text model may keep it in a file that only its processor reads."""
    from transformers.utils import cached_file

    if isinstance(tokenizer.chat_template, dict):
        return tokenizer.chat_template.get("default")
    if tokenizer.chat_template:
        return tokenizer.chat_template
    try:
        file = cached_file(tokenizer.name_or_path, "chat_template.json", revision=revision)
    except OSError:
        return None
    if file is None:
        return None
    try:
        return json.loads(Path(file).read_bytes())["chat_template"]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{file} must be a JSON object with the key `chat_template`") from None
