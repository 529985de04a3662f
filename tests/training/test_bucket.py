import os

import pytest

from p5_jax import offline
from p5_jax.errors import P5Error
from p5_jax.paths import as_path
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training.log import read_log


def test_every_step_works_in_a_bucket(shop_files, start, tmp_path):
    process, copy = start("in_bucket.py", shop_files[0], tmp_path / "copy"), tmp_path / "copy"
    assert process.wait(300) == 0, process.log.read_text()
    assert "Resuming from step 5" in process.log.read_text() and "finished already" in process.log.read_text()
    assert [line["step"] for line in read_log(copy / "run")] == [3, 4, 6, 8, 9, 12]
    assert [path.name for path in (copy / "run/checkpoints").iterdir()] == ["checkpoint_12"]
    assert LoadedRun(copy / "run").weights["t5.embedding"].any()
    assert (copy / "run/eval/report.html").is_file() and len(list(copy.glob("run/tensorboard/*"))) == 1
    assert len((copy / "out/p5_sequential-predict.jsonl-00000-of-00001").read_text().splitlines()) == 80
    assert not list(copy.rglob(".*"))  # no lease, and no mark of an upload


@pytest.mark.parametrize(
    "case", ["ctrl_c_leaves_the_old_object_or_all_of_the_new", "only_one_of_two_trainers_wins"]
)
def test_a_fault_in_a_bucket(start, case):
    process = start("bucket_faults.py", case)
    assert process.wait(120) == 0, process.log.read_text()


@pytest.mark.parametrize(("choice", "expected"), [(None, "false"), ("true", "true")])
def test_a_bucket_lets_a_vms_credentials_be_found(monkeypatch, choice, expected):
    environment = {"NO_GCE_CHECK": "true"}
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment)
        patch.setattr(offline, "_USERS_CHOICE", choice)
        assert str(as_path("gs://bucket/a") / "b") == "gs://bucket/a/b"
        offline.quiet_tensorflow()
    assert environment["NO_GCE_CHECK"] == expected


def test_other_schemes_are_refused():
    with pytest.raises(P5Error, match="neither a local path nor"):
        as_path("s3://bucket/a")
