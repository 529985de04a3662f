"""Raw files or tables in memory to a prepared data set. docs/data.md describes both."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from p5_jax.checks import checked_arguments, checked_value
from p5_jax.data import columns, explanations
from p5_jax.data.dataset import INTERACTIONS, ITEMS, MANIFEST, SPLITS, TRAIN, USERS, Manifest
from p5_jax.data.prepare import catalogue, log, output, sequences, sources, text
from p5_jax.data.prepare.database import BATCH_ROWS, Database, quoted
from p5_jax.data.prepare.frames import Frame, as_arrow
from p5_jax.data.prepare.options import DATE_ORDERS, SPLIT_RULES, Options
from p5_jax.data.prepare.split import place
from p5_jax.data.prepare.summary import Summary
from p5_jax.data.prepare.table import Source
from p5_jax.errors import P5Error, unknown
from p5_jax.paths import as_path, new_folder

VOCABULARY_REVIEWS = 200_000  # feature words are learnt from at most this many training reviews


def prepare(
    source: str | Path | Frame,
    out: str | Path,
    *,
    items: str | Path | Frame | None = None,
    users: str | Path | Frame | None = None,
    min_count: int = 0,
    split: str | None = None,
    **settings: Any,
) -> Summary:
    """Writes the data set `out` from a file, a folder, a table or a published set's name.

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


def _check(options: Options, split: str | None) -> None:
    """Finds bad settings before any long read."""
    choices = [("split", split, SPLIT_RULES), ("date order", options.date_order, DATE_ORDERS)]
    for kind, name, known in [*choices, *(("field", field, tuple(columns.LOG)) for field in options.columns)]:
        if name is not None and name not in known:
            raise unknown(kind, name, known)
    if (options.valid_from or options.test_from) and split != "time":
        raise P5Error("--valid-from and --test-from need --split time.")
    if options.memory_gb < 0.5:
        raise P5Error("--memory-gb must be at least 0.5.")
    try:
        "a".encode(options.encoding)
    except LookupError:
        raise P5Error(f"Unknown encoding {options.encoding!r}.") from None


