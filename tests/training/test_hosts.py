import json
import signal
import socket

import jax
import numpy as np
import pytest

from p5_jax.answers.calibration import Calibration
from p5_jax.api.evaluate import evaluate
from p5_jax.cli.main import main
from p5_jax.feeds.feed import Feed, HostShare
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training.log import read_log
from p5_jax.training.validation import Validation


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_two_hosts_lose_one_to_a_kill_and_end_as_an_unbroken_run(shop, start, tmp_path):
    def launch(name):
        port = free_port()
        return [start("one_host.py", name, index, port, shop.path, tmp_path) for index in range(2)]

    lead, other = launch("first")
    assert other.wait(300) == -signal.SIGKILL, other.log.read_text() + lead.log.read_text()
    lead.kill()  # as a launcher does, sooner than JAX's heartbeat would
    lead.wait()
    for process, lanes in ((lead, range(4)), (other, range(4, 8))):
        text = process.log.read_text()
        assert [lane for lane in range(8) if f"lane {lane}." in text] == list(lanes)
        assert "holds another run" in text and ("is trained" in text) == (process is lead)
    assert LoadedRun(tmp_path / "broken", "latest").step == 4  # the kill fell during the next save

    for process in launch("second"):
        assert process.wait(300) == 0, process.log.read_text()
        assert "Stopped by SIGTERM and saved step 10." in process.log.read_text()

    whole, broken = (LoadedRun(tmp_path / name, "latest") for name in ("whole", "broken"))
    assert jax.tree.all(jax.tree.map(np.array_equal, whole.weights, broken.weights))
    first, second = ([line | {"seconds": 0} for line in read_log(x.run.path)] for x in (whole, broken))
    assert first == second and [line["step"] for line in first] == [3, 4, 6, 8, 9, 12]

    # One device agrees with the two hosts: on the examples read, on validation and on every user's rank.
    feed = Feed(broken.builder, 0)
    assert first[-1]["examples"] == sum(feed.batch(8, n)["targets_segments"].max(1).sum() for n in range(12))
    figures = Validation(broken.builder, 15, False, Calibration())(broken.model())[0]
    assert figures == pytest.approx({name: first[-1][name] for name in figures}, rel=1e-5)
    together = json.loads((tmp_path / "broken/eval/metrics.json").read_text())
    alone = evaluate(LoadedRun(tmp_path / "broken"), tmp_path / "alone", prompts=["2-3"], users=77)
    assert together["tables"] == json.loads(json.dumps(alone["tables"]))
    ranks = [np.load(path / "outcomes.npz") for path in (tmp_path / "broken/eval", tmp_path / "alone")]
    assert all(np.array_equal(x, ranks[1][name]) for name, x in ranks[0].items())
    assert {len(np.unique(x)) for name, x in ranks[0].items() if "users" in name} == {77}


def test_any_shares_make_the_same_batch(make_builder):
    feed = Feed(make_builder(families=("rating",)), 0)
    whole = feed.batch(6, 170)  # across a chunk's end
    for rows in ([0, 1, 2], [1, 4], [5]):
        part = feed.batch(6, 170, HostShare(np.array(rows)))
        assert all(np.array_equal(part[name], whole[name][rows]) for name in whole)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", None),
        ("--multihost", {}),
        ("--multiprocess_gpu", {"cluster_detection_method": "slurm"}),
        ("--process_count=2", "go together"),
        ("--multiprocess_gpu --coordinator_address=a --process_count=2 --process_index=0", "HOST:PORT"),
        ("--multiprocess_gpu --coordinator_address=a:1 --process_count=2 --process_index=2", "below"),
    ],
)
def test_the_flags_choose_how_to_join(monkeypatch, capsys, flags, expected):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    monkeypatch.setenv("SLURM_STEP_NODELIST", "localhost")
    assert main(["eval", *flags.split()]) == 2
    assert (expected if isinstance(expected, str) else "MODEL_DIR is required") in capsys.readouterr().err
    assert calls == ([expected | {"initialization_timeout": 300}] if isinstance(expected, dict) else [])


@pytest.mark.parametrize(
    ("flags", "folder", "is_used"),
    [([], None, True), (["--multihost"], None, False), (["--multihost"], "a", True)],
)
def test_hosts_use_only_a_compilation_cache_that_the_user_names(
    monkeypatch, tmp_path, flags, folder, is_used
):
    """Hosts may not share a home, and only the first writes to the cache."""
    settings = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: None)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    if folder:
        monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / folder))
    assert main(["eval", *flags]) == 2
    assert settings.get("jax_enable_compilation_cache", True) == is_used
