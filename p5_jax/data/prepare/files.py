"""Finding a source's files and turning their bytes into text."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from p5_jax.errors import P5Error

MAX_ROW = 16 << 20  # characters
TOO_LONG = f"the row is longer than the limit of {MAX_ROW >> 20} MiB"
PARQUET = (".parquet", ".pq")
_TABLES = (*PARQUET, ".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson", ".inter", ".dat", "")
_DOCUMENTS = (".md", ".rst", ".pdf", ".doc", ".docx", ".html", ".png", ".jpg", ".py", ".ipynb", ".sh", ".sql")
_BOOKKEEPING = (".yaml", ".yml", ".toml", ".ini", ".crc", ".md5", ".sha256", ".lock")
_SPREADSHEETS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


class BadInput(P5Error):
    """A fault in a file. `problem` leaves out the advice on flags, which only `p5 prepare` has."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
        if len(names) != 1:
            raise P5Error(f"{path} holds {len(names)} files. Unpack it and name the log or its folder.")
        try:
            return archive.open(names[0])
        except NotImplementedError as error:
            raise P5Error(f"Cannot read {path}: {error}. Unpack it and name the log.") from None
        except RuntimeError:
            raise P5Error(f"{path} is encrypted. Unpack it with its password, and name the log.") from None


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
    ".zip": _open_zip,
}


def plain_name(path: Path) -> Path:
    """The file's name in lower case, less any compression suffix."""
    name = Path(path.name.lower())
    return name.with_suffix("") if name.suffix in _OPENERS else name


def _in_counting_order(path: Path) -> list[list[str | int]]:
    """A sorting key that puts part2 before part10."""
    steps = (re.split("([0-9]+)", step) for step in path.parts)
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(step)] for step in steps]


def parts(path: Path, notes: list[str]) -> list[Path]:
    """The file itself, or the table files below a folder in the order of their names."""
    if not path.exists():
        raise P5Error(f"{path} does not exist.")
    if not path.is_dir():
        if plain_name(path).suffix in _SPREADSHEETS:
            raise P5Error(f"{path} is a spreadsheet. Save it as CSV (UTF-8).")
        return [path]
    tables = []
    for file in sorted(path.rglob("*"), key=_in_counting_order):
        # Spark and its kin leave _SUCCESS and .crc files beside the parts.
        if file.is_dir() or any(step.startswith((".", "_")) for step in file.relative_to(path).parts):
            continue
        name = plain_name(file)
        if name.suffix in (*_DOCUMENTS, *_BOOKKEEPING) or name.stem in ("readme", "license", "licence"):
            notes.append(f"Left {file} unread: it is not a table.")
        elif name.suffix in _TABLES:
            tables.append(file)
        else:
            raise P5Error(f"{file} may hold rows, but is not named like a table. Name each file as a SOURCE.")
    if not tables:
        raise P5Error(f"{path} holds no CSV, TSV, Parquet or JSON Lines files.")
    return tables


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, decompressing it if its suffix says so."""
    opener = _OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    try:
        with opener(path) as stream:
            yield stream
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise P5Error(f"Cannot read {path}: {error}.") from None


def utf8_blocks(path: Path, encoding: str) -> Iterator[bytes]:
    """The file as UTF-8 with LF line ends, in blocks of whole lines."""
    line = 1
    with open_bytes(path) as stream:
        # Undecodable bytes pass as surrogates, which fail below, where their line is known.
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        try:
            while block := text.read(1 << 20):
                block += text.readline(MAX_ROW)
                if len(block) - block.rfind("\n", 0, -1) > MAX_ROW:
                    line += block.count("\n", 0, -1)
                    raise P5Error(f"{path}, line {line}: {TOO_LONG}.")
                yield block.encode()
                line += block.count("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                line += error.object.count("\n", 0, error.start)
            raise BadInput(
                f"{path}, line {line}: the text is not {encoding.removesuffix('-sig').upper()}.",
                f"Name its encoding, such as cp1252 or utf-16, with --encoding {path.name}=NAME.",
            ) from None


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number from 1."""
    lines = (line for block in utf8_blocks(path, encoding) for line in block.splitlines())
    return ((number, line.decode()) for number, line in enumerate(lines, 1) if line.strip())


def copy_as_utf8(path: Path, copy: Path, encoding: str, skip: int = 0) -> int:
    """Writes the file's text, less its first `skip` lines, and counts the lines that are not empty."""
    lines = 0
    with copy.open("wb") as out:
        for block in utf8_blocks(path, encoding):
            pieces = block.split(b"\n", skip)
            skip -= len(pieces) - 1
            if not skip:
                out.write(pieces[-1])
                is_text = np.frombuffer(b"\n" + pieces[-1], np.uint8) != ord("\n")
                lines += int(np.count_nonzero(is_text[1:] > is_text[:-1]))
    return lines
