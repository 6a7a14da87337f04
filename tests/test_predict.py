import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from ctxq_assets.origins import Activations
from ctxq_assets.readout import FittedMap
from ctxq_resources.errors import InputError
from tests.support.lab import CONTEXTS, TOPICS, Lab

pytestmark = pytest.mark.xdist_group("predict")


@pytest.fixture(scope="module")
def study(tmp_path_factory, reference):
    lab = Lab(shutil.copytree(reference.folder, tmp_path_factory.mktemp("predict") / "copy"))
    lab.edit(traits={"cook": {"contexts": "cook"}}, default_context="none").build("traits")
    return lab


def parts_of(study, partition, fitted, layer=2):
    return {part: study.results.activations(partition, part, layer) for part in fitted.bases}


@pytest.mark.parametrize(("arm", "partition", "name"), [("stitched", "pooled", "concat_i"), ("full", "parent", "full")])
def test_a_prediction_reads_the_rows_that_the_study_stored_and_generates_nothing(
    study, calls, monkeypatch, arm, partition, name
):
    from ctxq_assets.prediction import table

    captured, capture_layer = {}, table.capture_layer
    monkeypatch.setattr(table, "capture_layer", lambda *given: captured.update(capture_layer(*given)) or captured)
    predictions = study.results.predict(arm=arm)
    fitted = study.results.fitted_map(f"{partition}/chat", f"arm_{name}", direct=True)
    parts = parts_of(study, f"{partition}/chat", fitted)
    for part, values in parts.items():
        assert captured[part][: len(values)] == pytest.approx(np.asarray(values), abs=1e-4)
    assert not calls["generated"] and not predictions.out_of_range.any()
    assert predictions.context_id.tolist() == [context["id"] for context in CONTEXTS for _ in range(8)]

    # A shift is the map's own distance, widened by one amount for what the map cannot foresee.
    predicted, default = fitted.predict(parts), np.asarray(study.results.activations("parent/chat", "target", 2))[0]
    distances = np.square(predicted - predicted[0]).sum(2) / (2 * default.var(0, ddof=1).sum())
    shifts = predictions["shift"].to_numpy().reshape(7, 8)
    assert not shifts[0].any() and np.ptp((shifts**2 - distances)[1:]) < 1e-3
    assert ((predictions.cook_low <= predictions.cook) & (predictions.cook <= predictions.cook_high)).all()


def test_each_cell_gets_its_regime_and_does_not_depend_on_the_others(study):
    contexts = [{"id": "none", "system": "You are a cook"}, {"id": "new", "system": "You are a cat"}]
    queries = [f"tell me about {TOPICS[0]}", "tell me about opera"]
    many = study.results.predict(contexts, queries)
    assert many.regime.tolist() == ["unseen_query", "unseen_query", "unseen_family", "both_unseen"]
    assert (many["shift"] > 0).all()  # the default context is known by its text, and not by its id
    one, columns = study.results.predict(contexts[1:], queries[1:]), ["shift", "cook", "cook_low", "length"]
    assert one[columns].to_numpy() == pytest.approx(many[columns].to_numpy()[3:], abs=1e-4)


def test_a_prompt_unlike_the_studys_is_flagged(study):
    predictions = study.results.predict(CONTEXTS[2:3], [f"tell me about {TOPICS[0]}", "?" * 40])
    assert predictions.out_of_range.tolist() == [False, True]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"arm": "best"}, "no arm `best`.*stitched"),
        ({"genre": "poems"}, "genre `poems`"),
        ({"queries": [{"id": "a", "query": "x"}, {"id": "a", "query": "y"}]}, "`a`"),
        ({"contexts": "absent.jsonl"}, "absent.jsonl"),
        ({"contexts": [f"c{i}" for i in range(1500)], "queries": [f"q{i}" for i in range(1500)]}, "limit"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(study, monkeypatch, given, complaint):
    monkeypatch.setattr("ctxq_assets.prediction.capturing.load", lambda *_: pytest.fail("the model was loaded"))
    with pytest.raises(InputError, match=complaint):
        study.results.predict(**given)


@pytest.mark.parametrize("direct", [False, True])
def test_a_map_survives_its_file(study, tmp_path, direct):
    fitted = study.results.fitted_map("pooled/chat", "arm_concat_i", direct=direct)
    fitted.save(tmp_path / "map.safetensors")
    loaded, parts = FittedMap.load(tmp_path / "map.safetensors"), parts_of(study, "pooled/chat", fitted)
    by_matrices = sum((parts[part] - loaded.bases[part].mean) @ loaded.matrix(part) for part in parts)
    assert loaded.predict(parts) == pytest.approx(by_matrices + loaded.target.mean, abs=1e-6)
    assert np.allclose(loaded.predict(parts), fitted.predict(parts)) and loaded.penalties == fitted.penalties
    assert repr(loaded) == repr(fitted) and "layer 2" in repr(loaded) and "\n" not in repr(loaded)
    assert bool(loaded.gains) == direct
    with pytest.raises(InputError, match="cannot read"):
        FittedMap.load(study.path)


def test_a_map_refuses_activations_of_another_model_layer_or_summary(study):
    fitted = study.results.fitted_map("pooled/chat", "arm_full")
    own = parts_of(study, "pooled/chat", fitted)["full"]
    foreign = {
        "layer 1 rather than 2": study.results.activations("pooled/chat", "full", 1)[:2],
        "pool=last": study.results.activations("parent/chat", "full", 2),
        "weights": Activations.of(own, replace(own.origin, weights="other")),
        "lies far": 3 * torch.tensor(np.asarray(own)).flip(2),
    }
    for complaint, rows in foreign.items():
        with pytest.raises(InputError, match=complaint):
            fitted.predict({"full": rows})
        assert np.isfinite(fitted.predict({"full": rows}, check=False)).all()
    assert np.array_equal(fitted.predict({"full": np.asarray(own)}), fitted.predict({"full": own}))
