"""Meshes of made-up devices, which have the attributes that real ones are arranged by."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from p5_jax.model.sharding import make_mesh


@dataclasses.dataclass(frozen=True)
class Device:
    id: int
    process_index: int
    platform: str
    device_kind: str
    slice_index: int = 0
    coords: tuple = ()
    core_on_chip: int = 0


def gpus(hosts, each):
    return [Device(n, n // each, "gpu", "NVIDIA H100", slice_index=n // each) for n in range(hosts * each)]


def tpus(kind, *sides):
    """Each host has two by two chips."""
    corners = itertools.product(range(sides[2]), range(0, sides[1], 2), range(0, sides[0], 2))
    places = [(x + right, y + down, z) for z, y, x in corners for down in (0, 1) for right in (0, 1)]
    return [Device(n, n // 4, "tpu", kind, coords=place) for n, place in enumerate(places)]


def mesh_of(monkeypatch, devices, sizes):
    monkeypatch.setattr(jax, "devices", lambda: devices)
    monkeypatch.setattr(jax, "device_count", lambda: len(devices))
    return make_mesh(sizes)


MACHINES = {
    "two GPU hosts": gpus(2, 8),
    "Slurm's tasks": gpus(4, 1),
    "v6e-16": tpus("TPU v6 lite", 4, 4, 1),
    "v6e-64": tpus("TPU v6 lite", 8, 8, 1),
    "v5litepod-32": tpus("TPU v5 lite", 4, 8, 1),
    "v5p-32": tpus("TPU v5p", 2, 2, 4),
}


@pytest.mark.parametrize("devices", MACHINES.values(), ids=MACHINES)
def test_every_mesh_uses_each_device_and_gives_hosts_whole_shares(monkeypatch, devices):
    for fsdp, tensor in itertools.product([1, 2, 4, 8, 16, 32, 64], [1, 2, 4, 8]):
        if fsdp * tensor > len(devices):
            continue
        mesh = mesh_of(monkeypatch, devices, (-1, fsdp, tensor))
        assert mesh.devices.shape[1:] == (fsdp, tensor) and set(mesh.devices.flat) == set(devices)
        # The feed needs any two hosts to take the same rows of a batch, or none in common.
        hosts = np.array([device.process_index for device in mesh.devices.flat]).reshape(-1, tensor)
        shares = {tuple(np.flatnonzero((hosts == host).any(1))) for host in np.unique(hosts)}
        assert sum(map(len, shares)) == len(hosts), (fsdp, tensor)


def test_tensor_axes_join_neighbours(monkeypatch):
    for one, other in mesh_of(monkeypatch, MACHINES["v6e-16"], (-1, 1, 2)).devices.reshape(-1, 2):
        assert np.abs(np.subtract(one.coords, other.coords)).sum() == 1
    for host in mesh_of(monkeypatch, MACHINES["two GPU hosts"], (2, 2, 4)).devices:
        assert len({device.process_index for device in host.flat}) == 1


def test_a_mesh_may_leave_out_a_chip(monkeypatch):
    devices = tpus("TPU v6 lite", 2, 2, 1)
    assert list(mesh_of(monkeypatch, devices, (3, 1, 1)).devices.flat) == devices[:3]
