"""Files of UTF-8 text with one entry on each line."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from p5_jax.errors import P5Error

_LONGEST = 1 << 23  # characters in a line
_FORMAT = "JSON Lines has one whole object on each line."


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number from 1."""
    with io.TextIOWrapper(path.open("rb"), "utf-8-sig") as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST), ""), 1):
                if len(line) == _LONGEST:
                    raise P5Error(f"{path}, line {number}, is longer than {_LONGEST >> 20} MiB.")
                if line := line.strip():
                    yield number, line
        except UnicodeDecodeError:
            raise P5Error(f"{path} is not text in UTF-8. Save it in that encoding.") from None


def parse_object(line: str) -> dict[str, Any]:
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise P5Error(f"This is not JSON: {error}. {_FORMAT}") from None
    if not isinstance(parsed, dict):
        raise P5Error(f"This is not a JSON object. {_FORMAT}")
    return parsed
