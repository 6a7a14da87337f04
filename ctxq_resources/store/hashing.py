"""Names made from content."""

import hashlib
import json
from pathlib import Path
from typing import Any

LENGTH = 24


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest_bytes(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:LENGTH]


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(*values: Any) -> str:
    return digest_bytes(canonical(values))
