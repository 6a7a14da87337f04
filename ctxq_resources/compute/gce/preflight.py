"""Refuse, before anything is rented, what would fail on a VM."""

from collections.abc import Iterable
from importlib import metadata

from packaging.specifiers import SpecifierSet

from ctxq_resources.compute.settings import DEFAULT_IMAGE, GceSettings
from ctxq_resources.compute.task import HubRepository
from ctxq_resources.errors import InputError

IMAGE_TRANSFORMERS = SpecifierSet("<5.28")  # what the default image's vLLM requires


def check_transformers(settings: GceSettings) -> None:
    """A VM installs this machine's Transformers, beside the image's vLLM."""
    version = metadata.version("transformers")
    if settings.image == DEFAULT_IMAGE and not IMAGE_TRANSFORMERS.contains(version, prereleases=True):
        raise InputError(
            f"nothing was rented: the VMs would get your Transformers {version}, and the vLLM in {settings.image} "
            f"needs {IMAGE_TRANSFORMERS}. Run `pip install 'transformers{IMAGE_TRANSFORMERS}'`, or set a newer "
            "`gce.image`, or `model.engine: transformers`"
        )


def check_access(settings: GceSettings, repositories: Iterable[HubRepository]) -> None:
    """Asks the hub for each repository as a VM with no token would."""
    if settings.token_secret:
        return
    for repository in repositories:
        if _needs_a_token(repository):
            raise InputError(
                f"nothing was rented: `{repository.name}` is gated or private, and the VMs would have no token. "
                "Keep one in Secret Manager and name it in `gce.token_secret`, as docs/cloud.md shows"
            )


def _needs_a_token(repository: HubRepository) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(repository.name, repository.config, revision=repository.commit), token=False)
    except Exception as error:  # a hub that is out of reach from here says nothing of what a VM will meet
        return getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
    return False
