"""From what the user named to tables of text: a log, and any item and user tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from p5_jax.data import columns, files, readers
from p5_jax.data.catalogue import USUAL
from p5_jax.data.readers import Table
from p5_jax.data.workspace import Workspace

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
    log: Table
    format: columns.Format
    sides: dict[str, list[Table]] = dataclasses.field(default_factory=lambda: {"item": [], "user": []})
    in_order: bool = False  # the rows are finished histories, not to be sorted or thinned of duplicates
    given: dict[str, str] = dataclasses.field(default_factory=dict)  # item or user -> table of own numbers


def open_tables(ws: Workspace, path: Path) -> Source:
    """A log in one file, a folder of its parts, or a publisher's folder."""
    log, items, users = _layout(path)

    def lacks(header: Sequence[str]) -> list[str]:
        found = columns.match(header, columns.LOG, ws.options.columns)
        return [field for field in ("user", "item") if field not in found]

    table = readers.read(ws, log, lacks, ws.options.header)
    source = Source(table, columns.recognise(table.header))
    for kind, side in (("item", items), ("user", users)):
        if side:
            source.sides[kind].append(read_side(ws, side, kind, ws.options.columns))
    return source


def read_side(ws: Workspace, path: Path, kind: str, named: Mapping[str, str]) -> Table:
    """An item or user table."""
    return readers.read(
        ws, path, lambda header: [] if kind in columns.match(header, USUAL[kind], named) else [kind]
    )


def _layout(path: Path) -> tuple[Path, Path | None, Path | None]:
    inside = sorted(path.iterdir()) if path.is_dir() else []
    for patterns in _LAYOUTS:
        logs, items, users = ([f for f in inside if p and files.plain_name(f).match(p)] for p in patterns)
        # A lone ratings.csv may be one part among several.
        if len(logs) == 1 and (items or patterns[0] != "ratings.csv"):
            return logs[0], next(iter(items), None), next(iter(users), None)
    return path, None, None
