"""Rounds are data: each names a parent and changes something. Three are built in."""

import re
from dataclasses import dataclass, replace

from ctxq_assets.study.compare import model_of, round_of
from ctxq_assets.study.model import Generation
from ctxq_assets.study.schema import ArmSpec, Part, RoundSpec, Study, Summary
from ctxq_assets.study.specs import PartRead
from ctxq_resources.errors import InputError

ROOT = "parent"
ARMS = {
    "arm_ctx": ArmSpec(parts=["ctx"]),
    "arm_qry_i": ArmSpec(parts=["qry_i"]),
    "arm_qry_ii": ArmSpec(parts=["qry_ii"]),
    "arm_qry_iii": ArmSpec(parts=["qry_iii"]),
    "arm_concat_i": ArmSpec(parts=["ctx", "qry_i"]),
    "arm_concat_ii": ArmSpec(parts=["ctx", "qry_ii"]),
    "arm_concat_iii": ArmSpec(parts=["ctx", "qry_iii"]),
    "arm_blend": ArmSpec(parts=["ctx", "qry_i"], blend=True),
    "arm_full": ArmSpec(parts=["full"]),
    "arm_qry_mix": ArmSpec(parts=["qry_mix"]),
    "arm_concat_mix": ArmSpec(parts=["ctx", "qry_mix"]),
}
BUILT_IN = {
    ROOT: RoundSpec(
        arms=dict.fromkeys(arm for arm in ARMS if not arm.endswith("_mix")),
        contrasts={"interaction": "arm_full - arm_concat_i", "context_vs_query": "arm_ctx - arm_qry_i"},
    ),
    "pooled": RoundSpec(
        summary={"pool": "mean"},
        contrasts={
            "interaction_change": "arm_full - arm_concat_i - parent/arm_full + parent/arm_concat_i",
            "query_change": "arm_qry_i - parent/arm_qry_i",
        },
    ),
    "mixed": RoundSpec(
        parent="pooled",
        arms=dict.fromkeys(["arm_qry_mix", "arm_concat_mix"]),
        contrasts={
            "mixing": "arm_qry_mix - pooled/arm_qry_iii",
            "mixing_vs_empty": "arm_qry_mix - pooled/arm_qry_i",
            "stitch_best": "arm_concat_mix - pooled/arm_concat_i",
            "stitch_matched": "arm_concat_mix - pooled/arm_concat_iii",
            "dilution": "arm_concat_mix - pooled/arm_full",
        },
    ),
}
TERM = re.compile(r"\s*([+-]?)\s*(?:([A-Za-z0-9][\w-]*)/)?([A-Za-z]\w*)\s*")


@dataclass(frozen=True)
class Term:
    sign: int
    round: str
    arm: str


@dataclass(frozen=True)
class Round:
    name: str
    parent: Round | None
    summary: Summary
    arms: dict[str, ArmSpec]
    selection: str | float
    generation: Generation
    contrasts: dict[str, list[Term]]
    paired_genres: tuple[str, ...] = ()  # of a compared model's round: those that the first model's round has too

    @property
    def model(self) -> str:
        """Names the compared model that this round belongs to, or is "" for the study's own."""
        return model_of(self.name)

    @property
    def ancestry(self) -> list[Round]:
        """Lists the rounds from the root down to this one."""
        return [*(self.parent.ancestry if self.parent else []), self]

    @property
    def parts(self) -> list[Part]:
        return list(dict.fromkeys(part for arm in self.arms.values() for part in arm.parts))

    @property
    def generator(self) -> str:
        """Names the round that owns this one's completions and targets."""
        return next(round_.name for round_ in self.ancestry if round_.generation == self.generation)

    def read(self, part: Part) -> PartRead:
        """Returns a part under this round's summary."""
        if part == "ctx":  # it always reads C, so a choice of span must not make its rows look new
            return PartRead(part=part, summary=self.summary.model_copy(update={"span": "own"}))
        return PartRead(part=part, summary=self.summary)

    def owner(self, part: Part) -> str:
        """Names the round whose feature pack holds a part: the first that reads it as this one does."""
        return next(r.name for r in self.ancestry if part in r.parts and r.read(part) == self.read(part))


def root_of(round_: str) -> str:
    """Names the root round of the model that a round belongs to."""
    return round_of(model_of(round_), ROOT)


