import argparse
import os
import subprocess
import sys
from pathlib import Path

import pytest

from p5_jax.cli import settings
from p5_jax.cli.train import read_recipe

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def tiny():
    """The recipe in tiny.gin, on one device."""
    parser = argparse.ArgumentParser()
    settings.add_gin_flags(parser)
    flags = [f"--gin_file={HERE / 'tiny.gin'}", "--gin=DATA_DIR=x", "--gin=MODEL_DIR=x", "--gin=MESH=1,1,1"]
    return read_recipe(parser.parse_args(flags))[0]


@pytest.fixture
def start(tmp_path):
    """Starts a script of this folder, whose output goes to the file `process.log`. None outlives the test."""
    started = []

    def run(script, *arguments, **variables):
        log = tmp_path / f"log-{len(started)}"
        quick = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "JAX_PLATFORMS": "cpu"}
        with log.open("w") as file:
            command = [sys.executable, HERE / script, *map(str, arguments)]
            process = subprocess.Popen(command, env=os.environ | quick | variables, stdout=file, stderr=file)
        process.log = log
        started.append(process)
        return process

    yield run
    for process in started:
        process.kill()
        process.wait()
