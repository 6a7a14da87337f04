"""Read a user's text file, within a limit on its size."""

from pathlib import Path

from ctxq_resources.errors import InputError

LARGEST_FILE = 2**28
UTF_8 = "utf-8-sig"  # with or without a byte-order mark
REMEDY = "Save it as UTF-8. For a table, you can instead name its `encoding`, such as cp1252 or utf-16"


def read_text(path: Path, encoding: str = UTF_8, largest: int = LARGEST_FILE, *, keep_line_ends: bool = False) -> str:
    """Return a file's text. Every line end becomes a line feed, unless `keep_line_ends` is set."""
    try:
        if path.stat().st_size > largest:
            raise InputError(f"{path} is over the limit of {largest >> 20} MB")
        with path.open(encoding=encoding, newline="" if keep_line_ends else None) as file:
            text = file.read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{path}: `{encoding}` is not an encoding") from None
    except UnicodeDecodeError as error:
        row = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, row {row}: the text is not {error.encoding.upper()}. {REMEDY}") from None
    except UnicodeError as error:
        raise InputError(f"{path}, row 1: the text is not {encoding.upper()} ({error}). {REMEDY}") from None
    if "\x00" in text:
        row = text.count("\n", 0, text.index("\x00")) + 1
        raise InputError(f"{path}, row {row}: the file holds NUL bytes, as UTF-16 does. {REMEDY}")
    return text.removeprefix("\ufeff")
