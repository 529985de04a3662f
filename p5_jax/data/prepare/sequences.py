"""Histories written one user to a line: P5's released folders and OpenP5's sequence files."""

import contextlib
import dataclasses
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from p5_jax.data import columns
from p5_jax.data.prepare import files, pickles, readers
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.table import RawTable, Source, from_arrow, lacking
from p5_jax.errors import P5Error

P5_FILE, OPENP5_FILE = "sequential_data.txt", "user_sequence.txt"
_RECORD_KEYS = {
    "time": "unixReviewTime",
    "rating": "overall",
    "review": "reviewText",
    "summary": "summary",
    "explanation": "explanation",
    "feature": "feature",
}
Record = Mapping[str, Any]


def find(path: Path) -> Path | None:
    """The sequence file that `path` is or holds."""
    for file in (path / P5_FILE, path / OPENP5_FILE, path):
        if files.plain_name(file).name in (P5_FILE, OPENP5_FILE) and file.is_file():
            return file
    return None


def open_sequences(db: Database, path: Path) -> Source:
    dropped: Counter[str] = Counter()
    histories = _read_lines(db, path)
    for user in [user for user, (_, items) in histories.items() if not items]:
        db.reject(dropped, histories.pop(user)[0], "the line has a user but no items")
    if not histories:
        raise P5Error(f"{path} has no rows.")
    if files.plain_name(path).name == P5_FILE:
        source = _P5Folder(db, path.parent, histories).open()
    else:
        rows = [{"user": user, "item": item} for user, (_, items) in histories.items() for item in items]
        log = _table(db, rows, ("user", "item"), path)
        source = Source(log, _format("OpenP5 sequences", rows[0]["user"], rows[0]["item"]), in_order=True)
    source.log.dropped += dropped
    return source


def _format(name: str, user: str, item: str) -> columns.Format:
    """These files do not say where they are from, but Amazon's and Yelp's IDs have their own shapes."""
    words = columns.TABLE.words
    if re.fullmatch(r"[0-9A-Z]{10}", item) and user.startswith("A"):
        words = columns.AMAZON.words
    elif len(item) == len(user) == 22:
        words = columns.YELP.words
    return columns.Format(name, words, logged_items_only=True)


def _read_lines(db: Database, path: Path) -> dict[str, tuple[str, list[str]]]:
    """User -> where their line is, and the rest of it."""
    lines = {}
    for number, line in files.numbered_lines(path, db.dialects.of(path, "log").encoding):
        user, *rest = line.split() or [""]
        if user in lines:
            raise P5Error(f"{path}, line {number}: user {user} has a line already.")
        lines[user] = f"{path}, line {number}", rest
    return lines


def _table(db: Database, rows: Sequence[Record], names: Iterable[str], label: Path) -> RawTable:
    cells = {name: [None if row.get(name) is None else str(row[name]) for row in rows] for name in names}
    texts = {
        name: pa.array(column, pa.string())
        for name, column in cells.items()
        if any(column) or name in ("user", "item")
    }
    return from_arrow(db, pa.table(texts), label)


