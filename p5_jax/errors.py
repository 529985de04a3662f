"""The errors that users are meant to see."""

import difflib
from collections.abc import Iterable


class P5Error(Exception):
    """Bad input or settings. The command line prints the message as one line and exits with status 2."""


class Terminated(BaseException):
    """SIGTERM, once training has saved. Like Ctrl-C it is no Exception. The command's status is 143."""


def unknown(kind: str, name: str, known: Iterable[str]) -> P5Error:
    """An error for a misspelt name, with the nearest known names."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=3)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(names)}."
    return P5Error(f"Unknown {kind} {name!r}. {hint}")
