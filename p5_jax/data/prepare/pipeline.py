"""Raw files or tables in memory to a prepared data set. docs/data.md describes both."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from p5_jax.checks import checked_arguments, checked_value
from p5_jax.data import columns
from p5_jax.data.dataset import INTERACTIONS, ITEMS, MANIFEST, SPLITS, USERS, Manifest
from p5_jax.data.prepare import (
    catalogue,
    events,
    fields,
    histories,
    interactions,
    log,
    nested,
    output,
    sequences,
    sources,
    split,
    text,
    where,
)
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.frames import Frame, as_arrow
from p5_jax.data.prepare.options import DATE_ORDERS, SPLIT_RULES, Options
from p5_jax.data.prepare.summary import Summary
from p5_jax.data.prepare.table import Source
from p5_jax.errors import P5Error, unknown
from p5_jax.paths import as_path, new_folder


def prepare(
    source: str | Path | Sequence[str | Path] | Frame,
    out: str | Path,
    *,
    items: str | Path | Frame | None = None,
    users: str | Path | Frame | None = None,
    min_count: int = 0,
    split: str | None = None,
    **settings: Any,
) -> Summary:
    """Writes the data set `out` from files, folders, a table or a published set's name.

    `split` defaults to leave-one-out for published formats and to last-basket for other tables.
    `settings` are the fields of `Options`.
    """
    options, min_count = (
        Options(**checked_arguments(Options, settings)),
        checked_value("min_count", min_count, int),
    )
    given = {"item": items, "user": users}
    sides = {kind: _side(side, kind) for kind, side in given.items() if side is not None}
    _check(options, split)
    with new_folder(as_path(out)) as folder, Database(folder.parent, options) as db:
        text.register(db)
        summary = _Preparation(db, sources.open_log(db, source), sides).run(folder, split, min_count)
    return dataclasses.replace(summary, path=as_path(out))


def _side(side: str | Path | Frame, kind: str) -> Path | pa.Table:
    if not isinstance(side, str | os.PathLike):
        return as_arrow(side, f"the {kind} table")
    if not Path(side).exists():
        raise P5Error(f"{side} does not exist.")
    return Path(side)


def _check(options: Options, rule: str | None) -> None:
    """Finds bad settings before any long read."""
    choices = [("split", rule, SPLIT_RULES), ("date order", options.date_order, DATE_ORDERS)]
    for kind, name, known in [*choices, *(("field", field, tuple(columns.LOG)) for field in options.columns)]:
        if name is not None and name not in known:
            raise unknown(kind, name, known)
    if (options.valid_from or options.test_from) and rule != "time":
        raise P5Error("--valid-from and --test-from need --split time.")
    if options.memory_gb < 0.5:
        raise P5Error("--memory-gb must be at least 0.5.")
    where.parse(options.where)


class _Preparation:
    """The steps from an opened source to the files."""

    def __init__(self, db: Database, source: Source, sides: Mapping[str, Path | pa.Table]) -> None:
        self.db, self.source = db, source
        if not source.in_order:
            source.log = nested.one_item_a_row(db, source.log)
        table = source.log
        self.fields = fields.choose(db, table, source.format)
        self.cells = {field: table.cell(column) for field, column in self.fields.items()}
        # A side table's ID column is likeliest to be named as the log's is.
        self.named = {**db.options.columns, **{kind: self.fields[kind] for kind in ("user", "item")}}
        for kind, side in sides.items():
            source.sides[kind].insert(0, sources.read_side(db, side, kind, self.named))
        self.catalogue = source.sides["item"][0] if "item" in sides else None
        self._check_named()
        db.dialects.check_all_used()
        self.texts = {field: self.cells[field] for field in columns.TEXTS if field in self.cells}
        self.others = self._other_cells()

    def _check_named(self) -> None:
        for field, name in self.db.options.columns.items():
            kinds = [kind for kind, usual in columns.SIDES.items() if field in usual]
            tables = [self.source.log, *(table for kind in kinds for table in self.source.sides[kind])]
            header = [column for table in tables for column in table.header]
            if name and columns.key(name) not in map(columns.key, header):
                raise unknown("column", name, header)

    def _other_cells(self) -> dict[str, str]:
        """Name -> cell, for the log's columns that are kept as text."""
        table = self.source.log
        if self.source.format.published:
            if unused := [column for column in table.header if column not in self.fields.values()]:
                self.db.notes.append(f"Columns not kept: {', '.join(unused)}.")
            return {}
        used = [self.fields.get(field, "") for field in ("user", "item", "time", "rating", *columns.TEXTS)]
        # A column such as `event_type` stays under its own name too, which prompts may use.
        used += [
            column
            for field, column in self.fields.items()
            if field in ("event", "quantity") and columns.key(column) == field
        ]
        return {
            name: table.cell(column)
            for name, column in columns.other_names(table.header, used, "row").items()
        }

    def run(self, folder: Path, rule: str | None, min_count: int) -> Summary:
        db, source, table = self.db, self.source, self.source.log
        rule = rule or ("leave-one-out" if source.format.published else "last-basket")
        rows_read = table.stored + table.dropped.total()
        types, targets = log.build(db, source, self.fields)
        if not source.in_order:
            log.drop_duplicates(db, table.dropped)
        log.drop_rare(db, min_count, table.dropped)
        visits = histories.has_visits(db)
        self._place(rule, visits, keep_all_items=min_count < 1 and not source.format.logged_items_only)
        events.mark_undone(db, events.is_purchase(types, targets))
        by_type = (
            dict(db.rows("SELECT event, count(*) FROM log GROUP BY 1 ORDER BY 2 DESC, 1")) if types else {}
        )

        fingerprint, filled = self._write_tables(folder, visits)
        words = dict(zip(("item", "items", "verb"), source.format.words, strict=True))
        manifest = Manifest(fingerprint, rule, self._counts(), words)
        (folder / MANIFEST).write_text(json.dumps(dataclasses.asdict(manifest), indent=2) + "\n", "utf-8")
        return Summary(
            path=folder,
            manifest=manifest,
            format=source.format.name,
            columns={} if source.in_order else self.fields,
            rows_read=rows_read,
            dropped={cause: count for cause, count in table.dropped.items() if count},
            events=by_type,
            target_events=targets,
            filled=filled,
            titled_items=db.value("SELECT count(title) FROM item_facts"),
            unlogged_items=db.value("SELECT count(*) FROM items WHERE NOT logged"),
            notes=db.notes,
        )

    def _place(self, rule: str, visits: bool, keep_all_items: bool) -> None:
        """Numbers users and items, orders each history and splits it."""
        db, source = self.db, self.source
        cuts = split.cut_in_time(db, source.log.dropped) if rule == "time" else None
        catalogue.number(db, source, self.named, self.catalogue if keep_all_items else None)
        details = [*self.texts.values(), *self.others.values()]
        details += [self.cells[field] for field in ("event", "quantity") if field in self.cells]
        histories.order(db, rule, self.fields, self.cells, in_order=source.in_order, details=details)
        if cuts:
            split.by_time(db, *cuts)
        elif rule == "random":
            split.at_random(db)
        elif rule == "none":
            split.not_at_all(db)
        elif visits:
            split.by_last_steps(db, "visits with a target")
        else:
            split.by_last_steps(db, "baskets (distinct times)" if rule == "last-basket" else "rows")

    def _write_tables(self, folder: Path, visits: bool) -> tuple[str, dict[str, int]]:
        """Returns the tables' fingerprint, and how many rows have each field."""
        db, digest = self.db, hashlib.sha256()
        if self.source.given:
            sequences.number_negatives(db, self.source.given["user"])
        for kind, file in (("item", ITEMS), ("user", USERS)):
            query = catalogue.describe(db, kind, self.source, self.named, self.cells)
            digest.update(output.write_table(db.batches(query), folder / file))
        batches, filled = interactions.rows(db, self.texts, self.others, visits)
        digest.update(output.write_table(batches, folder / INTERACTIONS))
        return digest.hexdigest()[:32], filled

    def _counts(self) -> dict[str, int]:
        db = self.db
        counts = {name: db.value(f"SELECT count(*) FROM {name}") for name in ("users", "items")}
        parts = dict(db.rows(f"SELECT part, count(*) FROM placed WHERE role = {events.TARGET} GROUP BY part"))
        counts |= {name: parts.get(part, 0) for part, name in enumerate(SPLITS)}
        rest = {
            "context": f"ordered WHERE role <> {events.TARGET}",
            "returns": f"ordered WHERE role >= {events.RETURN}",
            "guests": "users WHERE guest",
        }
        return counts | {
            name: n for name, rows in rest.items() if (n := db.value(f"SELECT count(*) FROM {rows}"))
        }
