"""Each cell's greedy answer."""

from ctxq_assets.pipeline.orders import imports_of
from ctxq_assets.pipeline.step import RunOptions, Step
from ctxq_assets.stages.model_work import complete
from ctxq_assets.tasks.model_order import Backlog, answer_shelf
from ctxq_resources.model.identity import load_tokenizer
from ctxq_resources.store.revisions import Output


def build(step: Step, options: RunOptions) -> Output:
    order, grid, imports = complete(step, options), step.grid, imports_of(step)
    known = Backlog(step.store, [order]).answers(order)
    answers = {key: known[key] for key in grid.by_key}
    tokenizer = load_tokenizer(grid.model, step.project.model_location(grid.model))
    texts = {
        key: tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        for key, tokens in answers.items()
        if tokens is not None
    }
    lengths = [len(answers[key]) if key in texts else imports.targets[key]["tokens"] for key in answers]
    info: dict[str, object] = {
        "answers": len(answers),
        "empty": lengths.count(0),
        "cut": lengths.count(order.max_tokens),
        "imported": len(imports.answers.keys() | imports.targets.keys()),
    }
    shelves = [answer_shelf(step.store, grid.model, order.max_tokens, again).folder for again in (False, True)]
    return Output(
        {"answers": step.store.put_json(answers), "texts": step.store.put_json(texts)}, info | {"shelves": shelves}
    )
