"""Writes a split as RecBole's atomic files, so that its models can be run on exactly our records."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from p5_jax.data.dataset import SPLITS, Dataset
from p5_jax.paths import new_folder
from p5_jax.ragged import Ragged

HISTORY = 50  # RecBole's default MAX_ITEM_LIST_LENGTH


def export(data: Dataset, out: Path) -> None:
    """NAME.SPLIT.inter for general models, NAME.sequence-SPLIT.inter for sequential ones, and ids.json.

    Tokens are row numbers in the user and item tables, since RecBole splits sequences at spaces and
    reads some IDs as missing values. ids.json lists the user's own IDs in that order.
    """
    name, targets = out.resolve().name, np.flatnonzero(data.target)
    with new_folder(out) as folder:
        for split in SPLITS:
            rows = data.rows(split)
            starts = data.offsets[data.user[rows]]
            columns = {"user_id:token": data.user[rows], "item_id:token": data.item[rows]}
            _write(folder / f"{name}.{split}.inter", pa.table(columns))
            first, last = targets.searchsorted(starts), targets.searchsorted(data.history_end[rows])
            history = Ragged(data.item[targets], first, last - first).tail(HISTORY)
            offsets = np.pad(history.lengths.cumsum(), (1, 0))
            items = pa.LargeListArray.from_arrays(offsets, history.flat().astype(str))
            table = pa.table({**columns, "item_id_list:token_seq": pc.binary_join(items, " ")})
            _write(folder / f"{name}.sequence-{split}.inter", table.filter(history.lengths > 0))
        ids = {"users": data.users["user_id"].to_pylist(), "items": data.items["item_id"].to_pylist()}
        (folder / "ids.json").write_text(json.dumps(ids, ensure_ascii=False), "utf-8")


def _write(path: Path, table: pa.Table) -> None:
    csv.write_csv(table, path, csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none"))