def resolve_rounds(study: Study, model: str = "") -> dict[str, Round]:
    """Returns a model's rounds by name, parents before children. A problem starts with the dotted key it concerns."""
    problems = [
        f"rounds.{name}: this round is built in; give yours another name" for name in study.rounds if name in BUILT_IN
    ]
    waiting, rounds = study.rounds | BUILT_IN, dict[str, Round]()
    for _ in range(len(waiting)):
        for name in [*BUILT_IN, *study.rounds]:
            if name in waiting and (name == ROOT or waiting[name].parent in rounds):
                spec = waiting.pop(name)
                rounds[name] = _derive(study, name, spec, rounds.get(spec.parent), problems)
    problems += [
        f"rounds.{name}.parent: `{spec.parent}` is not a round, or descends from this one"
        for name, spec in waiting.items()
    ]
    if problems:
        raise InputError(problems)
    return _renamed(rounds, model) if model else rounds


def _renamed(rounds: dict[str, Round], model: str) -> dict[str, Round]:
    """Returns the rounds as a compared model's, whose contrasts stay among its own rounds."""
    renamed: dict[str, Round] = {}
    for round_ in rounds.values():
        name = round_of(model, round_.name)
        parent = renamed[round_of(model, round_.parent.name)] if round_.parent else None
        contrasts = {
            contrast: [replace(term, round=round_of(model, term.round)) for term in terms]
            for contrast, terms in round_.contrasts.items()
        }
        renamed[name] = replace(round_, name=name, parent=parent, contrasts=contrasts)
    return renamed


def _derive(study: Study, name: str, spec: RoundSpec, parent: Round | None, problems: list[str]) -> Round:
    arms = parent.arms if parent and spec.arms is None else {}
    for arm, given in (spec.arms or {}).items():
        if known := given or (parent.arms if parent else {}).get(arm) or ARMS.get(arm):
            arms[arm] = known
        else:
            problems.append(f"rounds.{name}.arms: `{arm}` is not one of {', '.join(ARMS)}. List its parts")
    summary = Summary(**(parent.summary.model_dump() if parent else {}) | spec.summary)
    if summary.pool == "last":
        if spec.summary.get("skip"):
            problems.append(f"rounds.{name}.summary: `skip` needs `pool: mean`")
        summary = summary.model_copy(update={"skip": 0})
    inherited = {
        contrast: [Term(term.sign, name, term.arm) for term in terms]
        for contrast, terms in (parent.contrasts if parent else {}).items()
        if parent and all(term.round == parent.name and term.arm in arms for term in terms)
    }
    selection = spec.selection or (parent.selection if parent else study.readout.selection)
    generation = parent.generation if parent else study.generation
    if spec.generation:
        generation = generation.model_copy(update=spec.generation.model_dump(exclude_unset=True))
    if not generation.sampled and spec.generation and "temperature" in spec.generation.model_fields_set:
        # A round that goes back to greedy answers leaves its parent's sampling behind.
        generation = spec.generation.model_copy(update={"max_tokens": generation.max_tokens})
    if (spec.generation or not parent) and not generation.sampled:
        block = f"rounds.{name}.generation" if parent else "generation"
        for key in ("samples", "top_p"):
            if getattr(generation, key) != 1:
                problems.append(f"{block}.{key}: needs a `temperature` above 0, since greedy answers never vary")
    round_ = Round(name, parent, summary, arms, selection, generation, inherited)
    for contrast, text in spec.contrasts.items():
        try:
            round_.contrasts[contrast] = _terms(text, round_)
        except ValueError as error:
            problems.append(f"rounds.{name}.contrasts.{contrast}: {error}")
    return round_


def _terms(text: str, round_: Round) -> list[Term]:
    matches = list(TERM.finditer(text))
    terms = [Term(-1 if match[1] == "-" else 1, match[2] or round_.name, match[3]) for match in matches]
    readable = "".join(match[0] for match in matches) == text and all(match[1] for match in matches[1:])
    if not (readable and terms) or sum(term.sign for term in terms) != 0:
        raise ValueError(f"`{text}` is not a difference of arms, such as `arm_full - pooled/arm_full`")
    known = {ancestor.name: ancestor for ancestor in round_.ancestry}
    for term in terms:
        if term.round not in known:
            raise ValueError(f"`{term.round}` is neither this round nor one of its ancestors")
        if term.arm not in known[term.round].arms:
            raise ValueError(f"round `{term.round}` has no arm `{term.arm}`")
        if known[term.round].generator != round_.generator:
            raise ValueError(f"round `{term.round}` has other answers, and a contrast's arms must share their targets")
    return terms
