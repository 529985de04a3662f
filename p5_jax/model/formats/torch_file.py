"""Reads a state dict that `torch.save` wrote, without PyTorch and without running any of the file.

The file is a zip archive of raw arrays, and a pickle that says how to view them.
"""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from p5_jax.errors import P5Error

_STORAGES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "DoubleStorage": np.float64,
    "LongStorage": np.int64,
}


def read(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise P5Error(f"{path} is cut short, or is not in the zip format of PyTorch 1.6 and later.")
        try:
            with zipfile.ZipFile(stream) as archive:
                stored = _Unpickler(archive).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise P5Error(f"Cannot read {path}: {error}.") from None
    if not isinstance(stored, dict) or not all(isinstance(x, _Tensor) for x in stored.values()):
        raise P5Error(f"{path} is not a bare state dict, with a tensor for each name.")
    return {str(name): tensor.array for name, tensor in stored.items()}


class _Sealed:
    """A pickle can hand state to any object that it holds, so it holds these, and never NumPy's."""

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("it tries to alter a tensor")


class _Storage(_Sealed):
    def __init__(self, values: np.ndarray) -> None:
        self.values = values


class _Tensor(_Sealed):
    def __init__(
        self, storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        values = storage.values
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min(offset, *shape, *strides, 0) < 0 or last >= len(values):
            raise pickle.UnpicklingError("a tensor reaches outside its storage")
        steps = [stride * values.itemsize for stride in strides]
        self.array = np.ndarray(shape, values.dtype, values.view(np.uint8), offset * values.itemsize, steps)


class _StateDict(dict[str, Any]):
    """Stands in for OrderedDict."""

    def __setstate__(self, state: object) -> None:
        """PyTorch attaches its modules' version numbers, which we do not need."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise pickle.UnpicklingError("it is a zip archive, but not one of PyTorch's")
        super().__init__(archive.open(pickles[0]))
        self._archive, self._root = archive, pickles[0].removesuffix("data.pkl")
        self._storages: dict[str, _Storage] = {}  # tied weights share one

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGES:
            return name
        # Fresh functions, since a pickle can also set attributes on whatever it is given here.
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: _StateDict()
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only tensors are loaded")

    def persistent_load(self, reference: Any) -> _Storage:
        _, kind, key, *_ = reference
        if key not in self._storages:
            data = self._archive.read(f"{self._root}data/{key}")
            self._storages[key] = _Storage(np.frombuffer(data, _STORAGES[kind]))
        return self._storages[key]
