"""Names made from content."""

import hashlib
import json
from typing import Any

LENGTH = 24


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest_bytes(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:LENGTH]


def digest(*values: Any) -> str:
    return digest_bytes(canonical(values))
