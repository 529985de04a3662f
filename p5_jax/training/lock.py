"""Keeps a second trainer out of a run's folder."""

import contextlib
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from p5_jax.errors import P5Error
from p5_jax.paths import file_lock, in_bucket

_log = logging.getLogger(__name__)
RENEWAL_SECONDS = 10.0
_MISSED_RENEWALS = 4  # after which the holder is taken for dead


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that raises if the lock has since been lost. Call it before each save."""
    with contextlib.ExitStack() as stack:
        held = None if in_bucket(folder) else stack.enter_context(file_lock(folder / ".lock"))
        if held is False:
            raise _taken(folder)
        yield (lambda: None) if held else stack.enter_context(Lease(folder)).check


def _taken(folder: Path) -> P5Error:
    return P5Error(f"Another process is training in {folder}.")


class Lease:
    """A file that its holder keeps rewriting. A newcomer watches it, so no two clocks are compared.

    Reading and writing it are two steps, so two trainers can both hold it for a moment. The one that
    wrote first finds that out at its next renewal or check.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._file, self._name = folder, folder / ".lease", uuid.uuid4().hex
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> "Lease":
        if holder := self._read():
            _log.info(f"Waiting up to {_MISSED_RENEWALS * RENEWAL_SECONDS:.0f} s for another's lease.")
            for _ in range(_MISSED_RENEWALS):
                time.sleep(RENEWAL_SECONDS)
                if self._read() != holder:
                    raise _taken(self._folder)
        self._file.write_text(f"{self._name} 0", "utf-8")
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._renewer.join()
        with contextlib.suppress(P5Error, OSError):
            self.check()
            self._file.unlink()

    def check(self) -> None:
        # An empty file is one that is being rewritten on a disk.
        if (holder := self._read()) and not holder.startswith(self._name):
            raise _taken(self._folder)

    def _renew(self) -> None:
        for count in itertools.count(1):
            if self._done.wait(RENEWAL_SECONDS):
                return
            try:
                self.check()
                self._file.write_text(f"{self._name} {count}", "utf-8")
            except P5Error:
                return
            except Exception as error:  # a client's errors share no base, and the next try may succeed
                _log.warning(f"Could not renew {self._file}: {error}")

    def _read(self) -> str:
        try:
            return self._file.read_text("utf-8")
        except FileNotFoundError:
            return ""
