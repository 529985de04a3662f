"""What interrupts a run, and what a resumed one may change."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from p5_jax.answers.calibration import Calibration
from p5_jax.api.train import train
from p5_jax.errors import P5Error, Terminated
from p5_jax.paths import new_folder
from p5_jax.runs.checkpoints import Checkpoint, Checkpoints
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training import lock, memory
from p5_jax.training.log import read_log
from p5_jax.training.step import Trainer
from p5_jax.training.validation import Validation


@pytest.fixture(scope="module")
def recipe(tiny):
    return tiny.changed(steps=None, min_steps=40, epochs=0.01, patience=2, batch_size=None)


@pytest.fixture(scope="module", autouse=True)
def shortcuts():
    """Validation is best at step 8, and each step is compiled once."""
    compiled, lower, step, last = {}, Trainer.lower, Trainer.step, [0]

    def lower_once(self, rows, widths):
        if (key := (self.row_shards, self.microbatches)) not in compiled:
            compiled[key] = lower(self, rows, widths).compile()
        return SimpleNamespace(compile=lambda: compiled[key])

    def noted(self, state, batch, number):
        last[0] = number
        return step(self, state, batch, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "lower", lower_once)
        patch.setattr(Trainer, "step", noted)
        patch.setattr(
            Validation, "__call__", lambda *_: ({"valid/score": -1.0 - abs(last[0] - 8)}, Calibration())
        )
        yield


@pytest.fixture(scope="module")
def whole(shop, recipe, tmp_path_factory):
    return train(shop.path, tmp_path_factory.mktemp("whole") / "run", recipe, profile=True).path


@pytest.fixture
def at_step(monkeypatch):
    """Maps a step to a function, which is called once with that step's state."""
    actions, step = {}, Trainer.step

    def acting(self, state, batch, number):
        state, loss = step(self, state, batch, number)
        return actions.pop(number, lambda _: None)(state) or state, loss

    monkeypatch.setattr(Trainer, "step", acting)
    return actions


def terminate(_):
    signal.raise_signal(signal.SIGTERM)


def outcome(run):
    weights = [{k: np.asarray(x).tobytes() for k, x in LoadedRun(run, n).weights.items()} for n in (8, 16)]
    kept = sorted(path.name for path in (run / "checkpoints").iterdir())
    return [line | {"seconds": 0} for line in read_log(run)], kept, weights


def test_sigterm_and_a_full_disk_change_nothing(shop, recipe, whole, at_step, tmp_path, caplog):
    run, limits = tmp_path / "run", resource.getrlimit(resource.RLIMIT_FSIZE)
    at_step[10] = terminate
    with pytest.raises(Terminated, match="saved step 10"):
        train(shop.path, run, recipe)
    assert (LoadedRun(run).step, LoadedRun(run, "latest").step) == (8, 10)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    at_step[11] = lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        with pytest.raises(P5Error, match=r"Could not write to .* File too large"):
            train(shop.path, run, recipe)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert LoadedRun(run, "latest").step == 10
    assert not [record for record in caplog.records if record.exc_info]

    # As a kill leaves a checkpoint that was being deleted.
    half = shutil.copytree(run / "checkpoints/checkpoint_8", run / "checkpoints/checkpoint_4")
    shutil.rmtree(half / "metrics")
    (half / "_CHECKPOINT_METADATA").unlink()
    train(shop.path, run, recipe)
    assert outcome(run) == outcome(whole)
    assert read_log(run)[-1]["step"] == 16  # stopped early, two validations after the best


def test_a_run_keeps_its_length_on_devices_that_do_not_divide_its_batch(
    shop, recipe, whole, at_step, tmp_path
):
    at_step[2] = terminate
    with pytest.raises(Terminated):
        train(shop.path, tmp_path / "run", recipe)
    assert json.loads((tmp_path / "run/run.json").read_text())["length"] == {
        "rows": 16,
        "steps": 40,
        "rate_factor": 1,
    }
    run = train(shop.path, tmp_path / "run", recipe.changed(mesh=(3, 1, 1))).path
    for line, expected in zip(read_log(run), read_log(whole), strict=True):
        assert line | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-4)


def test_weights_that_are_not_finite_are_never_saved(shop, recipe, at_step, tmp_path):
    def spoil(state):
        return state | {
            "weights": state["weights"] | {"t5.embedding": state["weights"]["t5.embedding"] * np.nan}
        }

    at_step[8] = spoil
    with pytest.raises(P5Error, match="weights are not finite at step 8"):
        train(shop.path, tmp_path / "run", recipe)
    assert LoadedRun(tmp_path / "run", "latest").step == 4


def test_saves_leave_no_threads_behind(tmp_path):
    before = threading.active_count()
    with Checkpoints(SimpleNamespace(checkpoint_folder=tmp_path, id="a"), writing=True) as checkpoints:
        for step in range(12):
            checkpoints.save({"weights": {"x": jax.numpy.ones(2)}}, Checkpoint({"step": step}))
    assert threading.active_count() - before < 6


def test_a_profile_is_written(whole):
    (trace,) = whole.glob("profile/step_4_*/plugins/profile/*/*.xplane.pb")
    assert b"jit__updated" in trace.read_bytes()


def test_running_out_of_memory_names_the_setting(shop, recipe, whole, monkeypatch, tmp_path):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError(
            "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."
        )

    run = shutil.copytree(whole, tmp_path / "run")
    monkeypatch.setattr(Trainer, "step", exhausted)
    with pytest.raises(P5Error, match=r"out of memory with NUM_MICROBATCHES=1\. Raise it"):
        train(shop.path, run, recipe.changed(patience=None))
    monkeypatch.setattr(memory, "device_bytes", lambda: 1000)
    with pytest.raises(P5Error, match=r"Even one row at a time .* MESH"):
        train(shop.path, run, recipe.changed(patience=None))


def test_microbatches_are_added_until_the_step_fits(shop, recipe, whole, monkeypatch, tmp_path):
    needs, measure, run = {}, memory._needs, shutil.copytree(whole, tmp_path / "run")
    monkeypatch.setattr(memory, "_needs", lambda *a: needs.setdefault(a[-1], measure(*a)))
    train(shop.path, run, recipe.changed(steps=17))
    assert list(needs) == [1]
    kept, working = needs[1]
    monkeypatch.setattr(memory, "device_bytes", lambda: (kept + 0.9 * working) / 0.9)
    train(shop.path, run, recipe.changed(steps=18))
    assert list(needs) == [1, 2] and needs[2][1] < 0.9 * working
    assert read_log(run)[-1]["step"] == 18


def test_a_killed_writer_leaves_no_lock_and_no_scratch(tmp_path):
    script = f"""
import os, pathlib
from p5_jax.paths import new_folder
from p5_jax.training.lock import locked
with locked(pathlib.Path({str(tmp_path)!r})), new_folder(pathlib.Path({str(tmp_path)!r}, "run")) as folder:
    (folder / "half").touch()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert list(tmp_path.glob(".run.partial-*/partial/half"))
    with lock.locked(tmp_path), new_folder(tmp_path / "run"):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".lock", "run"]


def test_a_lease_refuses_while_it_is_renewed_and_lapses_after(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.2)
    with lock.Lease(tmp_path) as first:
        with pytest.raises(P5Error, match="Another process"), lock.Lease(tmp_path):
            pass
        first._done.set()  # as if it hung
        first._renewer.join()
        began = time.monotonic()
        with lock.Lease(tmp_path), pytest.raises(P5Error, match="Another process"):
            first.check()
        assert time.monotonic() - began >= 0.8
    assert not list(tmp_path.iterdir())
