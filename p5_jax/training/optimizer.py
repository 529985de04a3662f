"""AdamW, or Muon for the layers' matrices and AdamW for the rest, on one schedule."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import optax

from p5_jax.model.weights import is_layer_matrix
from p5_jax.runs.config import TrainConfig

_ADAM_STEP = 0.2  # the usual size of AdamW's updates. Muon's are scaled to it, so that one rate suits both.


def schedule(config: TrainConfig, steps: int, factor: float = 1) -> optax.Schedule:
    warmup = max(1, round(config.warmup * steps))
    peak, fall = factor * config.learning_rate, steps - warmup + 1
    return lambda step: peak * jnp.minimum((step + 1) / warmup, (steps - step) / fall)


def share_in_average(config: TrainConfig, step: int) -> np.float32:
    """Of this step's weights. It falls as 1 / step, so the average's mean age stays a share of the run."""
    span = config.averaging / (1 - config.averaging) * step
    return np.float32(1 / max(span, 1))


def optimizer(
    config: TrainConfig, rate: optax.Schedule, shapes: Mapping[str, jax.ShapeDtypeStruct]
) -> optax.GradientTransformation:
    """For the weights in `shapes`."""

    def decayed(weights: Mapping[str, object]) -> dict[str, bool]:
        return {name: not name.endswith("bias.table") for name in weights}

    clip, decay = optax.clip_by_global_norm(config.clip_norm), config.weight_decay
    adamw = optax.adamw(rate, eps=config.adam_epsilon, weight_decay=decay, mask=decayed)
    if not config.muon:
        return optax.chain(clip, adamw)
    muon = optax.contrib.muon(rate, beta=0.9, weight_decay=decay, consistent_rms=_ADAM_STEP)
    labels = {name: "muon" if is_layer_matrix(name, x) else "adamw" for name, x in shapes.items()}
    return optax.chain(clip, optax.partition({"muon": muon, "adamw": adamw}, labels))
