"""A model's weights as one flat dict, which is what the optimiser and checkpoints see."""

import jax
import jax.numpy as jnp
from flax import nnx

from p5_jax.model import cpu
from p5_jax.model.config import T5Config
from p5_jax.model.t5 import T5

Weights = dict[str, jax.Array]  # by dotted name, such as "encoder_layers.0.mlp.up"


class AbstractModel:
    """A model without its numbers."""

    def __init__(self, config: T5Config) -> None:
        self.config = config
        self._graph, state = nnx.split(nnx.eval_shape(lambda: T5(config, nnx.Rngs(0))))
        self._variables = {_name(path): (path, variable) for path, variable in nnx.to_flat_state(state)}
        variables = {name: variable for name, (_, variable) in self._variables.items()}
        self.shapes = {name: jax.ShapeDtypeStruct(v.shape, v.dtype) for name, v in variables.items()}
        self.axes: dict[str, tuple[str | None, ...]] = {name: v.axes for name, v in variables.items()}
        self.trainable = [name for name, variable in variables.items() if isinstance(variable, nnx.Param)]

    def initial(self, seed: int) -> Weights:
        return _weights_of(T5(self.config, nnx.Rngs(seed)))

    def model(self, weights: Weights) -> T5:
        filled = {path: variable.replace(weights[name]) for name, (path, variable) in self._variables.items()}
        return nnx.merge(self._graph, nnx.from_flat_state(filled))


def rounded(weights: Weights, config: T5Config) -> Weights:
    """The weights to compute with. Under the dtype "mixed", the layers' matrices become bfloat16."""
    if not _rounds(config):
        return weights
    return {
        name: x.astype(jnp.bfloat16) if name == "head" or ("_layers." in name and x.ndim == 2) else x
        for name, x in weights.items()
    }


def rounded_model(model: T5) -> T5:
    if not _rounds(model.config):
        return model
    return AbstractModel(model.config).model(rounded(_weights_of(model), model.config))


def _rounds(config: T5Config) -> bool:
    return config.dtype == "mixed" and jax.default_backend() == "cpu" and cpu.has_bfloat16()


def _weights_of(model: T5) -> Weights:
    return {_name(path): variable[...] for path, variable in nnx.to_flat_state(nnx.state(model))}


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
