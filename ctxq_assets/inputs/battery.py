"""The battery: the contexts of all of a study's sources, checked against one another."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from unicodedata import normalize

from ctxq_assets.inputs.columns import name_key
from ctxq_assets.inputs.contexts import Context, context_rows, read_contexts
from ctxq_assets.inputs.corpora import CountTokens, corpus_contexts
from ctxq_assets.inputs.problems import RowError, RowProblems, collecting, repeats
from ctxq_assets.inputs.sources import Reader
from ctxq_assets.inputs.turns import Message
from ctxq_assets.study.sources import Source
from ctxq_resources.errors import InputError

__all__ = ["Context", "Message", "read_battery", "shared_between_families", "too_few_families"]

FEWEST_FAMILIES = 2
MOST_CONTEXTS = 2000


def read_battery(
    reader: Reader, sources: Sequence[Source], count_tokens: CountTokens, seed: int, problems: list[str]
) -> list[Context]:
    """Return the contexts that have no fault, and add a line to `problems` for each cause of one."""
    contexts: list[Context] = []
    earlier_problems, faults, rows_read = len(problems), RowProblems(), 0
    for source in sources:
        with collecting(problems):
            if source.corpus:
                rows = corpus_contexts(reader, source, count_tokens, seed)
            else:
                rows = context_rows(reader, source)
            if len(rows) > MOST_CONTEXTS and not source.drop_duplicates:
                raise _too_many(rows[MOST_CONTEXTS].where)
            found = read_contexts(rows, rows_read + 1, faults)
            contexts += _new_ones(found, contexts) if source.drop_duplicates else found
            rows_read += len(rows)
    if len(contexts) > MOST_CONTEXTS:
        problems += _too_many(contexts[MOST_CONTEXTS].where).problems
        return []
    all_read = len(problems) == earlier_problems and not faults
    contexts = _with_families(_with_distinct_ids(contexts, faults), faults)
    problems += faults.lines() + shared_between_families(contexts, _content)
    if all_read and not faults:  # otherwise the count of families would be that of the sound rows alone
        problems += too_few_families(contexts, ", ".join(source.label for source in sources))
    return contexts


def shared_between_families(contexts: list[Context], content: Callable[[Context], Hashable]) -> list[str]:
    """Describe the contexts that have the same content as one in another family."""
    faults = RowProblems()
    for first, again in repeats(contexts, content):
        if first.family != again.family:
            cause = (
                f"`{again.id}` gives the same prompt as `{first.id}` ({first.where}) in another family, so it would "
                "be both trained and tested on. Remove one, or give the source `drop_duplicates: true`"
            )
            faults.add(RowError(again.where, cause, kind="same prompt"))
    return faults.lines()


def too_few_families(contexts: list[Context], where: str) -> list[str]:
    count = len({context.family for context in contexts})
    if count >= FEWEST_FAMILIES:
        return []
    return [f"{where}: a study needs {FEWEST_FAMILIES} families, and this has {count}"]


def _too_many(where: str) -> InputError:
    return RowError(where, f"a battery holds at most {MOST_CONTEXTS:,} contexts. Give the source `first_rows`")


def _content(context: Context) -> Hashable:
    return tuple((turn["role"], turn["content"]) for turn in context.conversation)


def _new_ones(contexts: list[Context], earlier: list[Context]) -> list[Context]:
    repeated = {id(again) for _, again in repeats(earlier + contexts, _content)}
    return [context for context in contexts if id(context) not in repeated]


def _with_distinct_ids(contexts: list[Context], faults: RowProblems) -> list[Context]:
    by_id: dict[str, Context] = {}
    for context in contexts:
        first = by_id.setdefault(context.id, context)
        if first is not context:
            faults.add(RowError(context.where, f"the id `{context.id}` is also at {first.where}", kind="same id"))
    return list(by_id.values())


def _with_families(contexts: list[Context], faults: RowProblems) -> list[Context]:
    """Check the names of the families that are given, and make each other context a family named by its id."""
    by_name: dict[str, Context] = {}
    for context in contexts:
        first = by_name.setdefault(name_key(context.family), context)
        if normalize("NFC", first.family) != normalize("NFC", context.family):
            cause = f"the family `{context.family}` is spelt `{first.family}` at {first.where}"
            faults.add(RowError(context.where, cause))
    for context in contexts:
        if not context.family and (member := by_name.get(name_key(context.id))):
            cause = f"with no `family`, `{context.id}` is its own, but that is also the family at {member.where}"
            faults.add(RowError(context.where, cause))
    return [replace(context, family=by_name[name_key(context.family)].family or context.id) for context in contexts]
