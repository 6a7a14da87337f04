"""Read a study's files without a model: words stand in for tokens."""

import json

from ctxq_assets.inputs.battery import read_battery
from ctxq_assets.inputs.pools import draw_pools
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.study.sources import Genre, Source
from ctxq_resources.errors import InputError


def words(texts):
    return [len(text.split()) for text in texts]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def save(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return name


def battery(folder, *sources):
    problems = []
    contexts = read_battery(Reader(folder, None), [Source.model_validate(s) for s in sources], words, 0, problems)
    if problems:
        raise InputError(problems)
    return contexts


def pools(folder, contexts=(), **genres):
    problems, settings = [], {name: Genre.model_validate(genre) for name, genre in genres.items()}
    drawn = draw_pools(settings, contexts, lambda _: Reader(folder, None), words, 42, problems)
    if problems:
        raise InputError(problems)
    return {name: pool.queries for name, pool in drawn.items()}


def only_problem(call, *arguments, **options):
    """The one line of the error that the call must raise."""
    try:
        call(*arguments, **options)
    except InputError as error:
        assert len(error.problems) == 1, error.problems
        return error.problems[0]
    raise AssertionError("nothing was refused")
