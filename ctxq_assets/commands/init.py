"""`ctxq init`."""

import shutil
from pathlib import Path

from ctxq_assets.commands.terminal import say
from ctxq_assets.study.load import TEMPLATES
from ctxq_resources.errors import InputError


def init(folder: Path, template: str) -> None:
    files = sorted((TEMPLATES / template).iterdir())
    if taken := [folder / file.name for file in files if (folder / file.name).exists()]:
        raise InputError(f"{taken[0]} exists already, so nothing was written. Choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
    say(
        f"Wrote {', '.join(file.name for file in files)} in {folder}. Edit them, then: ctxq run {folder / 'study.yaml'}"
    )
