"""`ctxq pin`, `ctxq verify` and `ctxq gc`."""

from contextlib import AbstractContextManager, nullcontext

from ctxq_assets.commands.terminal import say, showing_progress, size
from ctxq_assets.lineage import verification
from ctxq_assets.lineage.garbage import find_garbage
from ctxq_assets.lineage.pins import read_pins, write_pins
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_assets.lineage.recording import record_results
from ctxq_resources.errors import InputError, StoreError


def pin(project: Project, name: str) -> None:
    with project.lock():
        plan = Plan(project)
        pinnable = [other for other, setup in plan.setups.items() if setup.round.parent]
        if name not in pinnable:
            raise InputError(f"`{name}` is not a round with a parent. Choose one of {', '.join(pinnable)}")
        try:
            frozen = plan.pin(name)
        except StoreError as error:
            raise StoreError(f"cannot pin `{name}` until `ctxq run` has made its ancestry current: {error}") from None
        write_pins(project, {**plan.pins, name: frozen})
        record_results(Plan(project))
    say(f"Pinned `{name}` to {len(frozen.revisions)} revisions, in the store and in {project.pin_file}")


def unpin(project: Project, name: str) -> None:
    with project.lock():
        pins = read_pins(project)
        if pins.pop(name, None) is None:
            raise InputError(f"`{name}` is not pinned")
        write_pins(project, pins)
        record_results(Plan(project))
    say(f"`{name}` follows its parent again. `ctxq run` brings it, and the report, up to date.")


def verify(project: Project) -> None:
    with _lock_if_writable(project), showing_progress():
        count, problems = verification.verify(project)
    if problems:
        raise StoreError("\n".join(problems))
    say(f"All {count:,} files match their checksums.")


def gc(project: Project, yes: bool, completions: bool) -> None:
    with project.lock() if yes else _lock_if_writable(project):
        garbage = find_garbage(project, include_costly=completions)
        for manifest in garbage.revisions:
            say(f"{manifest.recipe.name}  {manifest.revision}")
        if yes:
            for path in garbage.sizes:
                project.store.backend.delete(path)
    amount = f"{len(garbage.revisions)} revisions and {len(garbage.sizes)} files, {size(sum(garbage.sizes.values()))}"
    say(f"Dropped {amount}." if yes else f"Would drop {amount}. Pass --yes to drop them.")
    if garbage.spared_shards:
        say("Shards are all kept until every study in the store is current, since unfinished work may use them.")


def _lock_if_writable(project: Project) -> AbstractContextManager[None]:
    return project.lock() if project.home.writable else nullcontext()
