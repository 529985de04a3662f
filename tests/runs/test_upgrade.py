"""Each archive holds a run, with its prepared data, and the lists that its own release wrote."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import p5_jax
from p5_jax.cli.main import main
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.runs.checkpoints import Checkpoint
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import Run
from p5_jax.runs.upgrade import FORMAT_VERSION

ARCHIVES = sorted((Path(__file__).parent.parent / "stored").glob("run-format-*"))


def unpacked(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def run(request, tmp_path):
    return unpacked(request.param, tmp_path / "run")


def test_every_format_has_a_stored_run():
    assert [path.name for path in ARCHIVES] == [f"run-format-{n + 1}.tar.xz" for n in range(FORMAT_VERSION)]


def test_a_stored_run_still_gives_its_lists(run):
    expected = list(map(json.loads, (run / "expected.jsonl").read_text().splitlines()))
    stored = p5_jax.Recommender(run)
    prior = bool(stored.loaded.calibration.prior_weights)
    lists = stored.recommend([line["user_id"] for line in expected], k=3, prior=prior)
    assert [one.items for one in lists] == [line["items"] for line in expected]
    np.testing.assert_allclose(
        [one.scores for one in lists], [line["scores"] for line in expected], atol=1e-3
    )
    item = expected[0]["items"][0]
    assert stored.explain(None, item, rating=5) != stored.explain(None, item, rating=1)


def test_a_stored_run_takes_no_setting_from_todays_defaults(run):
    opened = Run(run)
    for part, config in vars(opened.recipe).items():
        assert opened.stored["recipe"][part].keys() == vars(config).keys()
    assert opened.stored["model"].keys() == vars(opened.spec).keys()


def test_a_later_format_is_refused(run):
    for name, opener, folder in (("run.json", LoadedRun, run), ("manifest.json", Dataset, run / "data")):
        file = folder / name
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
        with pytest.raises(P5Error, match=r"format 99\. Upgrade"):
            opener(folder)


def test_an_old_run_trains_on_from_its_own_gin_file_whatever_the_defaults(tmp_path):
    """Its config.gin names a derived size, as a run that started from another did, and little else."""
    run = unpacked(ARCHIVES[2], tmp_path / "run")
    (run / "config.gin").write_text(
        f"DATA_DIR = '{run}/data'\nMODEL_DIR = '{run}'\nT5Config.vocab_size = 32128\n"
    )
    before = LoadedRun(run).weights["item_head.id_embedding"]
    assert main(["train", f"--gin_file={run}/config.gin", "--gin.TRAIN_STEPS=21", "--gin.MESH=1,1,1"]) == 0
    after = LoadedRun(run, "latest")
    assert (after.step, after.checkpoint.format_version) == (21, FORMAT_VERSION)
    assert json.loads((run / "run.json").read_text())["format_version"] == FORMAT_VERSION
    assert 0 < np.abs(after.weights["item_head.id_embedding"] - before).max() < 0.01


@pytest.mark.parametrize("start", ["valid", "inherited"])
def test_an_old_checkpoints_calibration_follows_from_its_line(start):
    def calibration(**changes):
        line = {"ndcg/hidden": 0.1, "ndcg/hidden+prior": 0.09, "ndcg/kept": 0.08, "ndcg/kept+prior": 0.2}
        line |= {"rmse/rating": 1.0, "rmse/rating+prior": 0.9, "repeats": 0.3}
        for field, rouge, distinct in (("summary", 20, 0.7), ("explanation", 20, 0.05)):
            figures = {"rouge": rouge, "distinct": distinct, "rule_rouge": 10, "rule_distinct": 0.9}
            line |= {f"text/{field}/{name}": x for name, x in figures.items()}
        weights = {f"prior/{mode}/model": 0.5 for mode in ("hidden", "kept", "rating")}
        return Checkpoint.of(
            {f"{start}/{tag}": x for tag, x in (line | changes).items()} | weights
        ).calibration

    assert calibration().prior == {"kept": {"model": 0.5}, "rating": {"model": 0.5}}
    assert calibration().own_text == {"summary": True, "explanation": False}
    assert [calibration().hide_seen, calibration(repeats=0).hide_seen] == [False, True]
