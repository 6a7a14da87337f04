"""`ctxq pin`, `ctxq verify` and `ctxq gc`."""

from ctxq_assets.commands.terminal import say, showing_progress, size
from ctxq_assets.pipeline import verification
from ctxq_assets.pipeline.garbage import find_garbage
from ctxq_assets.pipeline.pins import read_pins, write_pin
from ctxq_assets.pipeline.plan import Plan
from ctxq_assets.pipeline.project import Project
from ctxq_resources.errors import InputError, StoreError


def pin(project: Project, name: str, undo: bool) -> None:
    with project.lock():
        if undo:
            if name not in read_pins(project):
                raise InputError(f"`{name}` is not pinned")
            write_pin(project, name, None)
            say(f"`{name}` follows its parent again. `ctxq run` brings it, and the report, up to date.")
            return
        plan = Plan(project)
        if not (pinnable := [other for other, view in plan.views.items() if view.round.parent]).count(name):
            raise InputError(f"`{name}` is not a round with a parent. Choose one of {', '.join(pinnable)}")
        try:
            frozen = plan.pin(name)
        except StoreError as error:
            raise StoreError(f"cannot pin `{name}` until `ctxq run` has made its ancestry current: {error}") from None
        write_pin(project, name, frozen)
        say(f"Pinned `{name}` to {len(frozen.revisions)} revisions, in the store and in {project.pin_file}")


def verify(project: Project) -> None:
    with project.lock(), showing_progress():
        count, problems = verification.verify(project)
    if problems:
        raise StoreError("\n".join(problems))
    say(f"All {count:,} files match their checksums.")


def gc(project: Project, yes: bool, completions: bool) -> None:
    with project.lock():
        garbage = find_garbage(project, completions)
        for manifest in garbage.revisions:
            say(f"{manifest.recipe.name}  {manifest.revision}")
        for path in garbage.sizes if yes else []:
            project.store.backend.delete(path)
    amount = f"{len(garbage.revisions)} revisions and {len(garbage.sizes)} files, {size(sum(garbage.sizes.values()))}"
    say(f"Dropped {amount}." if yes else f"Would drop {amount}. Pass --yes to drop them.")
    if garbage.spared_shards:
        say("Shards are all kept until the whole study is current, since unfinished work may use them.")
