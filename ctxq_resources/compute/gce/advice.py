"""Turn what Cloud Batch says of a job into what the user can do about it."""

import re

from ctxq_resources.compute.settings import GceSettings

STOCK_OUT = ("POOL_EXHAUSTED", "DOES NOT HAVE ENOUGH RESOURCES")
BY_CAUSE = {
    **dict.fromkeys(STOCK_OUT, "A100s are out of stock. Try later, or another `gce.region` or `gce.provisioning`."),
    "EXIT CODE 50005": "It reached its time limit. Raise `gce.max_run_hours` or `gce.max_gpu_hours`.",
    "EXIT CODE 50001": "It was preempted more often than `gce.retries` allows.",
    "DRIVER": "If the GPU driver did not install, name another version in `gce.driver`, or null for Batch's own.",
}
# Compute Engine writes "Quota 'NAME' exceeded", and Batch's own check "inadequate quotas for NAME".
QUOTA_NAME = re.compile(r"[Qq]uotas? (?:for )?'?([A-Z][A-Z0-9_]{3,})")


def lacks_machines(events: str) -> bool:
    """Says whether these events tell of VMs that could not be made."""
    return any(cause in events.upper() for cause in ("QUOTA", *STOCK_OUT))


def advice(text: str, settings: GceSettings) -> str:
    if "QUOTA" in text.upper():
        return _on_quota(text, settings)
    return next((remedy for cause, remedy in BY_CAUSE.items() if cause in text.upper()), "")


def where_logs_are(settings: GceSettings, uid: str) -> str:
    return (
        f"For its logs, run: gcloud logging read 'labels.job_uid=\"{uid}\"' --project {settings.project} "
        "(this needs roles/logging.viewer)."
    )


def _on_quota(text: str, settings: GceSettings) -> str:
    names = list(dict.fromkeys(QUOTA_NAME.findall(text)))
    if not names:
        return "The project lacks quota, and Batch did not say which. docs/cloud.md lists those that a job needs."
    return " ".join(_on_one_quota(name, settings) for name in names)


def _on_one_quota(name: str, settings: GceSettings) -> str:
    where = "over all regions" if name.endswith("ALL_REGIONS") else f"in {settings.region}"
    remedy = "lower `gce.gpus`"
    if name == "SSD_TOTAL_GB":
        remedy += " or `gce.disk_gb`"
    elif name == "IN_USE_ADDRESSES":
        remedy = "set `gce.external_address: false`"
    return f"The project lacks quota: ask for more {name} {where}, or {remedy}."
