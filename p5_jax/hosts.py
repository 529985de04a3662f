"""What the processes of one job do together. Every one must make the same calls, in the same order.

In a job of one process, each function is the plain thing.
"""

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from p5_jax.errors import P5Error


def several() -> bool:
    return jax.process_count() > 1


def is_lead() -> bool:
    """The lead is the one that writes logs and reports."""
    return jax.process_index() == 0


def gather[T](value: T) -> list[T]:
    """Each host's value, in the hosts' order."""
    if not several():
        return [value]
    sent = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(sent)))
    room = max(4096, 1 << int(sizes.max()).bit_length())  # each size is compiled, so there are few
    received = multihost_utils.process_allgather(np.pad(sent, (0, room - len(sent))))
    return [pickle.loads(row[:size].tobytes()) for row, size in zip(received, sizes, strict=True)]


def meet() -> None:
    gather(None)


def on_lead(function: Callable[[], object]) -> None:
    """The others wait for it. If it refuses, all do."""
    try:
        if is_lead():
            function()
    except (P5Error, OSError) as error:
        gather(str(error))
        raise
    if (refusal := gather(None)[0]) is not None:
        raise P5Error(refusal)


def divide[T, R](function: Callable[[Sequence[T]], Sequence[R]], work: Sequence[T]) -> list[R]:
    """Gives `function` this host's part of the work, which may be empty, and returns every part's results."""
    hosts = jax.process_count()
    parts = gather(function(work[jax.process_index() :: hosts]))
    return [parts[place % hosts][place // hosts] for place in range(len(work))]


def total(counts: Sequence[int]) -> jax.Array | np.ndarray:
    """Each count's sum over the hosts. It queues behind the devices' work, and only reading it waits."""
    if not several():
        return np.array(counts)
    own = np.zeros((jax.local_device_count(), len(counts)), np.int32)
    own[0] = counts
    sharding, add = _adder()
    return add(jax.make_array_from_process_local_data(sharding, own))


def local_copy(arrays: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Whole arrays on one of this host's devices, so that it can work with them alone."""
    if not several():
        return arrays
    # One at a time, since every device holds what is being gathered.
    return {
        name: jax.device_put(x, x.sharding.update(spec=PartitionSpec())).addressable_data(0)  # type: ignore[attr-defined]
        for name, x in arrays.items()
    }


@functools.cache
def _adder() -> tuple[NamedSharding, Any]:
    mesh = Mesh(np.array(jax.devices()), "devices")
    add = jax.jit(lambda x: x.sum(0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("devices")), add
