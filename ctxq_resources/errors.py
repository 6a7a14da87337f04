"""Failures that a user can act on. The CLI prints these without a traceback."""

from collections.abc import Iterable

SHOWN_PROBLEMS = 40


class CtxqError(Exception):
    """The message names the cause and the remedy."""


class InputError(CtxqError, ValueError):
    """One or more faults in what the user supplied."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(dict.fromkeys(problems))
        lines = self.problems[:SHOWN_PROBLEMS]
        if hidden := len(self.problems) - len(lines):
            lines.append(f"... and {hidden} more")
        listed = "".join(f"\n  - {line}" for line in lines)
        super().__init__(lines[0] if len(lines) == 1 else f"{len(self.problems)} problems:{listed}")


class StoreError(CtxqError):
    """Something stored is missing, corrupt, ungated or off its pin."""
