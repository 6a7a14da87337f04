"""Several sampled answers to each cell, through the assets."""

import numpy as np
import pytest

from ctxq_resources.errors import InputError
from tests.support.plain_model import PlainModel

CELLS = 56


def answers(lab, round_="parent"):
    table = lab.results.table("completions", round=round_)
    return {(row.context_id, row.query_id, row.sample): list(row.token_ids) for row in table.itertuples()}


def test_more_samples_generate_only_the_new_ones_and_the_target_is_their_mean(lab, calls, tiny_model):
    lab.edit(regeneration=0, generation={"max_tokens": 4, "temperature": 0.8, "samples": 2}).build("target_packs")
    first = answers(lab)
    calls.clear()
    lab.edit(generation={"samples": 3}).build("target_packs")
    every = answers(lab)
    assert calls["generated"] == CELLS >= calls["targets"] and not calls["features"]
    assert len(every) == 3 * CELLS and first.items() <= every.items()
    assert lab.results.table("gates", gate="decoding").status.item() == "passed"

    grid, plain = lab.grid(), PlainModel(tiny_model)
    targets = lab.results.activations("parent/chat", "target", 2)
    some_empty = next(cell[:2] for cell, tokens in every.items() if not tokens)
    for context, query in [(grid.contexts[1], grid.queries[2]), some_empty]:
        place = grid.contexts.index(context), grid.queries.index(query)
        prompt, samples = grid.prompt(*place), [every[context, query, number] for number in range(3)]
        assert len(set(map(tuple, samples))) == 3
        means = [plain.states([*prompt.tokens, *answer])[3, prompt.length :].mean(0) for answer in samples if answer]
        np.testing.assert_allclose(targets[place], np.mean(means, 0), rtol=1e-3, atol=1e-4)

    lab.edit(seed=1).build("completions")
    assert sum(tokens == every[cell] for cell, tokens in answers(lab).items()) < 3


def test_imported_samples_are_used_and_the_others_generated(lab, calls):
    rows = "".join(f'cook,q0,{sample},"[{40 + sample}]"\n' for sample in (0, 2))
    (lab.folder / "answers.csv").write_text(f"context_id,query_id,sample,token_ids\n{rows}")
    lab.edit(genres={"chat": {"queries": "chat.csv", "completions": "answers.csv"}})
    lab.edit(generation={"temperature": 1, "samples": 3}).build("completions")
    found = answers(lab)
    assert (found["cook", "q0", 0], found["cook", "q0", 2]) == ([40], [42])
    assert calls["generated"] == 3 * CELLS - 2 == len(lab.results.table("completions", imported=False))
    with pytest.raises(InputError, match="answers.csv, .* 3: `sample` is 2, but .* `generation.samples` is 2"):
        lab.edit(generation={"samples": 2}).build("completions")


def test_a_round_can_sample_and_its_child_can_go_back_to_greedy_answers(finished, calls, reference):
    rounds = {
        "warm": {"generation": {"temperature": 1, "samples": 2}},
        "cold": {"parent": "warm", "generation": {"temperature": 0}},
    }
    finished.edit(rounds=rounds).build("completions")
    assert calls["generated"] == 2 * CELLS and max(map(len, answers(finished, "warm").values())) == 4
    assert answers(finished) == answers(reference)
    assert set(finished.results.table("completions")["round"]) == {"parent", "warm"}


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"generation": {"samples": 2}}, "generation.samples"),
        ({"rounds": {"mine": {"generation": {"top_p": 0.5}}}}, "rounds.mine.generation.top_p"),
    ],
)
def test_sampling_needs_a_temperature(lab, changes, key):
    with pytest.raises(InputError, match=rf"line \d+: {key}: needs a `temperature` above 0"):
        lab.edit(**changes).build()
