"""A model's weights as one flat dict, which is what the optimiser and checkpoints see."""

import jax
from flax import nnx

from p5_jax.model.config import T5Config
from p5_jax.model.t5 import T5

Weights = dict[str, jax.Array]  # by dotted name, such as "encoder_layers.0.mlp.up"


class Skeleton:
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
        state = nnx.state(T5(self.config, nnx.Rngs(seed)))
        return {_name(path): variable[...] for path, variable in nnx.to_flat_state(state)}

    def model(self, weights: Weights) -> T5:
        filled = {path: variable.replace(weights[name]) for name, (path, variable) in self._variables.items()}
        return nnx.merge(self._graph, nnx.from_flat_state(filled))


def _name(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
