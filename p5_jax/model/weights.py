"""A model's weights as one flat dict, which is what the optimiser and checkpoints see."""

import jax
import jax.numpy as jnp
from flax import nnx

from p5_jax.model import cpu
from p5_jax.model.config import ModelSpec
from p5_jax.model.p5 import P5

Weights = dict[str, jax.Array]  # by dotted name, such as "t5.encoder_layers.0.mlp.up"
TOKEN_TABLES = ("t5.embedding", "t5.lm_head")


class AbstractModel:
    """A model's structure: its weights' names, shapes and axes, without their values."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._graph, state = nnx.split(nnx.eval_shape(lambda: P5(spec, nnx.Rngs(0))))
        self._variables = {_name(path): (path, variable) for path, variable in nnx.to_flat_state(state)}
        variables = {name: variable for name, (_, variable) in self._variables.items()}
        self.shapes = {name: jax.ShapeDtypeStruct(v.shape, v.dtype) for name, v in variables.items()}
        self.axes: dict[str, tuple[str | None, ...]] = {name: v.axes for name, v in variables.items()}
        self.trainable = [name for name, variable in variables.items() if isinstance(variable, nnx.Param)]

    def initial(self, seed: int) -> Weights:
        return weights_of(P5(self.spec, nnx.Rngs(seed)))

    def model(self, weights: Weights) -> P5:
        filled = {path: variable.replace(weights[name]) for name, (path, variable) in self._variables.items()}
        return nnx.merge(self._graph, nnx.from_flat_state(filled))


def is_layer_matrix(name: str, weight: jax.Array | jax.ShapeDtypeStruct) -> bool:
    return "_layers." in name and weight.ndim == 2


def rounded(weights: Weights, spec: ModelSpec) -> Weights:
    """The weights to compute with. Under the dtype "mixed", the layers' matrices become bfloat16."""
    if not _rounds(spec):
        return weights
    matrices = [k for k, x in weights.items() if k == "t5.lm_head" or is_layer_matrix(k, x)]
    return weights | {name: weights[name].astype(jnp.bfloat16) for name in matrices}


def rounded_model(model: P5) -> P5:
    if not _rounds(model.spec):
        return model
    return AbstractModel(model.spec).model(rounded(weights_of(model), model.spec))


def _rounds(spec: ModelSpec) -> bool:
    return spec.dtype == "mixed" and jax.default_backend() == "cpu" and cpu.has_bfloat16()


def weights_of(model: nnx.Module) -> Weights:
    return {_name(path): variable[...] for path, variable in nnx.to_flat_state(nnx.state(model))}


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
