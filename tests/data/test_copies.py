"""Reviews that are posted more than once."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p5_jax.data.copies import count_copied_reviews
from p5_jax.data.dataset import Dataset
from p5_jax.evaluation.audit import audit, describe

LONG = "It arrived in a dented box and yet it has worked every single day since then without a fault. " * 2
REVIEWS = {
    "own": ["Fits well", "Meh", "Fits  well"],
    "trivial": ["Great", "Bad", "Meh"],
    "other": [LONG, "Great", "So so"],
    "pasted": ["Fine", "Good", LONG],
    "from valid": ["One", "Two", "Two"],
}
LOG = "user,item,time,rating,summary,review\n" + "".join(
    f"{user},i{n},{n},5,Title,{text}\n" for user, texts in REVIEWS.items() for n, text in enumerate(texts)
)


@pytest.mark.parametrize("split", ["leave-one-out", "last-basket"])
def test_a_held_out_copy_loses_its_rating_and_texts(bench, split):
    data = bench.log(LOG, split=split)
    for column in ("rating", "summary", "review"):
        cleared = [
            (user, n) for user in REVIEWS for n, cell in enumerate(data.history(user, column)) if not cell
        ]
        assert cleared == [("own", 2), ("pasted", 2), ("from valid", 2)]
    assert count_copied_reviews(data) == 0 and data.manifest.counts["test"] == 5


def test_copies_of_one_moment_stay_whole_in_one_basket(bench):
    data = bench.log("user,item,time,review\nu,a,1,x\nu,b,2,y\nu,c,3,Same\nu,d,3,Same\n")
    assert data.history("u", "review")[2:] == ["Same"] * 2 and data.history("u", "split")[2:] == ["test"] * 2


def test_the_audit_counts_copies_in_data_that_has_them(bench, make_builder):
    data = bench.log(LOG)
    written = [" ".join(REVIEWS[row["user_id"]][row["position"]].split()) for row in data.table.to_pylist()]
    table = data.table.drop_columns("review").append_column("review", pa.array(written))
    pq.write_table(table, data.path / "interactions.parquet")
    assert [count_copied_reviews(Dataset(data.path), split) for split in ("valid", "test")] == [0, 2]
    assert "LEAKING: 2 test reviews" in " ".join(describe(audit(make_builder(Dataset(data.path)))))
    assert count_copied_reviews(bench.log("user,item\nu,a\n")) == 0


def test_gift_cards(bench, shared):
    data = bench.prepare(shared / "amazon2018/Gift_Cards_5.json.gz")
    assert count_copied_reviews(data) == 0 and "copies of reviews" in data.notes
