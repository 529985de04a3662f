import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import p5_jax
from p5_jax.errors import P5Error


@pytest.fixture(scope="module")
def recommender(trained_run):
    return p5_jax.Recommender(trained_run)


def test_one_input_or_many_give_the_batch_jobs_lists(recommender, trained_run, tmp_path):
    lines = list(map(json.loads, p5_jax.infer(trained_run, tmp_path)[0].read_text().splitlines()))[:4]
    users = [line["user_id"] for line in lines]
    assert [one.items for one in recommender.recommend(users)] == [line["items"] for line in lines]
    one = recommender.recommend(users[0], k=3, excluded=lines[0]["items"][:1])
    assert one.items == lines[0]["items"][1:4] and one.scores == pytest.approx(
        lines[0]["scores"][1:4], abs=1e-4
    )
    assert recommender.recommend([]) == []


def test_histories_of_any_length_share_a_compiled_program(recommender, shop, compilations):
    items = shop.items["item_id"].to_pylist()
    recommender.recommend(history=items[:1])
    compilations.clear()
    for length in range(2, 30, 3):
        assert not set(recommender.recommend(history=items[:length]).items) & set(items[:length])
    assert not compilations


def test_the_other_families(recommender, shop):
    user, items = shop.users["user_id"][0].as_py(), shop.items["item_id"].to_pylist()
    ranked = recommender.rank(user, items[:30], prior=False)
    best = recommender.recommend(user, k=30, allowed=items[:30], hide_seen=False, prior=False)
    assert ranked.items == best.items
    rows = shop.rows("train")[:64]
    users, rated = (shop.column(name).take(rows).to_pylist() for name in ("user_id", "item_id"))
    assert np.corrcoef(recommender.rate(users, rated), shop.rating[rows])[0, 1] > 0.5
    assert recommender.explain(user, items[0], rating=5, feature="lid").startswith("the ")
    assert recommender.summarize(shop.column("review")[0].as_py())[0].isupper()
    with pytest.raises(P5Error, match="Input 1: The run's data has no item 'gone'"):
        recommender.rate(user, [items[0], "gone"])
    with pytest.raises(P5Error, match="equally long"):
        recommender.rate([user], items[:2])


@pytest.mark.parametrize("array", [np.array, pd.Series, pd.Index, pl.Series, pa.array])
def test_arrays_serve_as_lists(recommender, shop, array):
    users, items = shop.users["user_id"].to_pylist()[:3], shop.items["item_id"].to_pylist()[:3]
    expected = recommender.recommend(users, history=items, excluded=items)
    assert recommender.recommend(array(users), history=array(items), excluded=array(items)) == expected


def test_a_whole_table_is_not_taken_for_its_column_names(recommender, shop):
    table = pd.DataFrame({"item_id": shop.items["item_id"].to_pylist()[:3]})
    for name in ("history", "excluded"):
        with pytest.raises(P5Error, match=f"{name} takes one column's values"):
            recommender.recommend("U0001", **{name: table})
    with pytest.raises(P5Error, match="needs an item_id"):
        recommender.add_items(table.rename(columns={"item_id": "key"}))
    for gap in (np.nan, pd.NA, " "):
        with pytest.raises(P5Error, match="needs its title"):
            recommender.add_items({"item_id": "new", "title": gap})


def test_an_added_item_is_known_by_its_text(trained_run, shop):
    recommender, rows = p5_jax.Recommender(trained_run), shop.items.to_pylist()
    tents, coffee = (
        [r["item_id"] for r in rows if r["categories"] == kind] for kind in ("Camping", "Coffee")
    )
    before = recommender.rank(history=tents[:2], candidates=coffee, prior=False)
    new = {
        "item_id": ["tent", "cup"],
        "title": ["Pro Camping Tent", "Pro Coffee Cup"],
        "categories": ["Camping", "Coffee"],
    }
    recommender.add_items(pa.table(new))
    for prior in (False, True):
        found = recommender.rank(history=[tents[:3], coffee[:3]], candidates=["cup", "tent"], prior=prior)
        assert [one.items[0] for one in found] == ["tent", "cup"]
        assert len(set(recommender.recommend(history=["tent"], k=5, prior=prior).items) & set(tents)) >= 3
    assert recommender.rank(history=tents[:2], candidates=coffee, prior=False).items[:2] == before.items[:2]


def test_adding_items_moves_no_other_and_needs_no_checkpoint(trained_run, shop, tmp_path, monkeypatch):
    shutil.copytree(trained_run, tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    recommender = p5_jax.Recommender("run")
    shutil.rmtree("run/checkpoints")
    monkeypatch.chdir("run")
    before = recommender.loaded.model().item_vectors()
    title = shop.items["title"][0].as_py()
    recommender.add_items(
        [
            {"SKU": n, "Title": f"<b>{title}</b> Novel", "genres": np.array(["Camping", "Tents"])}
            for n in range(9)
        ]
    )
    added = recommender.loaded.builder.data.items.to_pylist()[-1]
    assert (added["item_id"], added["title"], added["categories"]) == (
        "8",
        f"{title} Novel",
        "Camping > Tents",
    )
    np.testing.assert_allclose(recommender.loaded.model().item_vectors()[:-9], before, atol=1e-6)


def test_python_arguments_are_checked_as_gins_are(trained_run, shop, tmp_path):
    assert p5_jax.recipe(seed=np.int64(3), families="rating", templates=[Path("a.tsv")]) == p5_jax.recipe(
        seed=3, families=["rating"], templates=["a.tsv"]
    )
    found = p5_jax.evaluate(trained_run, tmp_path, prompts="1-6", users=np.int64(5), checkpoint="latest")
    assert found["tables"][0]["records"] == 5
    for call, message in (
        (lambda: p5_jax.infer(trained_run, tmp_path, checkpoint=7), "has no checkpoint 7"),
        (lambda: p5_jax.infer(trained_run, tmp_path, count=2.5), "count is 2.5, but must be a valid integer"),
        (lambda: p5_jax.train(shop.path, tmp_path, "compact"), "must be an instance of Recipe"),
        (lambda: p5_jax.prepare("log.csv", tmp_path, quote=False), "Did you mean quotes"),
    ):
        with pytest.raises(P5Error, match=message):
            call()


def test_importing_loads_no_tensorflow_or_gin_and_changes_no_setting():
    program = """
import csv, logging, os, sys, jax
limit = csv.field_size_limit()
before = dict(os.environ), dict(jax.config.values), list(logging.root.handlers)
from p5_jax import *
after = dict(os.environ), {name: jax.config.values[name] for name in before[1]}, list(logging.root.handlers)
assert after == before and csv.field_size_limit() == limit
assert not {"tensorflow", "gin"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
