"""A round's setup is the study as that round sees it: through its own pin, or its nearest pinned ancestor's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ctxq_assets.lineage.records import Pin
from ctxq_assets.study.compare import plain_name
from ctxq_assets.study.rounds import ROOT, Round, resolve_rounds
from ctxq_assets.study.schema import Study
from ctxq_resources.errors import InputError

# These say where and when work runs, and decide no result.
UNPINNED_SETTINGS = {"gce", "slurm", "store", "schedule"}
# These are written out in full, so that a later release's defaults cannot move a pin.
SPELT_OUT_SETTINGS = {"generation", "readout", "seed", "regeneration"}


@dataclass(frozen=True)
class Setup:
    study: Study
    round: Round
    pinned_by: str | None = None  # the round that holds the pin
    frozen_rounds: tuple[str, ...] = ()  # that round's ancestors
    frozen: Mapping[str, str] = field(default_factory=dict)  # their revisions, by node

    def study_to_pin(self) -> Study:
        """Returns the settings that a pin of this round freezes."""
        kept = self.study.model_dump(exclude_unset=True, exclude={*UNPINNED_SETTINGS, "traits", "compare"})
        ancestors = [plain_name(ancestor.name) for ancestor in self.round.ancestry[:-1]]
        kept["rounds"] = {name: spec for name, spec in kept.get("rounds", {}).items() if name in ancestors}
        return Study(**kept | self.study.model_dump(include=SPELT_OUT_SETTINGS))


def resolve_setups(study: Study, pins: Mapping[str, Pin]) -> dict[str, Setup]:
    """Returns each round's setup, parents before children, and the study's own model before the compared ones."""
    setups = {name: _setup(study, round_, pins) for name, round_ in resolve_rounds(study).items()}
    for name, model in study.compare.items():
        as_that_model = study.model_copy(update={"model": model})
        for round_ in resolve_rounds(as_that_model, name).values():
            setup = _setup(as_that_model, round_, pins)
            first_genres = setups[plain_name(round_.name)].study.genres  # a pin may have frozen other genres
            paired = tuple(genre for genre in setup.study.genres if genre in first_genres)
            setups[round_.name] = replace(setup, round=replace(setup.round, paired_genres=paired))
    return setups


def _setup(live: Study, round_: Round, pins: Mapping[str, Pin]) -> Setup:
    names = [ancestor.name for ancestor in round_.ancestry]
    holder = next((name for name in reversed(names) if name in pins), None)
    if holder is None:
        return Setup(live, round_)
    pin = pins[holder]
    free_names = map(plain_name, names[names.index(holder) :])
    free_rounds = {name: live.rounds[name] for name in free_names if name in live.rounds}
    # A trait is a new question about the frozen packs, so a pinned round answers it too.
    changes = {"rounds": pin.study.rounds | free_rounds, "traits": live.traits}
    study = hiding_as(pin.study, live).model_copy(update=changes)
    try:
        rounds = resolve_rounds(study, round_.model)
    except InputError as error:
        raise InputError(f"`{round_.name}` no longer fits its pin ({error}). See `ctxq pin {holder} --undo`") from None
    frozen_rounds = tuple(ancestor.name for ancestor in rounds[holder].ancestry[:-1])
    if round_.model:  # its battery and its queries are the first model's
        frozen_rounds = (ROOT, *frozen_rounds)
    return Setup(study, rounds[round_.name], holder, frozen_rounds, pin.revisions)


def hiding_as(earlier: Study, live: Study) -> Study:
    """Returns an earlier study that also hides whatever text the live one hides."""
    genres = dict(earlier.genres)
    for name, genre in earlier.genres.items():
        # A genre that has been renamed is still known by where its queries come from.
        successors = [other for key, other in live.genres.items() if key == name or other.queries == genre.queries]
        if any(other.hidden for other in successors):
            genres[name] = genre.model_copy(update={"hide_text": True})
    return earlier.model_copy(update={"genres": genres})
