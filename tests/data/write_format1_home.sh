#!/bin/sh
# Writes format1-home.tar.xz: a small study, its model, and the home that release 0.1.0 made of them.
# Run it in a checkout of that release, with pandas 2, and give it the path of the archive.
set -e
folder=$(mktemp -d)/lab
mkdir "$folder"
python - "$folder" <<'PYTHON'
import sys
from pathlib import Path

from tests.support.lab import Lab
from tests.support.tiny import save_tiny_model

folder = Path(sys.argv[1])
save_tiny_model(folder / "model")
lab = Lab(folder, "model").with_transfer().edit(readout={"layers": [2], "selection": "nested"})
for command in (["run"], ["pin", "mixed"]):
    lab.cli(*command).check_returncode()
# `mixed` stays at rank 3, on the frozen revisions of its ancestors.
lab.edit(readout={"rank": 2}).cli("run").check_returncode()
PYTHON
tar -C "$folder" --exclude dagster --exclude figures --owner 0 --group 0 -cJf "$1" .
