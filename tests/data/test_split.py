import json
import random

import pytest

from p5_jax.data.synthetic import write_shop

BASKETS = "user,item,time\nu,a,1\nu,b,2\nu,c,2\nu,e,3\nu,d,3\nv,a,1\nv,b,1\nv,c,2\n"


def test_last_basket_holds_out_whole_baskets(bench):
    data = bench.log(BASKETS)
    assert data.manifest.split == "last-basket"
    parts = dict(zip(data.history("u"), data.history("u", "split"), strict=True))
    assert parts == {"a": "train", "b": "valid", "c": "valid", "d": "test", "e": "test"}
    assert data.history("v", "split") == ["train"] * 3
    assert data.manifest.counts == {"users": 2, "items": 5, "train": 4, "valid": 2, "test": 2}


def test_leave_one_out_keeps_ties_in_file_order(bench):
    data = bench.log(BASKETS, split="leave-one-out")
    assert data.history("u") == ["a", "b", "c", "e", "d"]
    assert data.history("u", "split") == ["train", "train", "train", "valid", "test"]
    assert data.history("u", "position") == [0, 1, 2, 3, 4]


def test_no_split(bench):
    assert bench.log(BASKETS, split="none").manifest.counts["train"] == 8


def test_a_cut_in_time_holds_for_every_user(bench):
    text = "user,item,time\nu,a,2020-01-01\nu,b,2021-01-01\nu,c,2022-01-01\nnew,a,2022-06-01\n"
    data = bench.log(text, split="time", valid_from="2021-01-01", test_from="2022-01-01")
    assert data.history("u", "split") == ["train", "valid", "test"]
    assert data.history("new", "split") == ["test"]
    assert "must come in that order" in bench.refusal(text, split="time", valid_from="2023-01-01")
    assert "ISO date" in bench.refusal(text, split="time", valid_from="01/02/03")
    assert "needs times" in bench.refusal("user,item\nu,a\n", split="time")
    even = bench.log("user,item,time\n" + "".join(f"u,i{n},{n}\n" for n in range(101)), split="time")
    assert [even.manifest.counts[part] for part in ("train", "valid", "test")] == [80, 10, 11]


def test_only_timed_rows_that_match_everywhere_are_duplicates(bench):
    data = bench.log("user,item,time,size\nu,a,1,S\nu,a,1,S\nu,a,1,L\nu,a,2,S\nu,b,,S\nu,b,,S\n")
    assert data.history("u") == ["b", "b", "a", "a", "a"]
    assert (data.summary.rows_read, data.summary.rows_kept, data.summary.dropped) == (6, 5, {"duplicate": 1})


def test_min_count_is_applied_until_it_holds(bench):
    text = "user,item\nu,a\nu,b\nv,a\nv,b\nw,b\nw,c\nx,c\nx,d\n"
    data = bench.log(text, min_count=2)
    assert set(data.facts("user", "user_id")) == {"u", "v"}
    assert data.summary.dropped == {"below --min-count": 4}
    assert "No rows are left" in bench.refusal(text, min_count=9)


@pytest.mark.parametrize("seed", range(3))
def test_shuffling_a_table_changes_nothing_even_within_baskets(bench, seed):
    rng = random.Random(seed)
    rows = [",".join(str(rng.randrange(n)) for n in (8, 5, 4, 2, 3)) + "\n" for _ in range(300)]
    header = "user,item,time,rating,colour\n"
    data, shuffled = (bench.log(header + "".join(order)) for order in (rows, rng.sample(rows, len(rows))))
    assert data.table == shuffled.table and data.fingerprint == shuffled.fingerprint
    assert data.summary.rows_kept == len(set(rows))
    assert bench.log(header + "".join(rows).replace(",2\n", ",3\n")).fingerprint != data.fingerprint


def test_numbers_follow_a_fixed_hash(bench):
    data = bench.log("user,item\n" + "".join(f"u,{item}\n" for item in "abcdef"))
    assert "".join(data.items["item_id"].to_pylist()) == "efcadb"
    assert data.items["item_id"].take(data.item).to_pylist() == list("abcdef")


def test_nothing_depends_on_test_rows(bench):
    reviews, items = write_shop(bench.folder / "shop", users=60, items=30)
    rows = [json.loads(line) for line in reviews.read_text().splitlines()]
    for row in rows:
        del row["explanation"], row["feature"]
        row["reviewText"] = "What a great gizmo. " + ("" if row["overall"] == 2 else row["reviewText"])
        if row["reviewerID"] == "U0000":
            del row["reviewerName"]

    def prepared():
        return bench.log("\n".join(map(json.dumps, rows)), "reviews.jsonl", items=items)

    before, rng = prepared(), random.Random(0)
    for row in {row["reviewerID"]: row for row in rows}.values():
        row |= {"asin": rng.choice(rows)["asin"], "overall": 1, "reviewerName": "Zed", "summary": "x"}
        row["reviewText"] = "The gizmo is great."
    after = prepared()
    assert before.items == after.items and before.users == after.users
    kept = before.split < 2
    assert before.table.filter(kept) == after.table.filter(kept)
    assert before.summary.filled["explanation"] > 300
    assert "gizmo" not in after.table["feature"].to_pylist()
