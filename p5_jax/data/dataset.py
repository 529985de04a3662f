"""A prepared data set, opened for reading. docs/data.md describes the files."""

import copy
import dataclasses
import json
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from p5_jax.errors import P5Error, parsing, unknown
from p5_jax.paths import as_path, in_bucket

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
INTERACTIONS, ITEMS, USERS = "interactions.parquet", "items.parquet", "users.parquet"
SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
_AGAIN = "Prepare the data set again."
OTHER_EVENT = "(other)"  # stands for every type of event that no training row has


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a prepared data set says of itself."""

    fingerprint: str  # a hash of the three tables' contents, whatever files they came from
    split: str  # leave-one-out, last-basket, time, none or random
    # users, items, and the target rows in train, valid and test. Where there are any: context (the rows
    # that are not targets), returns (among those) and guests (among the users).
    counts: dict[str, int]
    words: dict[str, str]  # for prompts: item ("product"), items ("products"), verb ("bought")
    format_version: int = FORMAT_VERSION


class Dataset:
    """A prepared data set: its users, its items, and its interactions as arrays with an entry per row.

    Rows are sorted by user, then by position, and each user's splits run train, valid, test.
    Users and items are numbered by their row in their table, and the tables are in the order
    of a hash of the ID, so a number says nothing of time or of the source file.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = as_path(path)
        if not (self.path / MANIFEST).is_file():
            raise P5Error(f"{self.path} is not a prepared data set. Make one with `p5 prepare`.")
        with parsing(self.path / MANIFEST, _AGAIN):
            stored = json.loads((self.path / MANIFEST).read_text("utf-8"))
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise P5Error(f"{self.path} has data format {version}. Upgrade p5-jax to read it.")
            self.manifest = Manifest(**stored)
        for name in (INTERACTIONS, ITEMS, USERS):
            if not (self.path / name).is_file():
                raise P5Error(f"{self.path / name} is missing. {_AGAIN}")
        self.num_users = self.manifest.counts["users"]
        self.num_items = self.manifest.counts["items"]
        self.columns: list[str] = self._open(INTERACTIONS).schema_arrow.names

    def _open(self, name: str) -> pq.ParquetFile:
        # Given a gs:// name, Arrow would use a client of its own, with other credentials.
        path = self.path / name
        with parsing(path, _AGAIN):
            return pq.ParquetFile(path.open("rb") if in_bucket(path) else path)

    def column(self, name: str) -> pa.ChunkedArray:
        """Reads one column of the interactions."""
        return self._open(INTERACTIONS).read([name])[name]

    @cached_property
    def users(self) -> pa.Table:
        return self._open(USERS).read()

    @cached_property
    def items(self) -> pa.Table:
        return self._open(ITEMS).read()

    def with_items(self, added: pa.Table, fingerprint: str) -> "Dataset":
        """A copy whose catalogue ends with more items. It shares this one's interactions."""
        data = copy.copy(self)
        data.items = pa.concat_tables([self.items, added], promote_options="default")
        data.num_items = len(data.items)
        data.popularity = np.pad(self.popularity, (0, len(added)))
        data.manifest = dataclasses.replace(self.manifest, fingerprint=fingerprint)
        return data

    @cached_property
    def user(self) -> np.ndarray:
        return self.column("user").to_numpy()

    @cached_property
    def item(self) -> np.ndarray:
        return self.column("item").to_numpy()

    @cached_property
    def split(self) -> np.ndarray:
        """TRAIN, VALID or TEST for each row."""
        return pc.index_in(self.column("split"), pa.array(SPLITS)).cast(pa.int8()).to_numpy()

    @cached_property
    def rating(self) -> np.ndarray:
        """NaN where unknown."""
        if "rating" not in self.columns:
            return np.full(len(self.user), np.nan)
        return self.column("rating").to_numpy()

    @cached_property
    def time(self) -> np.ndarray:
        """In seconds since 1970; NaN where unknown."""
        if "timestamp" not in self.columns:
            return np.full(len(self.user), np.nan)
        return np.floor(
            (self.column("timestamp").to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        )

    def _has(self, name: str) -> bool:
        """Whether a column of format 2 is there. In format 1, its name could be any column's in the log."""
        return self.manifest.format_version >= 2 and name in self.columns

    def _flags(self, name: str, default: bool) -> np.ndarray:
        return self.column(name).to_numpy() if self._has(name) else np.full(len(self.user), default)

    @cached_property
    def target(self) -> np.ndarray:
        """Whether a row is one to predict. The others are only context."""
        return self._flags("target", default=True)

    @property
    def has_context(self) -> bool:
        """Whether any row is not a target."""
        return self._has("target")

    @cached_property
    def is_return(self) -> np.ndarray:
        """Whether a row is a return or a cancellation. It is then no target."""
        return self._flags("is_return", default=False)

    @cached_property
    def undone(self) -> np.ndarray:
        """Whether a row is a purchase that later rows of the same split return in full."""
        return self._flags("undone", default=False)

    @cached_property
    def event_names(self) -> list[str]:
        """The types of event in training rows, sorted, and then OTHER_EVENT. Empty with no events."""
        if not self._has("event"):
            return []
        return [*sorted(self.column("event").filter(self.split == TRAIN).unique().to_pylist()), OTHER_EVENT]

    @cached_property
    def event(self) -> np.ndarray | None:
        """Each row's place in `event_names`, or None with no events."""
        if not self.event_names:
            return None
        places = pc.index_in(self.column("event"), pa.array(self.event_names))
        return places.fill_null(len(self.event_names) - 1).cast(pa.int16()).to_numpy()

    @cached_property
    def guest(self) -> np.ndarray:
        """For each user, whether they stand for one anonymous session or order."""
        if self.manifest.format_version >= 2 and "guest" in self.users.column_names:
            return self.users["guest"].to_numpy()
        return np.zeros(self.num_users, bool)

    @cached_property
    def popularity(self) -> np.ndarray:
        """Each item's number of training targets."""
        return np.bincount(self.item[self.rows("train")], minlength=self.num_items)

    @cached_property
    def offsets(self) -> np.ndarray:
        """User u owns rows offsets[u] to offsets[u + 1]."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.user, minlength=self.num_users))])

    @cached_property
    def train_end(self) -> np.ndarray:
        """For each user, the row after their last training row."""
        return self.offsets[:-1] + np.bincount(self.user[self.split == TRAIN], minlength=self.num_users)

    @cached_property
    def ties_previous(self) -> np.ndarray:
        """Whether a row has the same time as the user's row before it."""
        tied = np.zeros(len(self.user), bool)
        if "timestamp" in self.columns:
            time = self.column("timestamp").to_numpy()
            tied[1:] = (time[1:] == time[:-1]) & (self.user[1:] == self.user[:-1])
        return tied

    @cached_property
    def continues_visit(self) -> np.ndarray:
        """Whether a row is in the same visit as the row before it."""
        if not self._has("visit"):
            return self.ties_previous & (self.manifest.split == "last-basket")
        visit = self.column("visit").to_numpy()
        return np.concatenate([[False], (visit[1:] == visit[:-1]) & (self.user[1:] == self.user[:-1])])

    @cached_property
    def history_end(self) -> np.ndarray:
        """For each row, the row at which the history that may predict it stops.

        No row sees its own visit, and a held-out row sees earlier splits only.
        """
        joined = self.continues_visit.copy()
        same = (self.user[1:] == self.user[:-1]) & (self.split[1:] == self.split[:-1])
        joined[1:] |= same & (self.split[1:] != TRAIN)
        return np.maximum.accumulate(np.where(joined, 0, np.arange(len(joined))))

    def rows(self, split: str) -> np.ndarray:
        """The target rows of a split."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return np.flatnonzero((self.split == SPLITS.index(split)) & self.target)

    def held_out(self, split: str) -> np.ndarray:
        """The target rows of the valid or test split, which must have some."""
        if split not in SPLITS[VALID:]:
            raise unknown("held-out split", split, SPLITS[VALID:])
        if not len(rows := self.rows(split)):
            raise P5Error(
                f"The data has no {split} records. It was prepared with --split {self.manifest.split}."
            )
        return rows
