"""The one jitted, sharded train step, and the state that it carries."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from p5_jax import keyed_random
from p5_jax.device import tuning
from p5_jax.errors import P5Error
from p5_jax.feeds.feed import HostShare
from p5_jax.feeds.packing import Batch
from p5_jax.model.heads.tables import PREFIX
from p5_jax.model.kernels import ROWS, row_shards
from p5_jax.model.layers import Features
from p5_jax.model.loss import answer_count, summed_loss
from p5_jax.model.precision import precision_of
from p5_jax.model.sharding import weight_shardings
from p5_jax.model.weights import TOKEN_TABLES, AbstractModel, Weights, rounded
from p5_jax.runs.checkpoints import State
from p5_jax.runs.config import TrainConfig
from p5_jax.training.optimizer import optimizer, schedule, share_in_average

Gradients = tuple[jax.Array, Weights]  # after their loss
_LONG_TARGETS = 24  # a row this long is sized for a rare long answer, so most of it is padding


@jax.jit
def _all_finite(weights: Weights) -> jax.Array:
    return jnp.stack([jnp.isfinite(x).all() for x in weights.values()]).all()


def _accumulated(
    share: Callable[[Features, jax.Array], Gradients], like: Weights, batches: Features, seeds: jax.Array
) -> Gradients:
    """The sum over microbatches. On a CPU, rows with short answers go together, through a shorter decoder."""
    segments = batches["targets_segments"]
    full = short = segments.shape[2]
    if tuning().groups_short_answers and full >= _LONG_TARGETS:
        short, order = 3 * full // 8, jnp.argsort((segments > 0).sum(2).ravel())
        batches = {name: x.reshape(len(order), -1)[order].reshape(x.shape) for name, x in batches.items()}

    def add(length: int, total: Gradients, batch: Features, seed: jax.Array) -> Gradients:
        cut = {name: x[:, :length] if name.startswith("targets") else x for name, x in batch.items()}
        return optax.tree.add(total, share(cut, seed))

    def take(total: Gradients, part: tuple[Features, jax.Array]) -> tuple[Gradients, None]:
        decoders = [functools.partial(add, length) for length in sorted({short, full})]
        is_long = part[0]["targets_segments"][:, short:].any()
        return jax.lax.switch(is_long.astype(int), decoders, total, *part), None

    return jax.lax.scan(take, (jnp.zeros(()), optax.tree.zeros_like(like)), (batches, seeds))[0]


class Trainer:
    """Compiles and takes the train step for one model on one mesh."""

    def __init__(
        self,
        abstract_model: AbstractModel,
        config: TrainConfig,
        mesh: Mesh,
        steps: int,
        item_slots: int,
        rate_factor: float = 1,
    ) -> None:
        self.abstract_model, self.config, self.item_slots = abstract_model, config, item_slots
        self.steps, self.microbatches, self.row_shards = steps, config.microbatches or 1, row_shards(mesh)
        frozen = TOKEN_TABLES if config.frozen_vocabulary and config.starts_pretrained else ()
        self.trainable = [name for name in abstract_model.trainable if name not in frozen]
        rate = schedule(config, steps, rate_factor)
        self._optimizer = optimizer(
            config, rate, {name: abstract_model.shapes[name] for name in self.trainable}
        )
        shapes = jax.eval_shape(self._fresh, abstract_model.shapes)
        by_name, everywhere = weight_shardings(abstract_model, mesh), NamedSharding(mesh, PartitionSpec())
        # Adam's moments are dicts with the weights' own names, so they are sharded alike.
        self._shardings = jax.tree.map_with_path(
            lambda path, _: by_name.get(getattr(path[-1], "key", ""), everywhere), shapes
        )
        self.abstract_state: State = jax.tree.map(lambda x, s: x.update(sharding=s), shapes, self._shardings)
        self._batch_sharding = NamedSharding(mesh, PartitionSpec(None, ROWS))
        self._update = jax.jit(self._updated, donate_argnums=0, out_shardings=(self._shardings, everywhere))
        self._compiled: Callable[..., Any] = self._update

    def lower(self, rows: int, widths: Mapping[str, int]) -> jax.stages.Lowered:
        """The step for batches of `rows` rows, from shapes alone."""
        shape = functools.partial(jax.ShapeDtypeStruct, dtype=jnp.int32, sharding=self._batch_sharding)
        batch = {name: shape((*self._split(rows), width)) for name, width in widths.items()}
        seeds = jax.ShapeDtypeStruct((self.microbatches,), jnp.uint32)
        return self._update.lower(self.abstract_state, batch, seeds, jax.ShapeDtypeStruct((), jnp.float32))

    def compile(self, rows: int, widths: Mapping[str, int], microbatches: int) -> jax.stages.Compiled:
        """Makes this the step that is taken."""
        self.microbatches = microbatches
        compiled = self._compiled = self.lower(rows, widths).compile()
        return compiled

    def share(self, rows: int) -> HostShare:
        """The rows of a batch that this host's devices take."""
        shape = self._split(rows)
        held: dict[int, set[int]] = {}
        indices = self._batch_sharding.devices_indices_map(shape)
        for device in self._batch_sharding.mesh.devices.flat:
            held.setdefault(device.process_index, set()).update(range(shape[1])[indices[device][1]])
        distinct = sorted({tuple(sorted(places)) for places in held.values()})
        if len(held) < jax.process_count() or sum(map(len, distinct)) != shape[1]:
            raise P5Error(f"MESH={self.config.mesh} must use every host, and divide their devices evenly.")
        own = tuple(sorted(held[jax.process_index()]))
        return HostShare(np.arange(np.prod(shape)).reshape(shape)[:, own].ravel(), len(distinct))

    def initial_state(self, given: Mapping[str, np.ndarray]) -> State:
        """Random weights, made in their shards, but for those given."""
        shardings, place = self._shardings["weights"], jax.make_array_from_callback
        placed = {name: place(x.shape, shardings[name], x.__getitem__) for name, x in given.items()}
        return jax.jit(
            lambda given: self._fresh(self.abstract_model.initial(self.config.seed) | given),
            out_shardings=self._shardings,
        )(placed)

    def step(self, state: State, batch: Batch, step: int) -> tuple[State, jax.Array]:
        """The next state and the batch's mean loss, from this host's share. The old state is used up."""
        split = {name: x.reshape(self.microbatches, -1, x.shape[1]) for name, x in batch.items()}
        seeds = keyed_random.fold(self.config.seed, "dropout", step, np.arange(self.microbatches))
        placed = jax.make_array_from_process_local_data(self._batch_sharding, split)
        return self._compiled(state, placed, seeds.astype(np.uint32), share_in_average(self.config, step))

    def is_finite(self, state: State) -> bool:
        return bool(_all_finite(state["weights"]))

    def _split(self, rows: int) -> tuple[int, int]:
        """Microbatches, and the rows in each, rounded up to suit the devices."""
        return self.microbatches, -(-rows // (self.microbatches * self.row_shards)) * self.row_shards

    def _fresh(self, weights: Weights) -> State:
        state = {"weights": weights, "optimizer": self._optimizer.init(self._trainable(weights))}
        return state | ({"iterate": self._trainable(weights)} if self.config.averaging else {})

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.trainable}

    def _updated(
        self, state: State, batches: Features, seeds: jax.Array, in_average: jax.Array
    ) -> tuple[State, jax.Array]:
        weights = state["weights"] | state.get("iterate", {})
        parameters, count = self._trainable(weights), jnp.maximum(answer_count(batches), 1)
        factors = rounded(weights, self.abstract_model.spec)  # once, for all microbatches

        @jax.value_and_grad
        def share(parameters: Weights, batch: Features, seed: jax.Array) -> jax.Array:
            model = self.abstract_model.model(factors | parameters)
            with jax.sharding.use_abstract_mesh(self._batch_sharding.mesh.abstract_mesh):
                return summed_loss(model, batch, self.item_slots, seed) / count

        of_batch = functools.partial(share, self._trainable(factors))
        if len(seeds) == 1:
            loss, gradients = of_batch(*jax.tree.map(lambda x: x[0], (batches, seeds)))
        else:
            loss, gradients = _accumulated(of_batch, parameters, batches, seeds)
        gradients = optax.tree.cast(gradients, jnp.float32)
        with jax.named_scope("optimizer"), precision_of(self.abstract_model.spec):
            updates, moments = self._optimizer.update(gradients, state["optimizer"], parameters)
        if self.config.item_learning_rate:
            faster = self.config.item_learning_rate / self.config.learning_rate
            updates |= {name: faster * x for name, x in updates.items() if name.startswith(PREFIX)}
        iterate = optax.apply_updates(parameters, updates)
        if not self.config.averaging:
            return {"weights": weights | iterate, "optimizer": moments}, loss
        average = optax.incremental_update(iterate, self._trainable(state["weights"]), in_average)
        return {"weights": weights | average, "optimizer": moments, "iterate": iterate}, loss
