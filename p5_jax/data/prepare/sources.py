"""From what the user named to tables of text: a log, and any item and user tables."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from p5_jax.data import columns
from p5_jax.data.prepare import download, files, readers, sequences, tfds
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.dialects import Role
from p5_jax.data.prepare.frames import Frame, as_arrow
from p5_jax.data.prepare.table import Lacks, RawTable, Source, from_arrow, lacking, require
from p5_jax.errors import P5Error, unknown

# The log, item and user files of folders as their publishers ship them.
_LAYOUTS = (
    ("ratings.csv", "movies.csv", None),
    ("ratings.dat", "movies.dat", "users.dat"),
    ("u.data", "u.item", None),
    (
        "yelp_academic_dataset_review.json",
        "yelp_academic_dataset_business.json",
        "yelp_academic_dataset_user.json",
    ),
    ("*.inter", "*.item", "*.user"),
)
_MOVIELENS_OTHERS = ("movies", "users", "links", "tags", "genome-scores", "genome-tags", "checksums")


def open_log(db: Database, source: str | Path | Sequence[str | Path] | Frame) -> Source:
    """A table in memory, files, folders of parts, a publisher's folder, or a published set's name."""
    names = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(names, list | tuple):
        return _open_frame(db, as_arrow(source, "the log"))
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise P5Error("A list of sources must hold the paths of files or folders, and at least one.")
    if len(names) > 1:
        return _open_files(db, [Path(name) for name in names], None, None)
    path = Path(names[0])
    if not path.exists():
        return _open_named(db, os.fspath(names[0]))
    if file := sequences.find(path):
        return sequences.open_sequences(db, file)
    return _open_files(db, *_layout(db, path))


def _open_named(db: Database, name: str) -> Source:
    """A published set or a TFDS data set, named by something that is not a path here."""
    collection, colon, rest = name.partition(":")
    if colon and collection in download.COLLECTIONS:
        reviews, items = download.fetch_set(collection, rest, db.options)
        return _open_files(db, [reviews], items, None)
    if collection == "tfds" or db.options.tfds_data_dir:
        table = tfds.read(db, name.removeprefix("tfds:"))
        require(name, table.header, _log_lacks(db))
        # TFDS shuffles what it stores, so file order cannot break ties as it does in a published file.
        return Source(table, dataclasses.replace(columns.recognise(table.header), published=False))
    if collection.lower() == "yelp":
        raise P5Error(
            "Yelp gives its data only under an agreement. Download it yourself and name its folder."
        )
    if colon and re.fullmatch(r"\w{2,}:\w+", name):
        raise unknown("collection", collection, [*download.COLLECTIONS, "tfds"])
    raise P5Error(f"{name} does not exist.")


def _open_frame(db: Database, frame: pa.Table) -> Source:
    if header := db.options.header:
        if len(header) != frame.num_columns:
            raise P5Error(f"header has {len(header)} names, and the log has {frame.num_columns} columns.")
        frame = frame.rename_columns(list(header))
    table = _read_frame(db, frame, "the log", _log_lacks(db))
    return Source(table, columns.recognise(table.header))


def _open_files(db: Database, logs: Sequence[Path], items: Path | None, users: Path | None) -> Source:
    table = readers.read(db, logs, _log_lacks(db), "log")
    source = Source(table, columns.recognise(table.header))
    for kind, side in (("item", items), ("user", users)):
        if side:
            source.sides[kind].append(read_side(db, side, kind, db.options.columns, "companion"))
    return source


def read_side(
    db: Database, side: Path | pa.Table, kind: str, named: Mapping[str, str], role: Role = "side"
) -> RawTable:
    """An item or user table."""
    lacks = lacking(columns.SIDES[kind], named, kind)
    if isinstance(side, Path):
        return readers.read(db, [side], lacks, role)
    return _read_frame(db, side, f"the {kind} table", lacks)


def _read_frame(db: Database, frame: pa.Table, label: str, lacks: Lacks) -> RawTable:
    if missing := lacks(frame.column_names):
        raise P5Error(
            f"There is no {' or '.join(missing)} column in {label}, among {frame.column_names[:20]}. "
            f"Pass columns={dict.fromkeys(missing, 'NAME')}. A pandas index is read only if it has a name."
        )
    if not len(frame):
        raise P5Error(f"There are no rows in {label}.")
    try:
        return from_arrow(db, frame, label)
    except duckdb.NotImplementedException as error:
        raise P5Error(f"Cannot read {label}: {str(error).splitlines()[0]}") from None


def _log_lacks(db: Database) -> Lacks:
    return lacking(columns.LOG, db.options.columns, "user", "item")


def _layout(db: Database, path: Path) -> tuple[list[Path], Path | None, Path | None]:
    """The log, the item file and the user file in a publisher's folder. Any other path is all log."""
    inside = sorted(path.iterdir()) if path.is_dir() else []
    for patterns in _LAYOUTS:
        logs, items, users = ([f for f in inside if p and files.plain_name(f).match(p)] for p in patterns)
        # A lone ratings.csv may be one part among several.
        if len(logs) != 1 or (patterns[0] == "ratings.csv" and not items):
            continue
        if patterns[0] == "ratings.csv":  # anyone's log may have this name, and other parts beside it
            parts = files.parts(path, [])
            logs = [file for file in parts if files.plain_name(file).stem not in _MOVIELENS_OTHERS]
        used = {*logs, *items[:1], *users[:1]}
        if unread := [file.name for file in inside if file not in used and file.is_file()]:
            db.notes.append(f"Files of {path} that are not read: {', '.join(unread)}.")
        return logs, next(iter(items), None), next(iter(users), None)
    return [path], None, None
