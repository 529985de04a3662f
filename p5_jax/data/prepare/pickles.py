"""Reads pickled plain data without running any of it."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from p5_jax.errors import P5Error


class _NumpyType:
    """Stands in for `numpy.dtype`, so that no pickled state reaches NumPy."""

    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]


def _numpy_scalar(kind: _NumpyType, data: bytes) -> Any:
    if kind.code[0] not in "biufU":
        raise pickle.UnpicklingError(f"it holds a NumPy value of type {kind.code}")
    return np.frombuffer(data, kind.order + kind.code)[0].item()


# P5's index lists hold NumPy integers; everything else in its files is a built-in container or scalar.
_ALLOWED = {
    ("numpy", "dtype"): _NumpyType,
    ("numpy.core.multiarray", "scalar"): _numpy_scalar,
    ("numpy._core.multiarray", "scalar"): _numpy_scalar,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is loaded")
        return _ALLOWED[module, name]


def load(path: Path) -> Any:
    with path.open("rb") as stream:
        try:
            return _PlainUnpickler(stream).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise P5Error(f"Cannot read {path}: {error}.") from None
