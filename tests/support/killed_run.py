"""`ctxq run`, in small shards, that logs each piece of work and sends itself SIGKILL inside the one it is told to."""

import os
import signal
import sys
from pathlib import Path

from ctxq_assets.assets.views import skill_tables
from ctxq_assets.cli import main
from ctxq_assets.report import page
from ctxq_assets.tasks import model_task, readout_task
from ctxq_resources.model import answer_audit, audit, engines

log, fatal = Path(sys.argv.pop(1)), sys.argv.pop(1)
model_task.SHARD_CELLS = 16
engines.shard_cells = lambda *_: 16
page.FIGURES = {"headline": page.FIGURES["headline"]}


def logged(module, name):
    real = getattr(module, name)

    def call(*arguments, **options):
        with log.open("a") as file:
            print(name, file=file)
        if name == fatal and log.read_text().split().count(name) == (1 if module in (page, skill_tables) else 2):
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **options)

    setattr(module, name, call)


for module, names in {
    answer_audit: "generate",
    audit: "capture",
    readout_task: "_fit_layer _draw_layer",
    skill_tables: "_shown",
    page: "findings",
}.items():
    for name in names.split():
        logged(module, name)
main()
