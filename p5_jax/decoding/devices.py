"""The devices of one host, which share each batch's rows. Hosts share out whole batches."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from p5_jax.device import tuning
from p5_jax.feeds.packing import Batch


class LocalDevices:
    """A power of two of them, since that is what a batch's rows are."""

    def __init__(self) -> None:
        usable = jax.local_device_count() if tuning().decodes_on_all_devices else 1
        self.count = 1 << (usable.bit_length() - 1)
        self._mesh = Mesh(np.array(jax.local_devices()[: self.count]), "rows")

    def copied[T](self, arrays: T) -> T:
        """Whole on each device."""
        return (
            arrays if self.count == 1 else jax.device_put(arrays, NamedSharding(self._mesh, PartitionSpec()))
        )

    def split(self, batch: Batch) -> dict[str, Any]:
        """By rows, if there are enough."""
        if self.count == 1 or len(batch["inputs"]) % self.count:
            return batch
        return jax.device_put(batch, NamedSharding(self._mesh, PartitionSpec("rows")))