@contextlib.contextmanager
def _as_released(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise P5Error(
            f"{path} is not laid out as in P5's release ({type(error).__name__}: {error})."
        ) from None


@dataclasses.dataclass
class _P5Folder:
    """A P5 folder. Only the sequences are required, and they alone say which rows there are."""

    db: Database
    path: Path
    histories: dict[str, tuple[str, list[str]]]
    ids: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # kind -> number -> raw ID

    def open(self) -> Source:
        if (maps := self.path / "datamaps.json").exists():
            with _as_released(maps):
                stored = json.loads(maps.read_bytes())
                self.ids = {
                    kind: {k: str(v) for k, v in stored[f"id2{kind}"].items()} for kind in ("user", "item")
                }
        rows = self._rows()
        log = _table(self.db, rows, ("user", "item", *_RECORD_KEYS), self.path / P5_FILE)
        source = Source(log, _format("P5 folder", rows[0]["user"], rows[0]["item"]), in_order=True)
        items = sorted({item for _, items in self.histories.values() for item in items})
        source.given = {"user": self._given("user", list(self.histories)), "item": self._given("item", items)}
        self._add_sides(source)
        return source

    def _id(self, kind: str, number: str, where: str) -> str:
        if not re.fullmatch(r"[0-9]{1,18}", number):
            raise P5Error(f"{where}: {kind} {number[:40]!r} is not a number.")
        if self.ids and number not in self.ids[kind]:
            raise P5Error(f"{where}: {kind} {number} is not in datamaps.json.")
        return self.ids[kind][number] if self.ids else number

    def _rows(self) -> list[dict[str, Any]]:
        reviews = self._reviews()
        times_path = self.path / "timestamps.txt"
        times = _read_lines(self.db, times_path) if times_path.exists() else None
        rows = []
        for number, (where, items) in self.histories.items():
            user = self._id("user", number, where)
            stamps = times.get(number, ("", []))[1] if times is not None else None
            if stamps is not None and len(stamps) != len(items):
                raise P5Error(
                    f"{where}: {len(items)} items, but {times_path} has {len(stamps)} times for the user."
                )
            for position, item_number in enumerate(items):
                item = self._id("item", item_number, where)
                row = reviews[user, item].pop(0) if reviews.get((user, item)) else {}
                rows.append(
                    row | {"user": user, "item": item} | ({"time": stamps[position]} if stamps else {})
                )
        if unused := sum(map(len, reviews.values())):
            self.db.notes.append(
                f"{unused:,} reviews in {self.path} match no place in {P5_FILE} and are unused."
            )
        return rows

    def _reviews(self) -> dict[tuple[str, str], list[dict[str, Any]]]:
        """Each pair's reviews, oldest first. P5's split of them is set aside: it leaks test items."""
        reviews: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        for name in ("review_splits.pkl", "exp_splits.pkl"):
            if not (path := self.path / name).exists():
                continue
            with _as_released(path):
                splits = pickles.load(path)
                for record in (record for part in ("train", "val", "test") for record in splits[part]):
                    row = {field: record[key] for field, key in _RECORD_KEYS.items() if key in record}
                    of_pair = reviews[record["reviewerID"], record["asin"]]
                    same = [v for v in of_pair if all(v.get(f) == row.get(f) for f in ("time", "review"))]
                    if same and name == "exp_splits.pkl":
                        same[0].update(row)
                    else:
                        of_pair.append(row)
                        of_pair.sort(key=lambda review: int(review.get("time", 0)))
        return reviews

    def _given(self, kind: str, numbers: Sequence[str]) -> str:
        """A table of the folder's own numbers for its users or items, with any fixed negatives."""
        ids = [self._id(kind, number, P5_FILE) for number in numbers]
        given: dict[str, Any] = {"id": ids, "given_id": list(map(int, numbers))}
        if kind == "user" and (path := self.path / "negative_samples.txt").exists():
            lines = _read_lines(self.db, path)
            listed = (lines.get(number, ("", [])) for number in numbers)
            negatives = [[self._id("item", item, where) for item in items] for where, items in listed]
            given["negatives"] = pa.array(negatives, pa.list_(pa.string()))
        self.db.store(f"given_{kind}s", pa.table(given))
        return f"given_{kind}s"

    def _add_sides(self, source: Source) -> None:
        if (path := self.path / "meta.json.gz").exists():
            source.sides["item"].append(
                readers.read(self.db, [path], lacking(columns.ITEMS, {}, "item"), "companion")
            )
        if (path := self.path / "meta_data.pkl").exists():
            with _as_released(path):
                rows = [{**row, "item": row["business_id"]} for row in pickles.load(path)]
            source.sides["item"].append(_table(self.db, rows, ("item", "name", "categories", "city"), path))
        if (path := self.path / "user_data.pkl").exists():
            with _as_released(path):
                rows = [{"user": row["user_id"], "name": row.get("name")} for row in pickles.load(path)]
            source.sides["user"].append(_table(self.db, rows, ("user", "name"), path))
        if (path := self.path / "user_id2name.pkl").exists():
            with _as_released(path):
                names = pickles.load(path).items()
                rows = [{"user": self._id("user", str(n), str(path)), "name": name} for n, name in names]
            source.sides["user"].append(_table(self.db, rows, ("user", "name"), path))


def number_negatives(db: Database, given_users: str) -> None:
    """Turns fixed negatives from IDs into item rows, in their order, less any that were filtered out."""
    if "negatives" in db.columns(given_users):
        db.run(f"""CREATE OR REPLACE TABLE {given_users} AS
            SELECT id, given_id, coalesce(numbered, []) AS negatives FROM {given_users} LEFT JOIN (
                SELECT owner AS id, list(n ORDER BY place) AS numbered
                FROM (SELECT id AS owner, unnest(negatives) AS id_of_item,
                             generate_subscripts(negatives, 1) AS place FROM {given_users})
                JOIN items ON id_of_item = items.id GROUP BY owner) USING (id)""")
