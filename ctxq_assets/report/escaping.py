"""Make a user's names safe to show in a terminal or a figure. The tables keep them as they were given."""

import re

# Control characters other than tab and line feed, the line ends of JavaScript, and what else XML forbids.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# Vega looks a name up in a plain JavaScript object, which has these properties already. Its expressions also take
# the string "if" for the keyword.
RESERVED_BY_VEGA = {
    "if",
    "constructor",
    "hasOwnProperty",
    "isPrototypeOf",
    "propertyIsEnumerable",
    "toLocaleString",
    "toString",
    "valueOf",
    "__proto__",
    "__defineGetter__",
    "__defineSetter__",
    "__lookupGetter__",
    "__lookupSetter__",
}


def printable(text: str) -> str:
    """Spell out each character that a terminal would obey, or that SVG cannot hold, as Python does: \\x1b."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def drawable(name: str) -> str:
    """Return a name as a figure can take it. No name that a user gives ends in a space, so none are confused."""
    return f"{name} " if name in RESERVED_BY_VEGA else printable(name)
