"""Process-wide settings, which the command line makes and the library never does."""

import logging
import os
from pathlib import Path

from p5_jax.offline import quiet_tensorflow


def set_up() -> None:
    quiet_tensorflow()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "p5-jax" / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    logging.getLogger("absl").setLevel(logging.ERROR)
    ours = logging.getLogger("p5_jax")
    ours.handlers, ours.propagate = [logging.StreamHandler()], False
    ours.setLevel(logging.INFO)
