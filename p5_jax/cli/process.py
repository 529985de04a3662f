"""Process-wide settings, which the command line makes and the library never does."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from pathlib import Path

from p5_jax.offline import quiet_tensorflow

_CACHE_VARIABLE = "JAX_COMPILATION_CACHE_DIR"


def set_up() -> None:
    quiet_tensorflow()
    # Searching the libraries' objects for cycles, as they load and again at exit, slows a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    os.environ.setdefault(_CACHE_VARIABLE, _own_cache())
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    logging.getLogger("absl").setLevel(logging.ERROR)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs each error that it also raises
    ours = logging.getLogger("p5_jax")
    ours.handlers, ours.propagate = [logging.StreamHandler()], False
    ours.setLevel(logging.INFO)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _report_unraisable


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """When one array of a checkpoint cannot be read, the reads of the others end after Orbax has left."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def forgo_own_cache() -> None:
    """For a process that joins others, which may not share its home. A folder that the user named is kept.

    Only process 0 writes compiled programs. When it finds one that the others cannot, it skips compiling,
    and on GPUs they wait for ever for its share of the autotuning.
    """
    import jax

    if os.environ.get(_CACHE_VARIABLE) == _own_cache():
        jax.config.update("jax_enable_compilation_cache", False)


def _own_cache() -> str:
    return str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "p5-jax" / "compiled")


def reuse_memory() -> None:
    """Makes glibc keep freed memory.

    XLA's CPU backend allocates its working memory afresh at every call. By default each such block is
    mapped and unmapped, and faulting its pages in again takes a third of a compact train step.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
