"""Fetch a model into the shared cache from the login node, since a compute node may have no network."""

from pathlib import Path

from ctxq_resources.compute.task import HubRepository
from ctxq_resources.errors import CtxqError

SMALL_FILES = ["*.json", "*.py", "*.jinja", "*.model", "*.txt", "*.tiktoken"]
WEIGHTS = ("*.safetensors", "*.bin")  # Transformers loads the first of these that there is
OTHER_FORMATS = ["*/*", "consolidated*"]


def download(repository: HubRepository) -> None:
    from huggingface_hub import snapshot_download

    for weights in WEIGHTS:
        try:
            folder = snapshot_download(
                repository.name,
                revision=repository.commit,
                allow_patterns=[*SMALL_FILES, weights],
                ignore_patterns=OTHER_FORMATS,
            )
        except OSError as error:
            raise CtxqError(f"nothing was submitted: cannot download `{repository.name}`: {error}") from error
        if any(Path(folder).glob(weights)):
            return
    raise CtxqError(f"nothing was submitted: found no weights of `{repository.name}`, on the hub or in its cache")
