"""From what the user named to tables of text: a log, and any item and user tables."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

import duckdb
import pyarrow as pa

from p5_jax.data import columns
from p5_jax.data.prepare import download, files, readers, tfds
from p5_jax.data.prepare.table import Lacks, RawTable, from_arrow, require
from p5_jax.data.prepare.workspace import Workspace
from p5_jax.errors import P5Error, unknown

# The log, item and user files of folders as their publishers ship them.
_LAYOUTS = (
    ("ratings.csv", "movies.csv", None),
    ("ratings.dat", "movies.dat", "users.dat"),
    ("u.data", None, None),
    (
        "yelp_academic_dataset_review.json",
        "yelp_academic_dataset_business.json",
        "yelp_academic_dataset_user.json",
    ),
    ("*.inter", "*.item", "*.user"),
)


@dataclasses.dataclass
class Source:
    log: RawTable
    format: columns.Format
    sides: dict[str, list[RawTable]] = dataclasses.field(default_factory=lambda: {"item": [], "user": []})
    in_order: bool = False  # the rows are finished histories, not to be sorted or thinned of duplicates
    given: dict[str, str] = dataclasses.field(default_factory=dict)  # item or user -> table of own numbers


def open_named(ws: Workspace, name: str) -> Source:
    """A published set or a TFDS data set, named by something that is not a path here."""
    collection, colon, rest = name.partition(":")
    if colon and collection in download.COLLECTIONS:
        return _open_files(ws, *download.fetch_set(collection, rest, ws.options), None)
    if collection == "tfds" or ws.options.tfds_data_dir:
        table = tfds.read(ws, name.removeprefix("tfds:"))
        require(name, table.header, _log_lacks(ws))
        # TFDS shuffles what it stores, so file order cannot break ties as it does in a published file.
        return Source(table, dataclasses.replace(columns.recognise(table.header), published=False))
    if collection.lower() == "yelp":
        raise P5Error(
            "Yelp gives its data only under an agreement. Download it yourself and name its folder."
        )
    if colon and re.fullmatch(r"\w{2,}:\w+", name):
        raise unknown("collection", collection, [*download.COLLECTIONS, "tfds"])
    raise P5Error(f"{name} does not exist.")


def open_tables(ws: Workspace, path: Path) -> Source:
    """A log in one file, a folder of its parts, or a publisher's folder."""
    return _open_files(ws, *_layout(path))


def open_frame(ws: Workspace, frame: pa.Table) -> Source:
    if header := ws.options.header:
        if len(header) != frame.num_columns:
            raise P5Error(f"header has {len(header)} names, and the log has {frame.num_columns} columns.")
        frame = frame.rename_columns(list(header))
    table = _read_frame(ws, frame, "the log", _log_lacks(ws))
    return Source(table, columns.recognise(table.header))


def _open_files(ws: Workspace, log: Path, items: Path | None, users: Path | None) -> Source:
    table = readers.read(ws, log, _log_lacks(ws), ws.options.header)
    source = Source(table, columns.recognise(table.header))
    for kind, side in (("item", items), ("user", users)):
        if side:
            source.sides[kind].append(read_side(ws, side, kind, ws.options.columns))
    return source


def read_side(ws: Workspace, side: Path | pa.Table, kind: str, named: Mapping[str, str]) -> RawTable:
    """An item or user table."""
    lacks = _lacks(columns.SIDES[kind], named, kind)
    if isinstance(side, Path):
        return readers.read(ws, side, lacks)
    return _read_frame(ws, side, f"the {kind} table", lacks)


def _read_frame(ws: Workspace, frame: pa.Table, label: str, lacks: Lacks) -> RawTable:
    if missing := lacks(frame.column_names):
        raise P5Error(
            f"There is no {' or '.join(missing)} column in {label}, among {frame.column_names[:20]}. "
            f"Pass columns={dict.fromkeys(missing, 'NAME')}. A pandas index is read only if it has a name."
        )
    if not len(frame):
        raise P5Error(f"There are no rows in {label}.")
    try:
        return from_arrow(ws, frame, label)
    except duckdb.NotImplementedException as error:
        raise P5Error(f"Cannot read {label}: {str(error).splitlines()[0]}") from None


def _log_lacks(ws: Workspace) -> Lacks:
    return _lacks(columns.LOG, ws.options.columns, "user", "item")


def _lacks(usual: Mapping[str, list[str]], named: Mapping[str, str], *required: str) -> Lacks:
    return lambda header: [field for field in required if field not in columns.match(header, usual, named)]


def _layout(path: Path) -> tuple[Path, Path | None, Path | None]:
    inside = sorted(path.iterdir()) if path.is_dir() else []
    for patterns in _LAYOUTS:
        logs, items, users = ([f for f in inside if p and files.plain_name(f).match(p)] for p in patterns)
        # A lone ratings.csv may be one part among several.
        if len(logs) == 1 and (items or patterns[0] != "ratings.csv"):
            return logs[0], next(iter(items), None), next(iter(users), None)
    return path, None, None
