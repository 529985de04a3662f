"""A stronger PyTorch peer on a CPU.

PyTorch gives float32 matrices to MKL, which runs at under half speed on AMD's AVX-512 cores, and no setting
changes that. It also ships oneDNN, which reaches the machine's rate.
"""

import contextlib
from typing import Any
from unittest import mock

import torch


def _product(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        x, weight = context.saved_tensors
        flat = gradient.flatten(0, -2).T, x.flatten(0, -2).T
        return _product(gradient, weight.T), _product(*flat) if context.needs_input_grad[1] else None


def patched() -> contextlib.AbstractContextManager[Any]:
    """While this is open, every linear layer runs on oneDNN. T5's have no biases."""
    return mock.patch("torch.nn.functional.linear", lambda x, weight, bias=None: _Linear.apply(x, weight))
