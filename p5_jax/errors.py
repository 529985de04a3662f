"""The errors that users are meant to see."""

import contextlib
import difflib
import zlib
from collections.abc import Iterable, Iterator
from zipfile import BadZipFile


class P5Error(Exception):
    """Bad input or settings. The command line prints the message as one line and exits with status 2."""


class Terminated(BaseException):
    """SIGTERM, once training has saved. Like Ctrl-C it is no Exception. The command's status is 143."""


def damaged(path: object, reason: object, advice: str) -> P5Error:
    return P5Error(f"{path} is damaged: {str(reason).splitlines()[0][:300].rstrip('.')}. {advice}")


@contextlib.contextmanager
def parsing(path: object, advice: str) -> Iterator[None]:
    """For a block that only parses a file of our own, so that any failure is the file's."""
    try:
        yield
    except (ValueError, LookupError, TypeError, RuntimeError, EOFError, BadZipFile, zlib.error) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise damaged(path, reason, advice) from error


def unknown(kind: str, name: str, known: Iterable[str]) -> P5Error:
    """An error for a misspelt name, with the nearest known names."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=3)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(names)}."
    return P5Error(f"Unknown {kind} {name!r}. {hint}")
