import itertools
import json
import random
import shutil

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from p5_jax.answers.calibration import Calibration
from p5_jax.api.evaluate import evaluate
from p5_jax.api.infer import infer
from p5_jax.api.train import train
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import Run
from p5_jax.training.lock import locked
from p5_jax.training.log import read_log
from p5_jax.training.step import Trainer
from p5_jax.training.validation import Validation

SHARED = {"share_prefixes": True, "times": True, "item_repeats": True}


def same_weights(first, second):
    pairs = zip(*(jax.tree.leaves(LoadedRun(run, "latest").weights) for run in (first, second)), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def test_training_learns_and_logs(trained_run):
    log = read_log(trained_run)
    assert [line["step"] for line in log] == list(range(20, 401, 20))
    assert log[-1]["loss"] < log[0]["loss"] / 2
    assert all(a[name] < b[name] for a, b in itertools.pairwise(log) for name in ("examples", "seconds"))
    (events,) = (trained_run / "tensorboard").iterdir()
    records, losses = events.read_bytes(), []
    while records:  # TFRecord: an 8-byte length and its checksum, then the record and its checksum
        end = 12 + int.from_bytes(records[:8], "little")
        losses += [
            value.simple_value
            for value in Event.FromString(records[12:end]).summary.value
            if value.tag == "loss"
        ]
        records = records[end + 4 :]
    assert losses == pytest.approx([line["loss"] for line in log])


def test_a_run_resumed_on_the_seqio_feed_ends_as_an_unbroken_one(shop, make_recipe, tmp_path, monkeypatch):
    recipe, step = make_recipe(feed="seqio", muon=True, averaging=0.4, **SHARED), Trainer.step
    whole = train(shop.path, tmp_path / "whole", recipe).path

    def failing(self, state, batch, number):
        if number == 5:
            raise KeyboardInterrupt
        return step(self, state, batch, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", failing)
        train(shop.path, tmp_path / "broken", recipe)
    assert LoadedRun(tmp_path / "broken", "latest").step == 3
    resumed = train(shop.path, tmp_path / "broken", recipe).path
    assert same_weights(whole, resumed)
    first, second = ([line | {"seconds": 0} for line in read_log(run)] for run in (whole, resumed))
    assert first == second and len(first) == 6


def test_the_best_and_the_latest_are_kept_across_resumes_and_meshes(shop, make_recipe, tmp_path, monkeypatch):
    scores = iter([1.0, 3.0, 2.0, 0.0, 1.0])
    monkeypatch.setattr(Validation, "__call__", lambda *_: ({"valid/score": next(scores)}, Calibration()))
    run = train(shop.path, tmp_path / "run", make_recipe(steps=3, eval_period=1)).path
    train(shop.path, run, make_recipe(steps=5, eval_period=1, mesh=(1, 2, 2)))
    assert sorted(path.name for path in (run / "checkpoints").glob("checkpoint_*")) == [
        "checkpoint_2",
        "checkpoint_5",
    ]
    assert [
        LoadedRun(run, which).step for which in ("best", "latest", 5, run / "checkpoints/checkpoint_2")
    ] == [2, 5, 5, 2]
    assert len(LoadedRun(run, "latest").weights["t5.embedding"].devices()) == 1


def test_another_run_is_never_overwritten(shop, make_recipe, trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    recipe = Run(run).recipe
    with pytest.raises(P5Error, match=r"holds another run: its learning_rate is 0\.005, not 0\.001"):
        train(shop.path, run, make_recipe())
    with pytest.raises(P5Error, match="not an empty folder"):
        train(shop.path, shop.path, recipe)
    with locked(run), pytest.raises(P5Error, match="Another process"):
        train(shop.path, run, recipe)
    assert read_log(train(shop.path, run, recipe).path) == read_log(trained_run)


def test_a_loss_that_is_not_finite_stops_before_it_is_saved(shop, make_recipe, tmp_path, monkeypatch):
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *a: (step(*a)[0], np.float32("nan" if a[-1] == 6 else 1)))
    with pytest.raises(P5Error, match="not finite at step 6"):
        train(shop.path, tmp_path / "run", make_recipe())
    assert LoadedRun(tmp_path / "run", "latest").step == 3


@pytest.mark.parametrize(
    ("scheme", "every_prefix"), [("tokens", True), pytest.param("digits", False, marks=pytest.mark.slow)]
)
def test_replacing_the_test_records_changes_nothing_learnt(
    shop, shop_files, make_recipe, tmp_path, scheme, every_prefix
):
    records = [json.loads(line) for line in shop_files[0].read_text().splitlines()]
    last = {
        record["reviewerID"]: record
        for record in sorted(records, key=lambda record: record["unixReviewTime"])
    }
    rng, catalogue = random.Random(0), shop.items["item_id"].to_pylist()
    for record in last.values():
        record |= {
            name: " ".join(f"zq{rng.random()}" for _ in range(5))
            for name in ("reviewText", "summary", "explanation", "feature", "reviewerName")
        }
        record |= {"asin": rng.choice(catalogue), "overall": rng.uniform(0, 9)}
    (tmp_path / "log.json").write_text("\n".join(map(json.dumps, records)))
    other = prepare(tmp_path / "log.json", tmp_path / "data", items=shop_files[1])
    assert (
        other.manifest.counts == shop.manifest.counts
        and other.manifest.fingerprint != shop.manifest.fingerprint
    )

    recipe = make_recipe(
        item_ids=scheme, every_prefix=every_prefix, prior=every_prefix, **(SHARED if every_prefix else {})
    )
    runs = [train(data, tmp_path / name, recipe).path for name, data in (("a", shop.path), ("b", other.path))]
    assert same_weights(*runs)
    assert len({(run / "spiece.model").read_bytes() for run in runs}) == 1
    lists = [infer(LoadedRun(run), run / "out", split="test")[0].read_text() for run in runs]
    assert lists[0] == lists[1] and len(lists[0].splitlines()) == shop.num_users
    with pytest.raises(P5Error, match="trained on other data"):
        evaluate(runs[0], data_dir=other.path)
    with pytest.raises(P5Error, match="trained on other data"):
        train(other.path, runs[0], recipe)
