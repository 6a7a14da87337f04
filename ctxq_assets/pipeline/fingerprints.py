"""Notice, without parsing them, when the things that a study reads have changed."""

import json
from contextlib import suppress
from pathlib import Path

from ctxq_assets.inputs.sources import local_path
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import StoreError
from ctxq_resources.model.identity import MODEL_SUFFIXES
from ctxq_resources.store.backends import write_atomically
from ctxq_resources.store.hashing import digest, file_hash

ALWAYS_READ_UNDER = 2**25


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
                with suppress(StoreError):
                    write_atomically(self.cache, json.dumps(self.known).encode())
            return self.known[stamp]
        except OSError:
            return "unreadable"  # its reader explains, beside the study's other problems

    def of_model(self, folder: Path) -> dict[str, str]:
        """By file; empty for a hub model."""
        files = sorted(folder.iterdir()) if (folder / "config.json").is_file() else []
        return {file.name: self.of_file(file) for file in files if file.suffix in MODEL_SUFFIXES and file.is_file()}

    def of_study(self, study: Study, base: Path) -> dict[str, str]:
        genres = study.genres.values()
        sources = [
            *study.contexts,
            *(source for genre in genres for source in (genre.queries, genre.completions)),
        ]
        prints = {s.file: self.of_file(local_path(base, s.file)) for s in sources if s and s.file}
        for targets in (genre.targets for genre in genres if genre.targets):
            folder = local_path(base, targets.folder)
            stats = (
                (str(file.relative_to(folder)), file.stat()) for file in sorted(folder.rglob("*")) if file.is_file()
            )
            prints[targets.folder] = digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])
        model = (
            study.model.model_dump(exclude={"device_map"}),
            self.of_model(local_path(base, study.model.name)),
        )
        settings = study.model_dump(include={"contexts", "genres", "seed", "default_context"})
        return prints | {
            "the model": digest(*model, bool(study.gce)),
            **{f"`{key}`": digest(value) for key, value in settings.items()},
        }
