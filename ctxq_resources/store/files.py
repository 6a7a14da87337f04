"""Checksummed files: blobs named by their content, and small records named by what they are about.

A safetensors blob is named by its header, which holds a checksum for each tensor. One layer can
then be read and verified alone.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import safetensors.numpy

from ctxq_resources.errors import StoreError
from ctxq_resources.store.backends import Backend, Overlay
from ctxq_resources.store.hashing import canonical, digest, digest_bytes

FORMAT = 2
RECORD_FOLDERS = ("revisions", "recipes", "attempts", "shards", "pins", "studies", "models", "jobs")
DTYPES = {"F32": np.float32, "F64": np.float64, "I32": np.int32, "I64": np.int64, "BOOL": np.bool_}
LONGEST_HEADER = 10**8
PARALLEL_REQUESTS = 10  # the connections that Cloud Storage's client keeps open


class Store:
    def __init__(self, backend: Backend) -> None:
        self.backend = self.lasting_backend = backend
        self.before_writing: Callable[[], None] | None = None
        self._headers: dict[str, tuple[int, dict[str, Any], dict[str, str]]] = {}
        self._remembered: dict[tuple[str, str], np.ndarray] | None = None
        self._read_format()

    def __reduce__(self) -> tuple[type[Store], tuple[Backend]]:
        """Has another process open the store afresh, without this one's caches and callback."""
        return Store, (self.backend,)

    def _read_format(self) -> None:
        self.format: int | None = (self.record("format") or {}).get("format")
        if self.format and self.format > FORMAT:
            raise StoreError(
                f"{self.backend.address} has store format {self.format}, and this ctxq reads up to {FORMAT}. "
                "Upgrade ctxq"
            )

    @property
    def outdated(self) -> bool:
        return self.format is not None and self.format < FORMAT

    def mark_format(self) -> None:
        """Records that the store is in the present format."""
        self.format = FORMAT
        self.put_record("format", {"format": FORMAT})

    def keep_changes_in_memory(self) -> None:
        self.backend = Overlay(self.lasting_backend)

    @property
    def keeps_changes_in_memory(self) -> bool:
        return self.backend is not self.lasting_backend

    def discard_changes_in_memory(self) -> None:
        if self.keeps_changes_in_memory:
            self.backend = self.lasting_backend
            self._read_format()

    def _write(self, path: str, data: bytes) -> None:
        if self.before_writing:
            self.before_writing()
        if self.format is None:
            self.mark_format()
        self.backend.write(path, data)

    def _read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        try:
            return self.backend.read(path, start, stop)
        except FileNotFoundError:
            raise StoreError(f"{self.backend.address}/{path} is missing. `ctxq run` rebuilds it") from None

    def corrupt(self, path: str) -> NoReturn:
        """Sets the file aside, so that whatever needs it counts as missing and is rebuilt."""
        try:
            self.backend.write(f"quarantine/{path}", self._read(path))
        except StoreError as error:
            raise StoreError(f"{self.backend.address}/{path} is corrupt, and cannot be set aside: {error}") from None
        self.backend.delete(path)
        self._headers.pop(path.removeprefix("blobs/"), None)
        raise StoreError(
            f"{self.backend.address}/{path} is corrupt, and was moved to quarantine/. `ctxq run` rebuilds it"
        )

    def put_record(self, name: str, body: Any) -> None:
        self._write(f"{name}.json", json.dumps({"checksum": digest(body), "body": body}).encode())

    def record(self, name: str) -> Any:
        """Returns a record's body, or None if there is no such record."""
        try:
            wrapped = json.loads(self.backend.read(f"{name}.json"))
            if wrapped["checksum"] == digest(wrapped["body"]):
                return wrapped["body"]
        except FileNotFoundError:
            return None
        except ValueError, KeyError, TypeError:
            pass
        self.corrupt(f"{name}.json")

    def records(self, folder: str) -> dict[str, Any]:
        names = sorted(path.removesuffix(".json") for path in self.backend.sizes(folder))
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:  # in a bucket, each is a round trip
            return {name: body for name, body in zip(names, pool.map(self.record, names)) if body is not None}

    def drop_record(self, name: str) -> None:
        self.backend.delete(f"{name}.json")

    def blobs(self) -> dict[str, int]:
        return {path.removeprefix("blobs/"): size for path, size in self.backend.sizes("blobs").items()}

    def put_bytes(self, data: bytes, suffix: str) -> str:
        name = f"{digest_bytes(data)}.{suffix}"
        self._write(f"blobs/{name}", data)
        return name

    def get_bytes(self, name: str) -> bytes:
        data = self._read(f"blobs/{name}")
        if not name.startswith(digest_bytes(data)):
            self.corrupt(f"blobs/{name}")
        return data

    def put_json(self, value: Any) -> str:
        return self.put_bytes(json.dumps(value, separators=(",", ":")).encode(), "json")

    def get_json(self, name: str) -> Any:
        return json.loads(self.get_bytes(name))

    def put_tensors(self, tensors: Mapping[str, np.ndarray]) -> str:
        arrays = {key: np.ascontiguousarray(array) for key, array in tensors.items()}
        checksums = canonical({key: digest_bytes(array) for key, array in arrays.items()}).decode()
        data = safetensors.numpy.save(arrays, {"checksums": checksums})
        name = f"{digest_bytes(data[: 8 + int.from_bytes(data[:8], 'little')])}.safetensors"
        self._write(f"blobs/{name}", data)
        return name

    def _header(self, name: str) -> tuple[int, dict[str, Any], dict[str, str]]:
        if name not in self._headers:
            length = self._read(f"blobs/{name}", 0, 8)
            end = 8 + min(int.from_bytes(length, "little"), LONGEST_HEADER)
            data = length + self._read(f"blobs/{name}", 8, end) if end > 8 else length
            if not name.startswith(digest_bytes(data)):
                self.corrupt(f"blobs/{name}")
            entries = json.loads(data[8:])
            self._headers[name] = end, entries, json.loads(entries.pop("__metadata__")["checksums"])
        return self._headers[name]

    def tensor(self, name: str, key: str) -> np.ndarray:
        """Returns one verified tensor of a file, as a read-only array."""
        if self._remembered is None:
            return self._read_tensor(name, key)
        if (name, key) not in self._remembered:
            self._remembered[name, key] = self._read_tensor(name, key)
        return self._remembered[name, key]

    def each_tensor(self, wanted: Sequence[tuple[str, str]]) -> Iterator[np.ndarray]:
        """Yields the tensor of each (file, key). From a bucket, they are read in parallel."""
        if not self.backend.is_remote:
            yield from (self.tensor(name, key) for name, key in wanted)
            return
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(self._header, {name for name, _ in wanted}))
            yield from pool.map(lambda pair: self.tensor(*pair), wanted)

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Keeps each tensor that comes from a bucket in memory until the block ends, so that none comes twice."""
        self._remembered = {} if self.backend.is_remote else None
        try:
            yield
        finally:
            self._remembered = None

    def _read_tensor(self, name: str, key: str) -> np.ndarray:
        offset, entries, checksums = self._header(name)
        start, stop = entries[key]["data_offsets"]
        data = self._read(f"blobs/{name}", offset + start, offset + stop) if stop > start else b""
        if digest_bytes(data) != checksums[key]:
            self.corrupt(f"blobs/{name}")
        return np.frombuffer(data, DTYPES[entries[key]["dtype"]]).reshape(entries[key]["shape"])

    def tensor_names(self, name: str) -> list[str]:
        return list(self._header(name)[1])

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        keys = self.tensor_names(name)
        return dict(zip(keys, self.each_tensor([(name, key) for key in keys]), strict=True))

    def unverified_row(self, name: str, key: str, row: int) -> np.ndarray:
        """Returns one row of a float32 matrix, for a gate: corruption can fail it, but never reach a result."""
        offset, entries, _ = self._header(name)
        size = 4 * entries[key]["shape"][1]
        start = offset + entries[key]["data_offsets"][0] + row * size
        data = self._read(f"blobs/{name}", start, start + size)
        if len(data) != size:
            self.corrupt(f"blobs/{name}")
        return np.frombuffer(data, np.float32)

    def verify(self, name: str) -> None:
        if name.endswith(".safetensors"):
            self._headers.pop(name, None)
            for key in self.tensor_names(name):
                self.tensor(name, key)
        else:
            self.get_bytes(name)
