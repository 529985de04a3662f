"""How each text file is written, according to the flags."""

import codecs
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from p5_jax.data.prepare.options import Options, listed
from p5_jax.errors import P5Error

# A companion is an item or user file in the source's own folder. A side file is given on its own.
Role = Literal["log", "companion", "side"]
# The files that a flag is for when it names none.
_REACH = {"encoding": ("log", "companion"), "separator": ("log",), "escape": ("log", "companion", "side")}
_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_PUBLISHED_ENCODINGS = {"u.item": "latin-1"}


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How one text file is written. What is empty was not said."""

    encoding: str
    separator: str
    escape: str
    header: Sequence[str]


class Dialects:
    """The values of --encoding, --separator and --escape, each of which is VALUE or FILE=VALUE."""

    def __init__(self, options: Options) -> None:
        self._header = options.header
        self._given = {
            flag: dict(_parse(flag, text) for text in listed(getattr(options, flag))) for flag in _REACH
        }
        self._unused = {(flag, file) for flag, given in self._given.items() for file in given if file}

    def of(self, path: Path, role: Role) -> Dialect:
        said = {}
        for flag, given in self._given.items():
            said[flag] = given.get("", "") if role in _REACH[flag] else ""
            for file, value in given.items():
                if file and (path.match(file) or path.resolve() == Path(file).resolve()):
                    said[flag] = value
                    self._unused.discard((flag, file))
        encoding = said["encoding"] or _PUBLISHED_ENCODINGS.get(path.name, "utf-8-sig")
        return Dialect(encoding, said["separator"], said["escape"], self._header if role == "log" else ())

    def check_all_used(self) -> None:
        for flag, file in sorted(self._unused):
            raise P5Error(f"--{flag} names {file}, which is not among the files that were read.")


def _parse(flag: str, text: str) -> tuple[str, str]:
    """The file, or "" if none is named, and the value."""
    file, _, value = text.rpartition("=")
    if not value:  # the value is itself an equals sign
        file, value = file.removesuffix("="), text[-1:]
    if flag == "encoding":
        try:
            "a".encode(value)
        except LookupError:
            raise P5Error(f"Unknown encoding {value!r}.") from None
        return file, "utf-8-sig" if codecs.lookup(value).name == "utf-8" else value
    value = _SPELT_OUT.get(value, value)
    if flag == "escape" and len(value) != 1:
        raise P5Error(f"--escape takes one character, not {value!r}.")
    return file, value
