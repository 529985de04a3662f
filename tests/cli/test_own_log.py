"""A shop's own log, from its CSV file to lists: baskets, repeat purchases, short users and ten items."""

import json

import numpy as np
import pytest

from p5_jax.api.evaluate import evaluate
from p5_jax.api.infer import infer
from p5_jax.api.train import train
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun

ITEMS = ["007", "7", "NA", *(f"sku {n}" for n in range(7))]


@pytest.fixture
def log(tmp_path):
    """Each customer buys the same two items on every visit."""
    rows = [
        f"c{user};{ITEMS[(user + offset) % 10]};2024-03-{10 + visit + user // 10}"
        for user in range(30)
        for visit in range(5)
        for offset in (0, 3)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["Customer_ID;Product;Date", *rows, "short;7;2024-03-20"]))
    return tmp_path / "log.csv"


def test_no_line_of_an_order_is_predicted_from_its_siblings(log, tmp_path):
    data = Dataset(prepare(log, tmp_path / "data").path)
    first = data.offsets[np.argmax(np.diff(data.offsets))]
    assert (data.history_end[first : first + 10] - first).tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8]


def test_repeats_are_recommended_and_short_users_get_lists(log, tmp_path, make_recipe):
    recipe = make_recipe(steps=30, eval_period=30, learning_rate=1e-2)
    trained = LoadedRun(train(prepare(log, tmp_path / "data").path, tmp_path / "run", recipe).path)
    assert not trained.hide_seen
    assert trained.builder.mixture.left_out()[-1] == "With 10 items, lists have fewer than 100 candidates."
    lines = map(json.loads, infer(trained, tmp_path / "out")[0].read_text().splitlines())
    lists = {line["user_id"]: line["items"] for line in lines}
    assert len(lists) == 31 and sorted(lists["short"]) == sorted(ITEMS)
    assert set(lists["c0"][:2]) == {"007", "sku 0"}
    tables = evaluate(trained, prompts=["2-3", "5-5"])["tables"]
    found = [(table["variant"], table["records"], table["candidates"]) for table in tables]
    assert found == [("seen kept", 60, None), ("seen hidden", 60, None), ("", 60, 9)]


@pytest.mark.parametrize("split", ["time", "none"])
def test_other_splits_train_and_recommend(log, tmp_path, make_recipe, split):
    cuts = {"valid_from": "2024-03-14", "test_from": "2024-03-15"} if split == "time" else {}
    data = prepare(log, tmp_path / "data", split=split, **cuts).path
    trained = LoadedRun(train(data, tmp_path / "run", make_recipe(steps=1)).path)
    assert len(infer(trained, tmp_path / "out")[0].read_text().splitlines()) == 31
    if split == "time":  # the user who first appears after the cut is scored too
        (table, _) = evaluate(trained, prompts=["2-3"])["tables"]
        assert table["records"] == Dataset(data).manifest.counts["test"]
    else:
        assert not trained.hide_seen
        with pytest.raises(P5Error, match="no test records"):
            evaluate(trained)
