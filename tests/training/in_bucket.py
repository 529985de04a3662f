"""test_bucket.py's process: in_bucket.py REVIEWS FOLDER. It leaves a copy of the bucket in FOLDER.

The cloud libraries read their addresses once, so this cannot share a process with other tests.
"""

import signal
import sys
from pathlib import Path
from unittest import mock

from bucket import serve

server = serve()


def run(reviews, folder):
    from orbax.checkpoint._src.path import gcs_utils
    from quick import build_once

    from p5_jax import bucket
    from p5_jax.cli.main import main
    from p5_jax.training.step import Trainer

    build_once()
    gcs_utils._get_bucket_info = lambda _: gcs_utils._BucketInfo()  # Orbax would ask Google, over gRPC
    assert main(["prepare", reviews, "--out=gs://bucket/data"]) == 0
    assert main(["prepare", reviews, "--out=gs://bucket/data"]) == 2

    model, upload, step = "--gin.MODEL_DIR=gs://bucket/run", bucket.upload, Trainer.step
    train = ["train", f"--gin_file={Path(__file__).with_name('tiny.gin')}", "--gin.DATA_DIR=gs://bucket/data"]

    def cut_short(source, target):
        if target.name == "run.json":
            raise KeyboardInterrupt
        upload(source, target)

    def terminated(self, state, batch, number):
        if number == 5:
            signal.raise_signal(signal.SIGTERM)
        return step(self, state, batch, number)

    with mock.patch.object(bucket, "upload", cut_short):
        assert main([*train, model]) == 130
    with mock.patch.object(Trainer, "step", terminated):
        assert main([*train, model]) == 143
    server.put("run/checkpoints/checkpoint_8/weights/half", b"as a kill during a save leaves it")
    assert main([*train, model]) == 0
    assert main(["eval", model, "--gin.PROMPTS=2-3", "--gin.EVAL_USERS=15"]) == 0
    for _ in range(2):
        assert main(["infer", model, "--gin.INFER_OUTPUT_DIR=gs://bucket/out", "--gin.SPLIT=test"]) == 0
    assert main(["score", "gs://bucket/data", "gs://bucket/out"]) == 0
    assert "tensorflow" not in sys.modules
    for name, (_, content) in server.objects.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            (folder / name).write_bytes(content)


run(sys.argv[1], Path(sys.argv[2]))
