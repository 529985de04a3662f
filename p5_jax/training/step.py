"""The one jitted, sharded train step, and the state that it carries."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from p5_jax.model.kernels import ROWS
from p5_jax.model.layers import Features
from p5_jax.model.loss import example_count, summed_loss
from p5_jax.model.sharding import weight_shardings
from p5_jax.model.weights import Skeleton, Weights
from p5_jax.prompts import draws
from p5_jax.prompts.packing import Batch
from p5_jax.training.config import TrainConfig

State = dict[str, Any]  # "weights" and "optimizer"


def schedule(config: TrainConfig, steps: int) -> optax.Schedule:
    warmup = max(1, round(config.warmup * steps))
    return lambda step: (
        config.learning_rate * jnp.minimum((step + 1) / warmup, (steps - step) / (steps - warmup + 1))
    )


class Trainer:
    def __init__(
        self, skeleton: Skeleton, config: TrainConfig, mesh: Mesh, steps: int, item_slots: int
    ) -> None:
        self.skeleton, self.config, self.item_slots = skeleton, config, item_slots
        decayed = {name: not name.endswith("bias.table") for name in skeleton.trainable}
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(config.clip_norm),
            optax.adamw(
                schedule(config, steps),
                eps=config.adam_epsilon,
                weight_decay=config.weight_decay,
                mask=decayed,
            ),
        )
        shapes = jax.eval_shape(self._fresh, skeleton.shapes)
        by_name, everywhere = weight_shardings(skeleton, mesh), NamedSharding(mesh, PartitionSpec())
        # Adam's moments are dicts with the weights' own names, so they are sharded alike.
        self._shardings = jax.tree.map_with_path(
            lambda path, _: by_name.get(getattr(path[-1], "key", ""), everywhere), shapes
        )
        self.abstract_state: State = jax.tree.map(lambda x, s: x.update(sharding=s), shapes, self._shardings)
        self._batch_sharding = NamedSharding(mesh, PartitionSpec(None, ROWS))
        self._update = jax.jit(self._updated, donate_argnums=0, out_shardings=(self._shardings, everywhere))

    def initial_state(self, given: Mapping[str, np.ndarray]) -> State:
        """Random weights, made in their shards, but for those given."""
        placed = {
            name: jax.device_put(value, self._shardings["weights"][name]) for name, value in given.items()
        }
        return jax.jit(
            lambda given: self._fresh(self.skeleton.initial(self.config.seed) | given),
            out_shardings=self._shardings,
        )(placed)

    def step(self, state: State, batch: Batch, step: int) -> tuple[State, jax.Array]:
        """The next state, and the batch's mean loss. The old state is used up."""
        split = {name: x.reshape(self.config.microbatches, -1, x.shape[1]) for name, x in batch.items()}
        seeds = draws.fold(self.config.seed, "dropout", step, np.arange(self.config.microbatches)).astype(
            np.uint32
        )
        return self._update(state, jax.device_put(split, self._batch_sharding), seeds)

    def _fresh(self, weights: Weights) -> State:
        return {"weights": weights, "optimizer": self._optimizer.init(self._trainable(weights))}

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.skeleton.trainable}

    def _updated(self, state: State, batches: Features, seeds: jax.Array) -> tuple[State, jax.Array]:
        weights = state["weights"]
        parameters, count = self._trainable(weights), jnp.maximum(example_count(batches), 1)

        @jax.value_and_grad
        def share(parameters: Weights, batch: Features, seed: jax.Array) -> jax.Array:
            model = self.skeleton.model(weights | parameters)
            with jax.sharding.use_abstract_mesh(self._batch_sharding.mesh.abstract_mesh):
                return summed_loss(model, batch, self.item_slots, seed) / count

        if len(seeds) == 1:
            loss, gradients = share(parameters, *jax.tree.map(lambda x: x[0], (batches, seeds)))
        else:
            (loss, gradients), _ = jax.lax.scan(
                lambda total, part: (optax.tree.add(total, share(parameters, *part)), None),
                (jnp.zeros(()), optax.tree.zeros_like(parameters)),
                (batches, seeds),
            )
        updates, optimizer = self._optimizer.update(gradients, state["optimizer"], parameters)
        return {"weights": weights | optax.apply_updates(parameters, updates), "optimizer": optimizer}, loss
