import itertools

import pyarrow.parquet as pq
import pytest

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error


class Prepared(Dataset):
    """A data set with its summary, and shorthands for assertions."""

    def __init__(self, summary):
        super().__init__(summary.path)
        self.summary = summary
        self.fingerprint = self.manifest.fingerprint
        self.notes = " ".join(summary.notes)
        self.table = pq.ParquetFile(self.path / "interactions.parquet").read()

    def history(self, user, column="item_id"):
        cells = self.table[column]
        cells = cells.cast("int64") if column == "timestamp" else cells
        rows = zip(self.table["user_id"].to_pylist(), cells.to_pylist(), strict=True)
        return [cell for who, cell in rows if who == user]

    def seen_by(self, user):
        """For each of the user's targets, its split and the items of the history that may predict it."""
        ids, number = self.table["item_id"].to_pylist(), self.users["user_id"].to_pylist().index(user)
        start, end = self.offsets[number : number + 2]
        return [
            (ids[row], self.table["split"][row].as_py(), "".join(ids[start : self.history_end[row]]))
            for row in range(start, end)
            if self.target[row]
        ]

    def facts(self, kind, column):
        table = self.items if kind == "item" else self.users
        return dict(zip(table[f"{kind}_id"].to_pylist(), table[column].to_pylist(), strict=True))


class Bench:
    """Writes files and prepares them, in one test's folder."""

    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def prepare(self, source, **settings):
        return Prepared(prepare(source, self.folder / f"out{next(self.numbers)}", **settings))

    def log(self, content, name="log.csv", **settings):
        return self.prepare(self.write(name, content), **settings)

    def refusal(self, content, name="log.csv", **settings):
        with pytest.raises(P5Error) as caught:
            self.log(content, name, **settings)
        assert "\n" not in str(caught.value)
        return str(caught.value)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
