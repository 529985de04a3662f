"""Training steps, with dropout, clipping and AdamW, and equally many examples to an update."""

from pathlib import Path

import jax
import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy

import p5_jax
from benchmarks.speed.bench import Bench, forward_flops
from p5_jax.data.dataset import Dataset
from p5_jax.feeds import packing
from p5_jax.feeds.feed import Feed
from p5_jax.model.config import ModelSpec
from p5_jax.model.sharding import make_mesh
from p5_jax.model.weights import AbstractModel
from p5_jax.prompts.examples import Examples
from p5_jax.ragged import Ragged
from p5_jax.runs.config import Recipe
from p5_jax.training import memory, setup
from p5_jax.training.step import Trainer

_WHOLE = 1 << 20  # examples in a microbatch that takes a whole update, as a GPU likes best


def pretrained(bench: Bench, data: str, model: str) -> None:
    recipe = p5_jax.recipe("paper", pretrained=model)
    rows, steps, sizes = (64, bench.count(2) // 4, [_WHOLE]) if bench.gpu else (12, bench.count(2), [4, 8])
    ours, config, block = _ours(bench, data, recipe, rows, steps)
    lengths = [block[side].lengths for side in ("inputs", "targets")]
    padded = _peer(bench, config, block, np.arange(len(lengths[0])), steps, 64 if bench.gpu else 16)
    flops = 3 * forward_flops(config, *lengths, lengths[1] * config.vocab_size)
    peers = {"transformers, padded as P5 does": padded} | _sorted_peers(bench, config, block, steps, sizes)
    bench.show(
        f"Train {Path(model).name}, {lengths[0].mean():.0f} input tokens an example", ours, peers, flops
    )
    _show_compiled(bench, ours, config, block, steps)


def small(bench: Bench, data: str, recipe: Recipe) -> None:
    """The peer also keeps its token vectors fixed, and is tried in bfloat16 too."""
    rows, steps, sizes = (
        (64, bench.count(2) // 4, [_WHOLE]) if bench.gpu else (16, bench.count(4), [8, 16, 32])
    )
    ours, config, block = _ours(bench, data, recipe, rows, steps)
    lengths = [block[side].lengths for side in ("inputs", "targets")]
    order = np.lexsort(lengths[::-1])

    def rate(bfloat16: bool) -> float:
        return max(_peer(bench, config, block, order, steps, each, True, bfloat16) for each in sizes)

    peers = bench.with_onednn("transformers, sorted by length", lambda: rate(False))
    if not bench.gpu:
        peers["transformers, sorted by length, in bfloat16 on oneDNN"] = rate(True)
    flops = 3 * forward_flops(config, *lengths, 2 / 3 * lengths[1] * config.vocab_size)
    bench.show(f"Train small, {lengths[0].mean():.0f} input tokens an example", ours, peers, flops, True)
    _show_compiled(bench, ours, config, block, steps, frozen_vocabulary=True)


def compact(bench: Bench, data: str) -> None:
    """Without what the peer cannot do: shared prefixes, wider item vectors, Muon and averaging."""
    same = {"share_prefixes": False, "times": False, "item_width": 128, "muon": False, "averaging": 0}
    recipe = p5_jax.recipe("compact", **same)
    steps = bench.count(16) // (8 if bench.gpu else 1)
    ours, config, block = _ours(bench, data, recipe, 64, steps)
    lengths = [block[side].lengths for side in ("inputs", "targets")]
    peers = _sorted_peers(bench, config, block, steps, [_WHOLE] if bench.gpu else [64, 128, 512])
    items = config.sampled_items
    flops = 3 * forward_flops(config, *lengths, lengths[1] * config.vocab_size + items)
    bench.show(f"Train compact, {lengths[0].mean():.0f} input tokens an example", ours, peers, flops)
    _show_compiled(bench, ours, config, block, steps)


def _sorted_peers(
    bench: Bench, config: ModelSpec, block: Examples, steps: int, sizes: list[int]
) -> dict[str, float]:
    """With the best of these microbatch sizes."""
    order = np.argsort(block["inputs"].lengths)
    return bench.with_onednn(
        "transformers, sorted by length",
        lambda: max(_peer(bench, config, block, order, steps, each) for each in sizes),
    )


def _show_compiled(
    bench: Bench, ours: float, config: ModelSpec, block: Examples, steps: int, frozen_vocabulary: bool = False
) -> None:
    """On a GPU. It comes last, since it takes minutes to compile."""
    if bench.gpu:
        order = np.argsort(block["inputs"].lengths)
        rate = _peer(bench, config, block, order, steps, _WHOLE, frozen_vocabulary, compiled=True)
        bench.show_peers(ours, {"transformers, sorted by length, with torch.compile": rate})


def _ours(
    bench: Bench, data: str, recipe: Recipe, rows: int, steps: int
) -> tuple[float, ModelSpec, Examples]:
    """The rate, the model's sizes, and the examples that were trained on."""
    builder = setup.new_builder(Dataset(data), recipe)
    feed, (config, weights) = Feed(builder, 0), setup.starting_model(recipe, builder)
    batches = [feed.batch(rows, step) for step in range(steps)]
    slots = min(feed.shape.targets, feed.shape.examples * builder.mixture.most_target_items())
    trainer = Trainer(AbstractModel(config), recipe.training, make_mesh((1, 1, 1)), 1000, slots)
    memory.fit(trainer, rows, feed.widths)
    state = trainer.initial_state(weights)

    def train() -> None:
        nonlocal state
        for step, batch in enumerate(batches):
            state, _ = trainer.step(state, batch, step)
        jax.block_until_ready(state)

    block = _unpacked(packing.stack_rows(batches))
    return bench.ours(train, len(block["inputs"])), config, block


def _unpacked(batch: packing.Batch) -> Examples:
    found = {}
    for side in ("inputs", "targets"):
        segments = batch[f"{side}_segments"]
        owners = (segments + np.arange(len(segments))[:, None] * (segments.max() + 1))[segments > 0]
        found[side] = Ragged.of(batch[side][segments > 0], np.unique(owners, return_counts=True)[1])
    return found


class _Peer(torch.nn.Module):
    """transformers' T5 at our sizes. It computes no logits on padding, and samples the items as ours does.

    It has none of our added embeddings, item words or shortcuts, so it does less than ours.
    """

    def __init__(self, ours: ModelSpec) -> None:
        super().__init__()
        sizes = {
            "d_model": ours.width,
            "d_kv": ours.head_size,
            "d_ff": ours.mlp_size,
            "num_heads": ours.heads,
        }
        layers = {"num_layers": ours.encoder_layers, "num_decoder_layers": ours.decoder_layers}
        form = "gated-gelu" if ours.gated else "relu"
        vocabulary = ours.vocab_size + ours.num_items
        self.t5 = transformers.T5Model(
            transformers.T5Config(
                vocab_size=vocabulary, feed_forward_proj=form, use_cache=False, **sizes, **layers
            )
        )
        for module in self.t5.modules():
            if isinstance(getattr(module, "dropout", None), float) and not ours.attention_dropout:
                module.dropout = 0.0
        self.text, self.samples = ours.vocab_size, ours.sampled_items

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        before = torch.nn.functional.pad(targets[:, :-1], (1, 0))
        states = self.t5(inputs, inputs > 0, decoder_input_ids=before).last_hidden_state[targets > 0]
        states, targets, table = states * states.shape[1] ** -0.5, targets[targets > 0], self.t5.shared.weight
        loss = cross_entropy(
            torch.nn.functional.linear(states, table[: self.text]), targets.clamp(max=self.text - 1)
        )
        if self.samples:
            items = targets >= self.text
            logits = torch.nn.functional.linear(states[items], table[self.text : self.text + self.samples])
            loss = loss + cross_entropy(logits, targets[items] % self.samples, reduction="sum") / len(targets)
        return loss


def _peer(
    bench: Bench,
    config: ModelSpec,
    block: Examples,
    order: np.ndarray,
    steps: int,
    each: int,
    frozen_vocabulary: bool = False,
    bfloat16: bool = False,
    compiled: bool = False,
) -> float:
    model = _Peer(config).to(bench.device).train()
    model.t5.shared.weight.requires_grad_(not frozen_vocabulary)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    forward = torch.compile(model, dynamic=True) if compiled else model
    updates = [
        [
            [
                torch.from_numpy(block[side].take(part).padded()).long().to(bench.device)
                for side in ("inputs", "targets")
            ]
            for part in np.array_split(update, max(1, round(len(update) / each)))
        ]
        for update in np.array_split(order, steps)
    ]

    def train(updates: list[list[list[torch.Tensor]]]) -> None:
        for update in updates:
            for inputs, targets in update:
                with torch.autocast(bench.device, torch.bfloat16, enabled=bench.gpu or bfloat16):
                    loss = forward(inputs, targets)
                loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return bench.peer(lambda: train(updates), len(order), lambda: train([[[x[:2] for x in updates[0][0]]]]))
