"""Carry the folders of a model and its adapter to a VM through the store. What is on the hub needs no carrying."""

import hashlib
import tempfile
from pathlib import Path

from ctxq_resources.errors import StoreError
from ctxq_resources.model.identity import Adapter, Location, ModelIdentity
from ctxq_resources.store.files import Store


def ship_model(store: Store, identity: ModelIdentity, location: Location) -> None:
    files = {checksum: Path(location.model, name) for name, checksum in identity.hashes.items()}
    if identity.adapter and location.adapter:
        files |= {checksum: Path(location.adapter, name) for name, checksum in identity.adapter.hashes.items()}
    present = store.backend.sizes("weights") if files else {}
    for checksum, file in files.items():
        if f"weights/{checksum}" not in present:
            store.backend.write(f"weights/{checksum}", file.read_bytes())


def unpacked_model(store: Store, identity: ModelIdentity) -> Location:
    adapter = _unpacked(store, identity.adapter) if identity.adapter else None
    return Location(_unpacked(store, identity), adapter)


def _unpacked(store: Store, part: ModelIdentity | Adapter) -> str:
    if not part.hashes:
        return part.name
    folder = Path(tempfile.mkdtemp(prefix="ctxq-model-"))
    for name, checksum in part.hashes.items():
        data = store.backend.read(f"weights/{checksum}")
        if hashlib.sha256(data).hexdigest() != checksum:
            store.backend.delete(f"weights/{checksum}")
            raise StoreError(f"the bucket's copy of the model's {name} was corrupt. Run again to upload it anew")
        (folder / name).write_bytes(data)
    return str(folder)
