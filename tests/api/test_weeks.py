"""A shop that trains on week 1, serves week 2's histories, and then trains again."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import p5_jax
from p5_jax.cli.main import main
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun


@pytest.fixture(scope="module")
def week_2(shop, shop_files, tmp_path_factory):
    """Week 1 is `shop`. Since then a newcomer and a new item have come, and the first user came back."""
    log = pq.read_table(shop.path / "interactions.parquet").drop_columns(
        ["user", "item", "split", "position"]
    )
    first, known = log.slice(0, 1).to_pylist()[0], shop.items["item_id"].to_pylist()
    visits = [(first["user_id"], "new item"), ("newcomer", known[0]), ("newcomer", "new item")]
    later = [
        first | {"user_id": user, "item_id": item, "timestamp": first["timestamp"].replace(2030, 1, day)}
        for day, (user, item) in enumerate(visits, 1)
    ]
    items = pa.csv.read_csv(shop_files[1]).to_pylist()
    tables = (
        pa.Table.from_pylist(log.to_pylist() + later),
        pa.Table.from_pylist([*items, items[0] | {"asin": "new item"}]),
    )
    folder = tmp_path_factory.mktemp("weeks") / "2"
    return Dataset(p5_jax.prepare(tables[0], folder, items=tables[1], split="none").path)


def numbers(run, kind):
    return dict(zip(*pq.read_table(run / f"{kind}_ids.parquet").to_pydict().values(), strict=True))


def test_fresh_histories_need_no_training(trained_run, shop, week_2, tmp_path):
    old, new = (
        {line["user_id"]: line["items"] for line in map(json.loads, path.read_text().splitlines())}
        for data in (None, week_2.path)
        for path in p5_jax.infer(trained_run, tmp_path, data_dir=data, prior=False, hide_seen=True)
    )
    returned = shop.users["user_id"][0].as_py()
    assert set(new) == {*old, "newcomer"} and new[returned] != old[returned]
    assert "new item" not in new["newcomer"] and any("new item" in items for items in new.values())
    same = [[item for item in new[user] if item != "new item"][:3] == old[user][:3] for user in old]
    assert np.mean(same) > 0.9


def test_a_run_starts_from_another(trained_run, shop, week_2, tmp_path):
    run, parent = tmp_path / "run", LoadedRun(trained_run)
    flags = {
        "DATA_DIR": week_2.path,
        "MODEL_DIR": run,
        "INITIAL_RUN_DIR": shutil.copytree(trained_run, tmp_path / "parent"),
        "INHERIT_WEIGHTS": True,
    }
    flags |= {"TRAIN_STEPS": 1, "LEARNING_RATE": 1e-6}
    assert main(["train", *(f"--gin.{name}={value}" for name, value in flags.items())]) == 0
    child = LoadedRun(run)
    assert child.run.recipe.model == parent.run.recipe.model
    assert child.run.recipe.training.epochs * sum(parent.builder.mixture.rates.values()) == pytest.approx(
        parent.checkpoint.progress["examples"], abs=1
    )
    for kind, name in (("item", "new item"), ("user", "newcomer")):
        before = numbers(trained_run, kind)
        assert numbers(run, kind) == before | {name: len(before) + 1}
    assert child.calibration == parent.calibration and child.calibration.prior_weights
    places = [week_2.items["item_id"].to_pylist().index(item) for item in shop.items["item_id"].to_pylist()]
    np.testing.assert_allclose(
        child.weights["item_head.id_embedding"][np.array(places)],
        parent.weights["item_head.id_embedding"],
        atol=1e-4,
    )

    # It goes on without its parent, and remembers how far it is to go.
    shutil.rmtree(tmp_path / "parent")
    assert main(["train", f"--gin_file={run}/config.gin", "--gin.TRAIN_STEPS=2"]) == 0
    child = LoadedRun(run)
    assert child.step == child.run.recipe.training.steps == 2 and child.calibration == parent.calibration
    assert "TRAIN_STEPS = 2" in (run / "config.gin").read_text()

    p5_jax.train(week_2.path, run, child.run.recipe.changed(steps=3), initial_run_dir=f"{tmp_path}/parent/")
    assert (run / "config.gin").read_text().endswith("\nTrainConfig.steps = 3\n")

    # That run has now learnt week 1's test rows.
    with pytest.raises(P5Error, match="trained on 160 of the rows"):
        p5_jax.train(shop.path, tmp_path / "leaky", initial_run_dir=run, inherit_weights=True)
    with pytest.raises(P5Error, match="trained on 160 of the rows"):
        p5_jax.infer(run, tmp_path / "out", data_dir=shop.path, split="test")
