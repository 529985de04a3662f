import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

STAND_INS = ("gcloud", "ssh", "sbatch", "srun", "squeue", "scancel", "scontrol", "uv")
TOOLS = ("bash", "env", "flock", "git", "gzip", "mkdir", "mv", "rm", "setsid", "tail", "tar", "true", "xargs")


class World:
    """A small checkout, and a PATH on which no real gcloud, ssh or installer can be found."""

    def __init__(self, root, programs):
        self.root, self.checkout, self._started = root, root / "check out", []
        for name in ("launch", "compat"):
            shutil.copytree(Path(__file__).parents[2] / name, self.checkout / name)
        (self.checkout / "requirements.txt").touch()
        (self.checkout / ".gitignore").write_text("/out/\n__pycache__/\n")
        (root / "bin").symlink_to(programs)
        self.env = {
            "PATH": str(root / "bin"),
            "WORLD": str(root),
            "HOME": str(root),
            "LD_LIBRARY_PATH": "/cuda",
        }
        subprocess.run(["git", "init", "--quiet"], cwd=self.checkout, env=self.env, check=True)

    def start(self, route, *words):
        # -S leaves out every installed package.
        command = [sys.executable, "-S", "-m", "launch", *route, "--poll=0.05", *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._started.append(subprocess.Popen(command, cwd=self.checkout, env=self.env, text=True, **pipes))
        return self._started[-1]

    def finish(self, process, answer=""):
        output = process.communicate(answer, timeout=60)[0]
        assert "Traceback" not in output, output
        return process.returncode, output

    def launch(self, route, *words, answer=""):
        return self.finish(self.start(route, *words), answer)

    def arrange(self, name, value=True):
        (self.root / name).write_text(json.dumps(value))

    def read(self, name):
        path = self.root / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def count(self, *words):
        return sum(set(words) <= set(call) for call in self.read("calls"))

    def await_runs(self, count):
        deadline = time.monotonic() + 30
        while len(self.read("runs")) < count:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def close(self):
        self.arrange("finish")
        for process in self._started:
            with process:
                process.kill()


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        pytest.skip(f"workers are Linux hosts, and this one lacks {missing}")
    folder = tmp_path_factory.mktemp("programs")
    for tool in TOOLS:
        (folder / tool).symlink_to(shutil.which(tool))
    # Imported, not run, so that it is compiled once.
    here = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
    script = folder / "stand-in"
    script.write_text(
        f"#!{os.path.realpath(sys.executable)} -S\n{here}\nimport stand_ins\nstand_ins.main()\n"
    )
    script.chmod(0o755)
    for name in STAND_INS:
        (folder / name).symlink_to(script)
    return folder


@pytest.fixture
def world(tmp_path, programs):
    with contextlib.closing(World(tmp_path, programs)) as world:
        yield world
