"""Where a store's bytes live. A write is whole or absent."""

import errno
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from ctxq_resources.errors import StoreError


class Backend(Protocol):
    address: str
    is_remote: bool  # each request is a round trip

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """Raises FileNotFoundError."""

    def write(self, path: str, data: bytes) -> None: ...

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each file under a folder, by its path in the store."""

    def delete(self, path: str) -> None: ...


def write_atomically(path: Path, data: bytes, scratch: Path | None = None) -> None:
    partial = (scratch or path.parent) / f".{uuid.uuid4().hex}.partial"
    try:
        for folder in (path.parent, partial.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink(missing_ok=True)
        remedy = "make room" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "make it writable"
        raise StoreError(
            f"cannot write {path}: {error.strerror}. Finished work is kept; {remedy}, then run again"
        ) from error


class Folder:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root, self.address = root, str(root)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        with (self.root / path).open("rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def write(self, path: str, data: bytes) -> None:
        write_atomically(self.root / path, data, self.root / "partial")

    def sizes(self, folder: str) -> dict[str, int]:
        sizes = {}
        for parent, _, names in os.walk(self.root / folder):
            relative = Path(parent).relative_to(self.root).as_posix()
            for name in names:
                with suppress(FileNotFoundError):  # another process may have removed it since the listing
                    sizes[f"{relative}/{name}"] = os.stat(f"{parent}/{name}").st_size  # noqa: PTH116 (a Path costs more)
        return sizes

    def delete(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)


class Overlay:
    """Reads through to another backend and keeps every change in memory, for a trial that leaves no trace."""

    def __init__(self, under: Backend) -> None:
        self.under, self.address, self.is_remote = under, under.address, under.is_remote
        self.changed: dict[str, bytes | None] = {}

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        if path not in self.changed:
            return self.under.read(path, start, stop)
        if (data := self.changed[path]) is None:
            raise FileNotFoundError(path)
        return data[start:stop]

    def write(self, path: str, data: bytes) -> None:
        self.changed[path] = data

    def sizes(self, folder: str) -> dict[str, int]:
        kept = {path: size for path, size in self.under.sizes(folder).items() if path not in self.changed}
        return kept | {
            p: len(data) for p, data in self.changed.items() if data is not None and p.startswith(f"{folder}/")
        }

    def delete(self, path: str) -> None:
        self.changed[path] = None


class Bucket:
    """A prefix in Cloud Storage, where an upload is atomic."""

    is_remote = True

    def __init__(self, client: Any, address: str) -> None:
        from google.api_core import exceptions
        from google.cloud.storage.retry import DEFAULT_RETRY

        name, _, prefix = address.removeprefix("gs://").partition("/")
        self.address, self.bucket = address.rstrip("/"), client.bucket(name)
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        # Rewriting a path gives it the same meaning, so every call is safe to repeat.
        self._errors, self._retry = exceptions, DEFAULT_RETRY

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        span = {} if stop is None else {"start": start, "end": stop - 1}
        try:
            return self.bucket.blob(self.prefix + path).download_as_bytes(checksum=None, **span)
        except self._errors.NotFound:
            raise FileNotFoundError(path) from None
        except self._errors.RequestRangeNotSatisfiable:
            return b""

    def write(self, path: str, data: bytes) -> None:
        self.bucket.blob(self.prefix + path).upload_from_string(data, timeout=600, retry=self._retry)

    def sizes(self, folder: str) -> dict[str, int]:
        blobs = self.bucket.list_blobs(prefix=f"{self.prefix}{folder}/")
        return {blob.name.removeprefix(self.prefix): blob.size for blob in blobs}

    def delete(self, path: str) -> None:
        self.bucket.delete_blobs([self.prefix + path], on_error=lambda _: None, retry=self._retry)
