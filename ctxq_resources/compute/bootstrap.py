"""The container's whole command: `python3 -c <this file> ADDRESS CODE JOB [REQUIREMENT ...]`.

It installs what the image lacks, fetches the study's exact code from the bucket, and starts the worker.
"""

import hashlib
import importlib
import io
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata


def main(address: str, code: str, job: str, *requirements: str) -> None:
    installed = {f"{d.name}=={d.version}".lower().replace("_", "-") for d in metadata.distributions()}
    if missing := [requirement for requirement in requirements if requirement not in installed]:
        subprocess.run([sys.executable, "-m", "pip", "install", "--break-system-packages", *missing], check=True)
        importlib.invalidate_caches()
    client = importlib.import_module("google.cloud.storage").Client()
    bucket, _, prefix = address.removeprefix("gs://").partition("/")
    data = client.bucket(bucket).blob(f"{prefix}/blobs/{code}".lstrip("/")).download_as_bytes()
    if not hashlib.sha256(data).hexdigest().startswith(code.removesuffix(".zip")):
        raise SystemExit(f"{address}/blobs/{code} is not the code that was shipped")
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(data)).extractall(folder)
        sys.path.insert(0, folder)
        importlib.import_module("ctxq_resources.compute.worker").work(client, address, job)


if __name__ == "__main__":
    main(*sys.argv[1:])
