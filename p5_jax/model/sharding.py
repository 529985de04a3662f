"""Maps the model's logical axes onto a mesh of (data, fsdp, tensor) devices."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from p5_jax.errors import P5Error
from p5_jax.model.weights import AbstractModel

MESH_AXES = ("data", "fsdp", "tensor")
RULES = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}


def make_mesh(sizes: Sequence[int]) -> Mesh:
    """One size may be -1, for all the remaining devices."""
    devices = jax.device_count()
    valid = isinstance(sizes, Sequence) and len(sizes) == 3 and all(size == -1 or size > 0 for size in sizes)
    shape = [devices // -math.prod(sizes) if size == -1 else size for size in sizes] if valid else []
    if not valid or list(sizes).count(-1) > 1 or not 0 < math.prod(shape) <= devices:
        raise P5Error(f"MESH={sizes} must be (data, fsdp, tensor) sizes that fit {devices} device(s).")
    return Mesh(_arranged(shape, jax.devices()[: math.prod(shape)]), MESH_AXES, (AxisType.Auto,) * 3)


def _arranged(shape: Sequence[int], devices: Sequence[jax.Device]) -> np.ndarray:
    """Along the fastest links. jax.make_mesh refuses several GPU hosts, and most splits of a TPU's axes."""
    try:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    except (AssertionError, NotImplementedError):  # TPU chips that are not one whole block
        return np.array(devices).reshape(shape)


def weight_shardings(model: AbstractModel, mesh: Mesh) -> dict[str, NamedSharding]:
    """An axis whose size the devices do not divide is replicated."""
    shardings = {}
    for name, logical in model.axes.items():
        axes = zip([RULES.get(axis or "") for axis in logical], model.shapes[name].shape, strict=True)
        spec = [axis if axis and size % mesh.shape[axis] == 0 else None for axis, size in axes]
        shardings[name] = NamedSharding(mesh, PartitionSpec(*spec))
    return shardings
