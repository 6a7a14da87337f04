"""Carry a model folder to a VM through the store. A hub model needs no carrying."""

import hashlib
import tempfile
from pathlib import Path

from ctxq_resources.errors import StoreError
from ctxq_resources.model.identity import ModelIdentity
from ctxq_resources.store.files import Store


def ship_model(store: Store, identity: ModelIdentity, folder: Path) -> None:
    present = store.backend.sizes("weights")
    for name, checksum in identity.hashes.items():
        if f"weights/{checksum}" not in present:
            store.backend.write(f"weights/{checksum}", (folder / name).read_bytes())


def unpacked_model(store: Store, identity: ModelIdentity) -> str:
    folder = Path(tempfile.mkdtemp(prefix="ctxq-model-"))
    for name, checksum in identity.hashes.items():
        data = store.backend.read(f"weights/{checksum}")
        if hashlib.sha256(data).hexdigest() != checksum:
            store.backend.delete(f"weights/{checksum}")
            raise StoreError(f"the bucket's copy of the model's {name} was corrupt. Run again to upload it anew")
        (folder / name).write_bytes(data)
    return str(folder)
