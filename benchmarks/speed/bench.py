"""The clock, the machine's matmul rate, and the work that real tokens need."""

import os
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.gpu.turns import alone
from benchmarks.speed import onednn
from p5_jax.model.config import ModelSpec


class Bench:
    def __init__(self, scale: float, profile: str | None) -> None:
        self.gpu, self.cores = jax.default_backend() == "gpu", len(os.sched_getaffinity(0))
        self.device, self._profile = "cuda" if self.gpu else "cpu", profile
        self._scale = scale * (64 if self.gpu else 1)
        torch.set_num_threads(self.cores)
        size = 8192 if self.gpu else 1024
        self.peak = _matmul_rate(size, "bfloat16" if self.gpu else "float32")
        self.mixed_peak = max(self.peak, _matmul_rate(size, "bfloat16"))
        print(
            f"{jax.devices()[0].device_kind}, {self.cores} core(s): "
            f"matmul at {self.peak / 1e9:,.0f} GFLOP/s, or {self.mixed_peak / 1e9:,.0f} in bfloat16"
        )

    def count(self, on_cpu: int) -> int:
        return max(1, round(on_cpu * self._scale))

    def ours(self, work: Callable[[], Any], count: int) -> float:
        """Examples a second, once warm."""
        work()
        with alone():
            taken = seconds(work)
            if self._profile:
                with jax.profiler.trace(self._profile):
                    work()
        return count / taken

    def peer(self, work: Callable[[], Any], count: int, warm_up: Callable[[], Any] | None = None) -> float:
        """On a CPU a short `warm_up` will do, since nothing is compiled."""
        (work if self.gpu or warm_up is None else warm_up)()
        wait = torch.cuda.synchronize if self.gpu else lambda: None
        wait()
        with alone():
            return count / seconds(lambda: (work(), wait()))

    def with_onednn(self, name: str, rate: Callable[[], float]) -> dict[str, float]:
        """A PyTorch peer's rate as it comes, and on a CPU also with faster matrices."""
        rates = {name: rate()}
        if not self.gpu and torch.backends.mkldnn.is_available():
            with onednn.patched():
                rates[f"{name}, patched to use oneDNN"] = rate()
        return rates

    def show(
        self,
        title: str,
        ours: float,
        peers: dict[str, float],
        flops: float | None = None,
        mixed: bool = False,
    ) -> None:
        peak = self.mixed_peak if mixed else self.peak
        share = f", {ours * flops / peak:.0%} of the matmul rate ({peak / flops:,.1f}/s)" if flops else ""
        print(f"\n{title}: {ours:,.1f}/s{share}", flush=True)
        self.show_peers(ours, peers)

    def show_peers(self, ours: float, peers: dict[str, float]) -> None:
        for name, rate in peers.items():
            print(f"  {ours / rate:6.2f}x {name}, {rate:,.2f}/s", flush=True)


def _matmul_rate(size: int, dtype: str) -> float:
    x = jax.random.normal(jax.random.key(0), (size, size), dtype)  # a GPU multiplies equal numbers faster
    product = jax.jit(lambda x, y: jnp.matmul(x, y, preferred_element_type=jnp.float32))
    product(x, x).block_until_ready()
    with alone():
        return 2 * size**3 / min(seconds(lambda: product(x, x).block_until_ready()) for _ in range(30))


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def forward_flops(config: ModelSpec, inputs: np.ndarray, targets: np.ndarray, logits: np.ndarray) -> float:
    """The mean for examples with these numbers of input tokens, decoder positions and logits."""
    inner = config.heads * config.head_size
    projection, mlp = config.width * inner, (2 + config.gated) * config.width * config.mlp_size
    encoder = inputs * (4 * projection + mlp + 2 * inputs * inner)
    decoder = inputs * 2 * projection + targets * (6 * projection + mlp + 2 * inputs * inner)
    return 2 * float(
        np.mean(config.encoder_layers * encoder + config.decoder_layers * decoder + logits * config.width)
    )
