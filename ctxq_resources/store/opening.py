"""Open the store at an address: a folder, or gs://bucket/prefix."""

from pathlib import Path

from ctxq_resources.errors import StoreError
from ctxq_resources.store.backends import Bucket, Folder
from ctxq_resources.store.files import Store


def open_store(address: str, project: str | None = None) -> Store:
    if not address.startswith("gs://"):
        return Store(Folder(Path(address)))
    try:
        from dagster_gcp.gcs import GCSResource
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError
    except ImportError:
        raise StoreError("a store in a bucket needs the `gce` extra: pip install 'ctxq[gce]'") from None
    try:
        return Store(Bucket(GCSResource(project=project).get_client(), address))
    except (GoogleAuthError, GoogleAPIError) as error:
        raise StoreError(f"cannot open {address}: {error}. docs/cloud.md covers signing in and roles") from error
