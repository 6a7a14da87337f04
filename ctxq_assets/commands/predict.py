"""`ctxq predict`."""

from pathlib import Path

from ctxq_assets.commands.terminal import say, showing_progress
from ctxq_assets.lineage.plan import Plan
from ctxq_assets.lineage.project import Project
from ctxq_resources.errors import InputError, StoreError
from ctxq_resources.store.backends import write_atomically


def predict(
    project: Project, contexts: Path | None, queries: Path | None, out: Path, arm: str, genre: str | None
) -> None:
    sources = [*project.study.contexts, *(block.queries for block in project.study.genres.values())]
    read = [contexts, queries, *(project.path.parent / source.file for source in sources if source.file)]
    if out.suffix.lower() != ".csv" or out.is_dir() or out.resolve() in [path.resolve() for path in read if path]:
        raise InputError(f"--out {out}: name a .csv file that is none of the inputs")
    try:
        with showing_progress():
            from ctxq_assets.prediction import table  # only now, since Transformers decides on its bars as it loads

            predictions = table.predict(Plan(project), contexts, queries, arm, genre)
    except StoreError as error:
        raise StoreError(
            f"a prediction rests on the study's results, so `ctxq run` must finish first: {error}"
        ) from None
    write_atomically(out, predictions.to_csv(index=False).encode())
    say(f"Wrote {len(predictions):,} predictions to {out}. Each interval should hold 90% of the true values.")
    if flagged := int(predictions.out_of_range.sum()):
        say(f"{flagged:,} of them are out of range: their prompts are unlike any that the map was fitted on.", "yellow")
