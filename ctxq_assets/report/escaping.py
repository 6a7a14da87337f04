"""Make a user's names safe in a terminal, a figure, a spreadsheet or LaTeX. The tables keep them as given."""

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
STARTS_A_FORMULA = ("=", "+", "-", "@")
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After the end of a row, LaTeX would take these two for that command's options.
    | {"[": "{[}", "*": "{*}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "\n": " "}
)


def printable(text: str) -> str:
    """Spells out each character that a terminal would obey, or that SVG cannot hold, as Python does: \\x1b."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def drawable(name: str) -> str:
    """Returns a name as a figure can take it. No name that a user gives ends in a space, so none are confused."""
    return f"{name} " if name in RESERVED_BY_VEGA else printable(name)


def inert(text: str) -> str:
    """Returns a text for a CSV file, after an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(STARTS_A_FORMULA) else text


def latex(text: str) -> str:
    """Returns a text as LaTeX that prints it."""
    return printable(text).translate(LATEX)
