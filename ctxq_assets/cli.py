"""The `ctxq` command. Each command imports its own module only when called, so that help is instant."""

import sys
from enum import StrEnum
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxq_resources.collector import collect_garbage_seldom
from ctxq_resources.errors import CtxqError

if TYPE_CHECKING:
    from ctxq_assets.lineage.project import Project

app = typer.Typer(
    help="How much of the activation behind a chat model's answer comes from the context, and how much from the query?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Study = Annotated[str, typer.Argument(help="A study file, or `demo`.")]
Home = Annotated[
    Path | None, typer.Option(help="Where results live. By default, ctxq-runs/<file stem> beside the study.")
]
Traceback = Annotated[bool, typer.Option("--traceback", help="Show the traceback of an error.")]
Template = StrEnum("Template", ["demo", "paper"])
Until = StrEnum("Until", ["prompts", "completions", "packs", "fits", "nulls"])


def _open(study: str, home: Path | None) -> Project:
    from ctxq_assets.catalogue import open_project

    project = open_project(study, home)
    print(f"Study: {'the built-in demo' if study == 'demo' else project.path}. Home: {project.home.folder}", flush=True)
    return project


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ctxq {metadata.version('ctxq')}")
        raise typer.Exit


@app.callback()
def options(
    traceback: Traceback = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where to write it.")],
    template: Annotated[Template, typer.Option(help="A small demo, or the full-size study.")] = Template.demo,
    traceback: Traceback = False,
) -> None:
    """Write a study to edit."""
    from ctxq_assets.commands.init import init

    init(folder, template.value)


@app.command()
def run(
    study: Study = "demo",
    home: Home = None,
    rounds: Annotated[list[str] | None, typer.Option("--round", help="Only this round, and what it needs.")] = None,
    genres: Annotated[list[str] | None, typer.Option("--genre", help="Only this genre, and what it needs.")] = None,
    until: Annotated[Until | None, typer.Option(help="Stop after this stage.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Rent GPUs without asking.")] = False,
    traceback: Traceback = False,
) -> None:
    """Build what is missing or stale, and print the findings."""
    from ctxq_assets.commands.run import run

    run(_open(study, home), rounds or [], genres or [], until.value if until else None, yes)


@app.command()
def status(study: Study = "demo", home: Home = None, traceback: Traceback = False) -> None:
    """Show each partition's state, and the work and cost that are left."""
    from ctxq_assets.commands.status import status

    status(_open(study, home))


@app.command()
def predict(
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    study: Study = "demo",
    contexts: Annotated[Path | None, typer.Option(help="A file of contexts. By default, the study's own.")] = None,
    queries: Annotated[Path | None, typer.Option(help="A file of queries. By default, the study's own.")] = None,
    arm: Annotated[str, typer.Option(help="`stitched` is fast; `full` reads each whole prompt.")] = "stitched",
    genre: Annotated[str | None, typer.Option(help="Whose map predicts. By default, the first genre's.")] = None,
    home: Home = None,
    traceback: Traceback = False,
) -> None:
    """Predict what new prompts will do, without generating their answers."""
    from ctxq_assets.commands.predict import predict

    predict(_open(study, home), contexts, queries, out, arm, genre)


@app.command()
def doctor(
    study: Annotated[str | None, typer.Argument(help="A study file, to try its cloud or cluster too.")] = None,
    home: Home = None,
    traceback: Traceback = False,
) -> None:
    """Check that this machine can run a study, and measure its speed. Nothing is rented."""
    project = _open(study, home) if study else None
    from ctxq_assets.commands.doctor import doctor

    doctor(project)


@app.command()
def ui(
    study: Study = "demo",
    home: Home = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 3000,
    traceback: Traceback = False,
) -> None:
    """Serve the Dagster UI and daemon, on the same history as `run`."""
    from ctxq_assets.commands.ui import ui

    ui(_open(study, home), port)


@app.command()
def pin(
    name: Annotated[str, typer.Argument(metavar="ROUND", help="The round whose ancestry to freeze.")],
    study: Study = "demo",
    home: Home = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let the round follow its parent again.")] = False,
    traceback: Traceback = False,
) -> None:
    """Freeze the revisions that a round reuses."""
    from ctxq_assets.commands.upkeep import pin, unpin

    if undo:
        unpin(_open(study, home), name)
    else:
        pin(_open(study, home), name)


@app.command()
def verify(study: Study = "demo", home: Home = None, traceback: Traceback = False) -> None:
    """Check every stored file against its checksum."""
    from ctxq_assets.commands.upkeep import verify

    verify(_open(study, home))


@app.command()
def gc(
    study: Study = "demo",
    home: Home = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Drop it. Without this, nothing is deleted.")] = False,
    completions: Annotated[bool, typer.Option("--completions", help="Also drop answers that nothing uses.")] = False,
    traceback: Traceback = False,
) -> None:
    """Show, and with --yes drop, the revisions that nothing needs."""
    from ctxq_assets.commands.upkeep import gc

    gc(_open(study, home), yes, completions)


def main() -> None:
    collect_garbage_seldom()
    try:
        app()
    except Exception as error:
        if "--traceback" in sys.argv:
            raise
        hint = f"{type(error).__name__}: {error}\nRun again with --traceback to see where."
        sys.exit(f"Error: {error if isinstance(error, CtxqError) else hint}")


if __name__ == "__main__":
    main()
