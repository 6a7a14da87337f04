"""Notice, without parsing them, when the files that a study reads have changed."""

import json
from contextlib import suppress
from pathlib import Path

from ctxq_resources.errors import StoreError
from ctxq_resources.store.backends import write_atomically
from ctxq_resources.store.hashing import file_hash

ALWAYS_READ_UNDER = 2**25
UNREADABLE = "unreadable"  # the file's reader explains why, beside the study's other problems


class Fingerprints:
    """A large file is hashed again only when its size or times change."""

    def __init__(self, home: Path) -> None:
        self.cache = home / "file-hashes.json"
        self.known: dict[str, str] = {}
        with suppress(OSError, ValueError):
            self.known = json.loads(self.cache.read_bytes())

    def of_file(self, path: Path) -> str:
        try:
            stat = path.stat()
            if stat.st_size < ALWAYS_READ_UNDER:
                return file_hash(path)
            stamp = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            if stamp not in self.known:
                self.known[stamp] = file_hash(path)
                with suppress(StoreError):  # a read-only home only loses the saving
                    write_atomically(self.cache, json.dumps(self.known).encode())
            return self.known[stamp]
        except OSError:
            return UNREADABLE
