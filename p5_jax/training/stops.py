"""What stops a run before its end: SIGTERM, numbers that are not finite, and a full disk."""

import contextlib
import errno
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from p5_jax.errors import P5Error

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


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
def full_disk_explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Orbax and TensorStore wrap the system's error in several types, but keep its words.
        words = f"{error} {error.__cause__} {error.__context__}"
        if not (reason := next((text for text in _NO_ROOM if text in words), None)):
            raise
        raise P5Error(
            f"Could not write to {folder}: {reason}. The last complete checkpoint is kept. "
            "Make room, and the same command resumes."
        ) from error
