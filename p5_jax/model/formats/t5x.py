"""Reads the weights of a T5X checkpoint, in Orbax's format or the older one, without T5X."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore
from flax import serialization, traverse_util
from orbax.checkpoint import v1 as ocp

from p5_jax.errors import P5Error

_INDEX, _STATE = "checkpoint", "state"  # the older format's file, and Orbax's folder


def find(folder: Path) -> Path | None:
    """The checkpoint that `folder` is, or the latest one in it."""
    if (folder / _INDEX).is_file() or (folder / _STATE).is_dir():
        return folder
    named = (re.fullmatch(r"checkpoint_(\d+)", path.name) for path in folder.iterdir())
    steps = [int(match[1]) for match in named if match]
    return folder / f"checkpoint_{max(steps)}" if steps else None


def read(folder: Path) -> dict[str, np.ndarray]:
    """By dotted name. The optimiser's state is not read."""
    try:
        return _read_orbax(folder) if (folder / _STATE).is_dir() else _read_older(folder)
    except Exception as error:  # Orbax, TensorStore and msgpack each have errors of their own
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
        raise P5Error(f"Cannot read {folder} as a T5X checkpoint: {reason}") from None


def _read_orbax(folder: Path) -> dict[str, np.ndarray]:
    folder = folder.resolve()
    stored = ocp.metadata(folder, checkpointable_name=_STATE).metadata["target"]
    # NumPy arrays as the target, so that the mesh which saved it does not matter.
    wanted = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), stored)
    context = ocp.Context()
    context.pytree.loading.partial_load = True
    with context:
        loaded = ocp.load(folder, {"target": wanted}, checkpointable_name=_STATE)
    return traverse_util.flatten_dict(loaded["target"], sep=".")


def _read_older(folder: Path) -> dict[str, np.ndarray]:
    index: Any = serialization.msgpack_restore((folder / _INDEX).read_bytes())
    weights = index["optimizer"]["target"]
    leaves = traverse_util.flatten_dict(weights, sep=".", is_leaf=lambda _, node: "kvstore" in node)
    return {name: _stored_array(folder, name) if isinstance(x, Mapping) else x for name, x in leaves.items()}


def _stored_array(folder: Path, name: str) -> np.ndarray:
    """From the folder named after it. The index's own spec is never followed, as it can name any host."""
    if not re.fullmatch(r"\w+(\.\w+)*", name) or not (path := folder / f"target.{name}").is_dir():
        raise KeyError(f"target.{name}")
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(path.resolve())}}
    # By default a chunk that a broken copy lacks would be read as zeros.
    return tensorstore.open(spec | {"fill_missing_data_reads": False}, read=True).result().read().result()
