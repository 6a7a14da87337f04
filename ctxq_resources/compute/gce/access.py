"""Try the cloud's permissions and the bucket, without renting anything."""

import os
import uuid
from collections.abc import Sequence

import google.auth
import requests
from google.api_core.exceptions import GoogleAPIError
from google.auth.transport.requests import AuthorizedSession

from ctxq_resources.compute.gce.batch import Batch
from ctxq_resources.compute.settings import GceSettings
from ctxq_resources.errors import CtxqError
from ctxq_resources.store.files import Store

NEEDED = {"batch.jobs.create": "roles/batch.jobsEditor", "batch.jobs.get": "roles/batch.jobsEditor"}
# These may also be granted on one account or one log, where a question about the project cannot see them.
USUAL = {"iam.serviceAccounts.actAs": "roles/iam.serviceAccountUser", "logging.logEntries.list": "roles/logging.viewer"}


def check_bucket(store: Store) -> str:
    backend, path = store.lasting_backend, f"partial/{uuid.uuid4().hex}"
    try:
        backend.write(path, b"ctxq doctor")
        backend.read(path)
        backend.sizes("partial")
        backend.delete(path)
    except (GoogleAPIError, FileNotFoundError) as error:
        raise CtxqError(
            f"cannot use {backend.address}: {error}. Create the bucket, and grant roles/storage.objectUser on it"
        ) from error
    return f"{backend.address} can be written, read and listed"


def check_batch(store: Store, settings: GceSettings) -> str:
    batch = Batch(store, settings, poll_seconds=0)
    with batch.explaining_refusals():
        batch.client.list_jobs(request={"parent": batch.parent, "page_size": 1}, timeout=60)
    return f"Cloud Batch answers in {settings.region}"


def check_permissions(settings: GceSettings) -> str:
    granted = _granted(settings.project, [*NEEDED, *USUAL])
    if lacking := {role for permission, role in NEEDED.items() if permission not in granted}:
        raise CtxqError(f"you lack {', '.join(sorted(lacking))} on project {settings.project}")
    found = f"you may create jobs in project {settings.project}"
    if unseen := [role for permission, role in USUAL.items() if permission not in granted]:
        found += f". You also need {' and '.join(unseen)}, which the project as a whole does not grant you"
    return found


def _granted(project: str, permissions: Sequence[str]) -> list[str]:
    """As with Batch, a stand-in is never sent credentials."""
    if endpoint := os.environ.get("CTXQ_BATCH_ENDPOINT"):
        session = requests.Session()
    else:
        endpoint = "https://cloudresourcemanager.googleapis.com"
        session = AuthorizedSession(google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0])
    url = f"{endpoint}/v1/projects/{project}:testIamPermissions"
    reply = session.post(url, json={"permissions": permissions}, timeout=60)
    if not reply.ok:
        raise CtxqError(f"cannot ask about project {project} ({reply.status_code}): {' '.join(reply.text.split())}")
    return reply.json().get("permissions", [])
