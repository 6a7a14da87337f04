"""The container's whole command: `python3 -c <this file> ADDRESS CODE JOB [REQUIREMENT ...]`.

It installs what the image lacks, fetches the study's exact code from the bucket, and becomes the worker.
"""

import hashlib
import importlib
import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# The image overrides torch's own pins of these, so pip's resolver would downgrade them.
THE_IMAGES_OWN = re.compile(r"torch.*|triton|vllm|nvidia-.*|cuda-.*")
PIP = ("-m", "pip", "install", "--break-system-packages", "--no-deps", "--only-binary=:all:")
DRIVER_VERSION, COMPATIBILITY_LIBRARIES = Path("/proc/driver/nvidia/version"), Path("/usr/local/cuda/compat")


def install(requirements: Iterable[str]) -> None:
    """Installs those that are unmet, then what those need in turn, and so on."""
    wanted, tried = [Requirement(text) for text in requirements], set[str]()
    while unmet := {f"{one.name}{one.specifier}": one.name for one in wanted if _is_unmet(one)}:
        if unmet.keys() <= tried:
            raise SystemExit(f"these requirements conflict with others: {', '.join(unmet)}")
        tried.update(unmet)
        subprocess.run([sys.executable, *PIP, *unmet], check=True)
        importlib.invalidate_caches()
        wanted = [Requirement(text) for name in unmet.values() for text in metadata.requires(name) or []]


def _is_unmet(requirement: Requirement) -> bool:
    if THE_IMAGES_OWN.fullmatch(canonicalize_name(requirement.name)):
        return False
    if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
        return False
    try:
        return not requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return True


def driver_environment() -> dict[str, str]:
    """Puts the image's own CUDA driver library first if the VM's driver is older. On a newer one it would fail."""
    libraries = sorted(COMPATIBILITY_LIBRARIES.glob("libcuda.so.*.*"))
    installed = re.search(r" (\d{3,})\.\d+", DRIVER_VERSION.read_text()) if DRIVER_VERSION.exists() else None
    if not (libraries and installed) or int(installed[1]) >= int(libraries[-1].name.split(".")[2]):
        return {}
    folders = [str(COMPATIBILITY_LIBRARIES), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def fetch_code(address: str, code: str) -> str:
    """Returns the folder in which it has unpacked the code."""
    client = importlib.import_module("google.cloud.storage").Client()
    bucket, _, prefix = address.removeprefix("gs://").partition("/")
    data = client.bucket(bucket).blob(f"{prefix}/blobs/{code}".lstrip("/")).download_as_bytes()
    if not hashlib.sha256(data).hexdigest().startswith(code.removesuffix(".zip")):
        raise SystemExit(f"{address}/blobs/{code} is not the code that was shipped")
    folder = tempfile.mkdtemp(prefix="ctxq-code-")
    zipfile.ZipFile(io.BytesIO(data)).extractall(folder)
    return folder


def main(address: str, code: str, job: str, *requirements: str) -> None:
    install(requirements)
    os.chdir(fetch_code(address, code))
    # It takes a new process, since the library path is read only as one starts.
    command = [sys.executable, "-m", "ctxq_resources.compute.gce.worker", address, job]
    os.execve(sys.executable, command, os.environ | driver_environment())


if __name__ == "__main__":
    main(*sys.argv[1:])