class _Preparation:
    """The steps from an opened source to the files."""

    def __init__(self, db: Database, source: Source, sides: Mapping[str, Path | pa.Table]) -> None:
        self.db, self.source = db, source
        table, named = source.log, db.options.columns
        self.fields = columns.match_log(table.header, source.format, named)
        # A side table's ID column is likeliest to be named as the log's is.
        self.named = {**named, **{kind: self.fields[kind] for kind in ("user", "item")}}
        for kind, side in sides.items():
            source.sides[kind].insert(0, sources.read_side(db, side, kind, self.named))
        self._check_named()
        self.cells = {field: table.cell(column) for field, column in self.fields.items()}
        self.others: dict[str, str] = {}  # name -> the log's cell
        if not source.format.published:
            used = [
                self.fields.get(field, "") for field in ("user", "item", "time", "rating", *columns.TEXTS)
            ]
            names = columns.other_names(table.header, used, "row")
            self.others = {name: table.cell(column) for name, column in names.items()}
        elif unused := [column for column in table.header if column not in self.fields.values()]:
            db.notes.append(f"Columns not kept: {', '.join(unused)}.")

    def _check_named(self) -> None:
        for field, name in self.db.options.columns.items():
            kinds = [kind for kind, usual in columns.SIDES.items() if field in usual]
            tables = [self.source.log, *(table for kind in kinds for table in self.source.sides[kind])]
            header = [column for table in tables for column in table.header]
            if name and columns.key(name) not in map(columns.key, header):
                raise unknown("column", name, header)

    def run(self, folder: Path, rule: str | None, min_count: int) -> Summary:
        db, source, table = self.db, self.source, self.source.log
        rule = rule or ("leave-one-out" if source.format.published else "last-basket")
        rows_read = table.stored + table.dropped.total()
        log.build(db, table, self.fields)
        if not source.in_order:
            log.drop_duplicates(db, table.dropped)
        log.drop_rare(db, min_count, table.dropped)
        texts = {field: self.cells[field] for field in columns.TEXTS if field in self.cells}
        place(db, rule, in_order=source.in_order, details=[*texts.values(), *self.others.values()])

        digest = hashlib.sha256()
        if source.given:
            sequences.number_negatives(db, source.given["user"])
        for kind, file in (("item", ITEMS), ("user", USERS)):
            query = catalogue.describe(db, kind, source, self.named, self.cells)
            digest.update(output.write_table(db.batches(query), folder / file))
        titled = db.value("SELECT count(title) FROM item_facts")
        query, filled = self._interactions(texts)
        # Smaller batches keep long reviews within Arrow's 2 GB for one array of strings.
        batches = db.batches(query, BATCH_ROWS // 4 if texts else BATCH_ROWS * 4)
        digest.update(output.write_table(batches, folder / INTERACTIONS))

        counts = {name: db.value(f"SELECT count(*) FROM {name}") for name in ("users", "items")}
        parts = dict(db.rows("SELECT part, count(*) FROM placed GROUP BY part"))
        counts |= {name: parts.get(part, 0) for part, name in enumerate(SPLITS)}
        words = dict(zip(("item", "items", "verb"), source.format.words, strict=True))
        manifest = Manifest(digest.hexdigest()[:32], rule, counts, words)
        (folder / MANIFEST).write_text(json.dumps(dataclasses.asdict(manifest), indent=2) + "\n", "utf-8")
        dropped = {cause: count for cause, count in table.dropped.items() if count}
        fields = {} if source.in_order else self.fields
        return Summary(
            folder, manifest, source.format.name, fields, rows_read, dropped, filled, titled, db.notes
        )

    def _interactions(self, texts: Mapping[str, str]) -> tuple[str, dict[str, int]]:
        """The query for the finished table, and how many rows have each optional column."""
        db = self.db
        optional = {"timestamp": ("placed", "time"), "rating": ("placed", "rating")}
        cells = [f"clean({cell}) AS {field}" for field, cell in texts.items()] + list(self.others.values())
        if cells:
            db.run(f"CREATE TABLE details AS SELECT seq, {', '.join(cells)} FROM log")
        db.run("DROP TABLE log")
        optional |= {field: ("details", field) for field in texts}
        if "review" in texts and "explanation" not in texts and "explanation" not in db.options.columns:
            _explain(db)
            optional |= {field: ("explained", field) for field in ("explanation", "feature")}
        optional |= {name: ("details", cell) for name, cell in self.others.items()}
        filled = {
            name: db.value(f"SELECT count({column}) FROM {table}")
            for name, (table, column) in optional.items()
        }
        kept = {name: place for name, place in optional.items() if filled[name]}
        select = "".join(f", {table}.{column} AS {quoted(name)}" for name, (table, column) in kept.items())
        joins = " ".join(
            f"LEFT JOIN {table} USING (seq)" for table in sorted({t for t, _ in kept.values()} - {"placed"})
        )
        query = f"""SELECT users.id AS user_id, items.id AS item_id, u AS "user", i AS item, position,
                           {list(SPLITS)}[part + 1] AS split {select}
                    FROM placed {joins} JOIN users ON u = users.n JOIN items ON i = items.n
                    ORDER BY u, placed.position"""
        return query, {name: filled[name] for name in kept}


def _explain(db: Database) -> None:
    """Makes the table `explained` from the reviews, with feature words from training reviews alone."""
    training = db.blocks(f"""SELECT review FROM placed JOIN details USING (seq)
        WHERE part = {TRAIN} AND review IS NOT NULL ORDER BY u, position LIMIT {VOCABULARY_REVIEWS}""")
    features = explanations.learn_features(review for block in training for (review,) in block)
    db.run("CREATE TABLE explained (seq BIGINT, feature VARCHAR, explanation VARCHAR)")
    for reviews in db.blocks("SELECT seq, review FROM details WHERE review IS NOT NULL"):
        if rows := [
            (seq, *pair) for seq, review in reviews if (pair := explanations.extract(review, features))
        ]:
            block = pa.table(list(map(list, zip(*rows, strict=True))), db.columns("explained"))
            db.connection.from_arrow(block).insert_into("explained")
    db.notes.append(
        f"Explanations were extracted with {len(features):,} feature words from training reviews."
    )
