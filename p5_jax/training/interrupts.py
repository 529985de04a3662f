"""What stops a run before its end: SIGTERM, numbers that are not finite, and a full disk."""

import contextlib
import errno
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from p5_jax.errors import P5Error

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_WRITER_SECONDS = 5
_RESUME = "The last complete checkpoint is kept. Make room, and the same command resumes."


@contextlib.contextmanager
def noting_sigterm() -> Iterator[threading.Event]:
    noted = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # the only one that may handle signals
        yield noted
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: noted.set())
    try:
        yield noted
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


def not_finite(what: str, step: int) -> P5Error:
    return P5Error(
        f"{what} not finite at step {step}. The checkpoints before it are kept. "
        "Train again with a lower LEARNING_RATE, in another MODEL_DIR."
    )


@contextlib.contextmanager
def full_disk_explained(folder: Path, advice: str = _RESUME) -> Iterator[None]:
    earlier = set(threading.enumerate())
    with _no_full_disk_tracebacks():
        try:
            yield
        except Exception as error:
            if not (reason := _no_room(error)):
                raise
            deadline = time.monotonic() + _WRITER_SECONDS  # Orbax raises one failure while others still write
            for thread in set(threading.enumerate()) - earlier:
                if not thread.daemon:  # Orbax's own join would raise again
                    threading.Thread.join(thread, max(0, deadline - time.monotonic()))
            raise P5Error(f"Could not write to {folder}: {reason}. {advice}") from error


@contextlib.contextmanager
def _no_full_disk_tracebacks() -> Iterator[None]:
    """Each of Orbax's threads logs a failed save, and TensorStore then finds their event loops closed."""
    logs, hook = [logging.getLogger(name) for name in ("absl", "concurrent.futures")], sys.unraisablehook
    full = threading.Event()

    def shown(record: logging.LogRecord) -> bool:
        if record.exc_info and _no_room(record.exc_info[1]):
            full.set()
        return not full.is_set()

    sys.unraisablehook = lambda x: None if str(x.exc_value) == "Event loop is closed" else hook(x)
    for log in logs:
        log.addFilter(shown)
    try:
        yield
    finally:
        sys.unraisablehook = hook
        for log in logs:
            log.removeFilter(shown)


def _no_room(error: BaseException | None) -> str | None:
    """Orbax and TensorStore wrap the system's error in several types, but keep its words."""
    words = f"{error} {error.__cause__} {error.__context__}" if error else ""
    return next((text for text in _NO_ROOM if text in words), None)
