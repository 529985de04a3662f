"""The finished table of interactions: the placed rows, with their texts and the log's other columns."""

from collections.abc import Mapping

import pyarrow as pa

from p5_jax.data import explanations
from p5_jax.data.copies import DISTINCTIVE_BYTES
from p5_jax.data.dataset import SPLITS, TRAIN
from p5_jax.data.prepare.database import BATCH_ROWS, Database, quoted
from p5_jax.data.prepare.events import RETURN, TARGET

VOCABULARY_REVIEWS = 200_000  # feature words are learnt from at most this many training reviews


def rows(
    db: Database, texts: Mapping[str, str], others: Mapping[str, str], visits: bool
) -> tuple[pa.RecordBatchReader, dict[str, int]]:
    """The table's rows, and how many have each field. `texts` and `others` map names to cells."""
    typed = [name for name in ("event", "quantity") if name in db.columns("log")]
    tables = []
    if texts:
        cleaned = ", ".join(f"clean({cell}) AS {field}" for field, cell in texts.items())
        db.run(f"CREATE TABLE texts AS SELECT seq, {cleaned} FROM log")
        tables.append("texts")
    if typed or others:
        tables.append("log")
    else:
        db.run("DROP TABLE log")
    rating = "placed.rating"
    if "review" in texts and _clear_copies(db, texts):
        rating = "if(seq IN (FROM copies), NULL, placed.rating)"
    optional = {"timestamp": ("placed", "placed.time"), "rating": ("placed", rating)}  # name -> table, SQL
    optional |= {field: ("texts", field) for field in texts}
    if "review" in texts and "explanation" not in texts and "explanation" not in db.options.columns:
        _explain(db)
        tables.append("explained")
        optional |= {field: ("explained", f"explained.{field}") for field in ("explanation", "feature")}
    optional |= {name: ("log", name) for name in typed}
    optional |= {name: ("log", cell) for name, cell in others.items()}
    filled = {name: db.value(f"SELECT count({sql}) FROM {table}") for name, (table, sql) in optional.items()}
    cells = {name: sql for name, (_, sql) in optional.items() if filled[name]}
    filled = {name: filled[name] for name in cells}

    [(has_context, has_returns)] = db.rows(
        f"SELECT bool_or(role <> {TARGET}), bool_or(role >= {RETURN}) FROM ordered"
    )
    if visits:
        cells["visit"] = "step"
    if has_context:
        cells["target"] = f"placed.role = {TARGET}"
    if has_returns:
        cells |= {"is_return": f"placed.role >= {RETURN}", "undone": "seq IN (FROM undone)"}
    select = "".join(f", {sql} AS {quoted(name)}" for name, sql in cells.items())
    joins = " ".join(f"LEFT JOIN {table} USING (seq)" for table in tables)
    sql = f"""SELECT u AS "user", i AS item, position, part AS split {select}
              FROM placed {joins} ORDER BY u, placed.position"""
    # Smaller batches keep long reviews within Arrow's 2 GB for one array of strings.
    return _with_names(db, sql, BATCH_ROWS // 4 if texts else BATCH_ROWS * 4), filled


def _with_names(db: Database, sql: str, size: int) -> pa.RecordBatchReader:
    """The query's rows, with their IDs and the names of their splits, which would be slow to sort along."""
    users, items = (
        db.batches(f"SELECT id FROM {table} ORDER BY n").read_all()["id"].combine_chunks()
        for table in ("users", "items")
    )

    def named(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {"user_id": users.take(batch["user"]), "item_id": items.take(batch["item"])}
        columns |= dict(zip(batch.schema.names, batch.columns, strict=True))
        return pa.record_batch(columns | {"split": pa.array(SPLITS).take(batch["split"])})

    numbered = db.batches(sql, size)
    schema = named(pa.RecordBatch.from_pylist([], numbered.schema)).schema
    return pa.RecordBatchReader.from_batches(schema, map(named, numbered))


def _clear_copies(db: Database, texts: Mapping[str, str]) -> int:
    """Empties the reviews that an earlier split has word for word, and lists them in the table `copies`."""
    count = db.value(f"""CREATE TABLE copies AS
        SELECT seq FROM placed JOIN texts USING (seq) WHERE review IS NOT NULL
        QUALIFY part > min(part) OVER (
            PARTITION BY md5_number(review), if(strlen(review) < {DISTINCTIVE_BYTES}, u, -1))""")
    if count:
        db.run(
            f"UPDATE texts SET {', '.join(f'{field} = NULL' for field in texts)} WHERE seq IN (FROM copies)"
        )
        db.notes.append(
            f"{count:,} held-out reviews are copies of reviews in an earlier split. "
            "Their rows stay, without rating or texts."
        )
    return count


def _explain(db: Database) -> None:
    """Makes the table `explained` from the reviews, with feature words from training reviews alone."""
    training = db.blocks(f"""SELECT review FROM placed JOIN texts USING (seq)
        WHERE part = {TRAIN} AND review IS NOT NULL ORDER BY u, position LIMIT {VOCABULARY_REVIEWS}""")
    features = explanations.learn_features(review for block in training for (review,) in block)
    db.run("CREATE TABLE explained (seq BIGINT, feature VARCHAR, explanation VARCHAR)")
    for reviews in db.blocks("SELECT seq, review FROM texts WHERE review IS NOT NULL"):
        if found := [
            (seq, *pair) for seq, review in reviews if (pair := explanations.extract(review, features))
        ]:
            block = pa.table(list(map(list, zip(*found, strict=True))), db.columns("explained"))
            db.connection.from_arrow(block).insert_into("explained")
    db.notes.append(
        f"Explanations were extracted with {len(features):,} feature words from training reviews."
    )
