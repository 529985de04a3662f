"""Keeps a second trainer out of a run's folder."""

import contextlib
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from p5_jax import bucket
from p5_jax.errors import P5Error
from p5_jax.paths import file_lock, in_bucket, replacing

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

    In a bucket, a write succeeds only if nothing has been written since the last read, so of two trainers
    only one can win. On a disk both can hold it for a moment, and the one that wrote first finds that out
    at its next renewal or check.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._file, self._name = folder, folder / ".lease", uuid.uuid4().hex
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> "Lease":
        generation, holder = self._read()
        if holder:
            _log.info(f"Waiting up to {_MISSED_RENEWALS * RENEWAL_SECONDS:.0f} s for another's lease.")
            for _ in range(_MISSED_RENEWALS):
                time.sleep(RENEWAL_SECONDS)
                if self._read() != (generation, holder):
                    raise _taken(self._folder)
        self._write(0, generation)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._renewer.join()
        with contextlib.suppress(Exception):  # a lease that is left behind lapses
            generation = self._own_generation()
            if in_bucket(self._file):
                bucket.delete(self._file, generation)
            else:
                self._file.unlink()

    def check(self) -> None:
        self._own_generation()

    def _own_generation(self) -> int:
        """A lease that is gone has been lost too: whoever took it over has finished since."""
        generation, holder = self._read()
        if not holder.startswith(self._name):
            raise _taken(self._folder)
        return generation

    def _renew(self) -> None:
        for count in itertools.count(1):
            if self._done.wait(RENEWAL_SECONDS):
                return
            try:
                self._write(count, self._own_generation())
            except P5Error:
                return
            except Exception as error:  # a client's errors share no base, and the next try may succeed
                _log.warning(f"Could not renew {self._file}: {error}")

    def _read(self) -> tuple[int, str]:
        if in_bucket(self._file):
            return bucket.read(self._file)
        try:
            return bucket.ABSENT, self._file.read_text("utf-8")
        except FileNotFoundError:
            return bucket.ABSENT, ""

    def _write(self, count: int, generation: int) -> None:
        text = f"{self._name} {count}"
        if not in_bucket(self._file):
            with replacing(self._file) as file:
                file.write(text.encode())
        elif not bucket.write(self._file, text, generation):
            self.check()  # the client repeats a write whose reply was lost, and then that one came first
