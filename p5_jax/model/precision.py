"""Makes the dtype float32 hold for matrix products too."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from p5_jax.model.config import ModelSpec


def precision_of(spec: ModelSpec) -> contextlib.AbstractContextManager[None]:
    """Unless told otherwise, a TPU multiplies float32 matrices in bfloat16, and a GPU in TF32."""
    is_rounded = spec.dtype == "float32" and jax.default_backend() != "cpu"
    return jax.default_matmul_precision("highest") if is_rounded else contextlib.nullcontext()


def in_own_precision[F: Callable[..., Any]](function: F) -> F:
    """For a function that is jitted, and whose first argument is a model."""

    @functools.wraps(function)
    def traced(model: Any, *args: Any, **kwargs: Any) -> Any:
        with precision_of(model.spec):
            return function(model, *args, **kwargs)

    return cast(F, traced)
