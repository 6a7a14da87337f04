import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from ctxq_resources.errors import InputError
from ctxq_resources.gates import GateFailed
from tests.support.plain_model import PlainModel


@pytest.fixture(scope="module")
def cells(reference, tiny_model):
    """Half of the queries, as another tool would have captured them."""
    grid, plain, found = (
        reference.grid(),
        PlainModel(tiny_model),
        [],
    )
    for row in reference.results.sql("FROM completions WHERE query_id < 'q4' AND NOT empty").itertuples():
        prompt, answer = grid.prompt(grid.contexts.index(row.context_id), int(row.query_id[1])), row.token_ids.tolist()
        states = plain.states([*prompt.prefix, *prompt.suffix, *answer])
        hidden_states = np.concatenate([states[:-1], plain.normed[None]])
        ids = {"context_id": row.context_id, "query_id": row.query_id}
        found.append((ids, answer, states[1:, -len(answer) :], hidden_states[:, -len(answer) :]))
    return found


def with_store(lab, tiny_model, cells, arrays, layers="block_outputs", sample=5):
    folder, index = lab.folder / "old", []
    folder.mkdir()
    save_file(
        {str(i): torch.tensor(array).bfloat16().contiguous() for i, array in enumerate(arrays)},
        folder / "all.safetensors",
    )
    np.save(folder / "first.npy", arrays[0])
    for i, (ids, answer, *_) in enumerate(cells):
        place = {"file": "all.safetensors", "key": str(i)} if i else {"file": "first.npy"}
        index.append(ids | place | ({"token_ids": answer} if i < sample else {}))
    (folder / "index.jsonl").write_text("\n".join(map(json.dumps, index)))
    targets = {"folder": "old", "model": str(tiny_model), "layers": layers}
    return lab.edit(genres={"chat": {"queries": "chat.csv", "targets": targets}})


def test_imported_targets_join_captured_ones(lab, reference, tiny_model, cells, calls):
    with_store(lab, tiny_model, cells, [cell[2] for cell in cells]).build()
    assert calls["generated"] == 56 - len(cells) + 2
    ours, theirs = (one.results.activations("parent/chat", "target", 2) for one in (lab, reference))
    np.testing.assert_allclose(ours, theirs, atol=0.01 * np.nanmax(abs(theirs)))
    gates = lab.results.table("gates", asset="target_packs").set_index("gate").status
    assert gates["import_identity"] == gates["regeneration"] == "passed"
    assert (lab.results.table("regeneration").query_id < "q4").all()
    assert lab.results.table("completions").imported.sum() == len(cells)


def test_a_changed_array_behind_a_link_makes_the_inputs_stale(lab, tiny_model, cells):
    with_store(lab, tiny_model, cells, [cell[2] for cell in cells])
    elsewhere, index = lab.folder / "elsewhere", lab.folder / "old" / "index.jsonl"
    elsewhere.mkdir()
    (lab.folder / "old" / "first.npy").rename(elsewhere / "first.npy")
    (lab.folder / "old" / "linked").symlink_to(elsewhere)
    index.write_text(index.read_text().replace("first.npy", "linked/first.npy"))
    lab.build("prompts")
    np.save(elsewhere / "first.npy", 2 * cells[0][2])
    assert lab.state("battery").reason == "old changed"


def test_hidden_states_are_shifted_and_lose_their_normed_last_layer(lab, reference, tiny_model, cells):
    with_store(lab, tiny_model, cells, [cell[3] for cell in cells], "hidden_states")
    with pytest.raises(InputError, match="only after the final norm"):
        lab.build()
    lab.edit(readout={"layers": "all"}).build()
    assert set(lab.results.table("skill").layer) == {0, 1}
    ours, theirs = (one.results.activations("parent/chat", "target", 1) for one in (lab, reference))
    np.testing.assert_allclose(ours, theirs, atol=0.01 * np.nanmax(abs(theirs)))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (lambda cells: [cell[3][:-1] for cell in cells], "off by one layer"),
        (lambda cells: [cell[3][1:] for cell in cells], "layer 2 is"),
        (lambda cells: [cell[2] for cell in [cells[1], cells[0], *cells[2:]]], "another cell's answer"),
    ],
)
def test_a_misdeclared_store_is_blocked_before_it_is_streamed(lab, tiny_model, cells, arrays, message):
    with pytest.raises(GateFailed, match=f"import_identity.*{message}"):
        with_store(lab, tiny_model, cells, arrays(cells)).build()
    assert not lab.project.store.records("shards/imports")


def test_a_store_needs_its_shape_its_model_and_a_sample(lab, tiny_model, cells):
    with pytest.raises(InputError, match=r"(?s)row 1: .*needs \(3, tokens, 32\)"):
        with_store(lab, tiny_model, cells, [cell[3] for cell in cells], sample=0).build()
    with pytest.raises(InputError, match="no cell has `token_ids`"):
        lab.edit(
            readout={"layers": [1]},
            genres={
                "chat": {
                    "queries": "chat.csv",
                    "targets": {"folder": "old", "model": str(tiny_model), "layers": "hidden_states"},
                }
            },
        ).build()
    with pytest.raises(InputError, match="not the study's model"):
        lab.edit(model={"name": "another"}).build()


def test_completions_come_from_a_file(lab, calls):
    rows = 'context_id,query_id,text,token_ids\ncook,q0, the <|close|>,\ncook,q1,,"[7, 8, 2]"\n'
    (lab.folder / "answers.csv").write_text(rows.replace(" the <|close|>", '" the <|close|>"'))
    lab.edit(regeneration=0, genres={"chat": {"queries": "chat.csv", "completions": "answers.csv"}}).build(
        "target_packs"
    )
    imported = lab.results.table("completions", imported=True)
    assert imported.text[0] == " the <|close|>" and imported.token_ids[1].tolist() == [7, 8]
    assert calls["generated"] == 54
    (lab.folder / "answers.csv").write_text(rows + "cook,q1,again,\nchef,q1,a,\ncook,q2,,[-1]\n")
    with pytest.raises(
        InputError, match="(?s)row 4: this cell is also.*row 5: .*no context `chef`.*row 6: `token_ids`"
    ):
        lab.build()
