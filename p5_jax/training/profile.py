"""A profile of a few steps, for XProf or Perfetto."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import jax

from p5_jax.paths import new_folder

_log = logging.getLogger(__name__)
_WARM_UP, _STEPS = 3, 5


class Profile(contextlib.ExitStack):
    """Traces some of the steps from `first` to `last`, past those that warm up. With no `folder`, none."""

    def __init__(self, folder: Path | None, first: int, last: int) -> None:
        super().__init__()
        self._folder, self._start = folder, max(first, min(first + _WARM_UP, last - _STEPS + 1))

    def before(self, step: int, state: object) -> None:
        if self._folder and step in (self._start, self._start + _STEPS):
            jax.block_until_ready(state)
            if step == self._start:
                self.enter_context(_traced(self._folder / f"step_{step}_{time.strftime('%Y%m%d_%H%M%S')}"))
            else:
                self.close()


@contextlib.contextmanager
def _traced(path: Path) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # tracing every Python call would slow the host that is being measured
    with new_folder(path) as folder, jax.profiler.trace(folder, profiler_options=options):
        yield
    _log.info(f"Wrote a profile to {path}.")
