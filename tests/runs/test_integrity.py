"""A run whose files are cut short, edited or another run's is refused, and never gives other lists."""

import functools
import gc
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from p5_jax.cli.main import main
from p5_jax.errors import P5Error
from p5_jax.model.weights import AbstractModel
from p5_jax.runs import integrity, loaded
from p5_jax.runs.checkpoints import Checkpoint, Checkpoints
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import Run
from p5_jax.training.setup import starting_model

OLD = Path(__file__).parent.parent / "stored" / "run-format-3.tar.xz"


@pytest.fixture(scope="module")
def runs(make_builder, make_recipe, tmp_path_factory):
    """Two runs whose files have the same shapes, each with a best and a later checkpoint, and an old run."""
    folder = tmp_path_factory.mktemp("runs")
    for seed, name in enumerate(("new", "other")):
        recipe, builder = make_recipe(seed=seed, prior=True), make_builder(vocabulary_size=700 - seed)
        run = Run.create(folder / name, recipe, starting_model(recipe, builder)[0], builder, "")
        shapes = AbstractModel(run.spec).shapes
        with Checkpoints(run, writing=True) as checkpoints:
            for step in (1, 2):
                weights = {name: np.full(x.shape, step + seed / 2, x.dtype) for name, x in shapes.items()}
                checkpoints.save({"weights": weights}, Checkpoint({"step": step, "valid/score": -step}))
    with tarfile.open(OLD) as tar:
        tar.extractall(folder / "old", filter="data")
    return folder


@pytest.fixture(scope="module", autouse=True)
def one_model_for_each_spec():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loaded, "AbstractModel", functools.cache(AbstractModel))
        yield


@pytest.fixture(params=["new", "old"])
def run(request, runs, tmp_path):
    return shutil.copytree(runs / request.param, tmp_path / "run")


def contents(path):
    """What a run's answers are made from."""
    run = LoadedRun(path)
    data, vocabulary = run.builder.data, run.builder.vocabulary
    return [
        (run.step, run.calibration, vocabulary.tokenizer.model, data.items, data.users, data.column("item")),
        run.run.neighbours(data).transitions.data.tobytes(),
        {name: np.asarray(x).tobytes() for name, x in run.read_weights().items()},
    ]


@pytest.mark.filterwarnings("ignore:(?s).*Event loop is closed")  # which the command hides too
def test_a_file_that_is_cut_short_is_refused_or_changes_nothing(run, caplog):
    whole, refused = contents(run), set()
    for file in [path for path in run.rglob("*") if path.is_file() and "optimizer" not in path.parts]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        try:
            assert contents(run) == whole, file
        except P5Error as error:
            assert str(run) in str(error)
            refused.add(file.name)
        file.write_bytes(content)
    assert refused > {"run.json", "spiece.model", "items.parquet", "neighbours.npz", "metrics", "_METADATA"}
    gc.collect()
    assert not [record for record in caplog.records if record.exc_info]


def test_a_damaged_checkpoint_is_named_and_the_other_then_serves(runs, tmp_path):
    run = shutil.copytree(runs / "new", tmp_path / "run")
    (run / "checkpoints/checkpoint_1/metrics/metrics").write_bytes(b"")
    with pytest.raises(P5Error, match=r"checkpoint_1/metrics/metrics is damaged.* remove that checkpoint"):
        LoadedRun(run)
    shutil.rmtree(run / "checkpoints/checkpoint_1")
    assert LoadedRun(run).step == 2


@pytest.mark.parametrize("part", ["checkpoints", "spiece.model"])
def test_another_runs_part_is_refused(run, runs, part, tmp_path, capsys):
    (run / part).rename(tmp_path / "own")
    (run / part).symlink_to(runs / "other" / part)
    assert main(["infer", f"--gin.MODEL_DIR={run}", f"--gin.INFER_OUTPUT_DIR={tmp_path}/out"]) == 2
    assert re.search(f"{part}.* is not what this run wrote", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["data/items.parquet", "item_ids.parquet", "user_ids.parquet"])
def test_a_table_in_another_order_is_refused(run, name):
    table = pq.read_table(run / name)
    pq.write_table(table.take(np.arange(len(table))[::-1]), run / name)
    with pytest.raises(P5Error, match=name):
        LoadedRun(run)


def test_a_large_files_digest_covers_its_size_and_both_ends(tmp_path):
    whole, digests = bytes(3 << 20), set()
    for content in (whole, whole[1:], b"x" + whole[1:], whole[1:] + b"x"):
        (tmp_path / "file").write_bytes(content)
        digests.add(integrity.digest(tmp_path / "file"))
    assert len(digests) == 4
