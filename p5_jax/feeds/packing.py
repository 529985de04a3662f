"""Packs examples into rows of fixed length, so that little of a batch is padding.

Inputs [7 8 1] and [9 1], in a row of six:

    inputs           7 8 1 9 1 0
    inputs_segments  1 1 1 2 2 0      (attention stays within a segment)
"""

import dataclasses
import math

import numpy as np

from p5_jax.errors import P5Error
from p5_jax.prompts.examples import Examples

Batch = dict[str, np.ndarray]  # every array is [rows, length]


@dataclasses.dataclass(frozen=True)
class RowShape:
    """The room in one row, in tokens and in examples."""

    inputs: int
    targets: int
    examples: int  # the most in one row


def pack(examples: Examples, shape: RowShape, rows: int = 0) -> Batch:
    """Every example, in as many rows as that takes, and at least `rows`. Every feature is carried."""
    sizes = {side: examples[side].lengths for side in ("inputs", "targets")}
    row, segment = _place(sizes["inputs"], sizes["targets"], shape)
    rows, order = row.max(initial=rows - 1) + 1, np.lexsort((segment, row))
    batch = {}
    for side, lengths in sizes.items():
        width, lengths = getattr(shape, side), lengths[order]
        real = np.arange(width) < np.bincount(row[order], lengths, rows)[:, None]
        features = {name: x.take(order).flat() for name, x in examples.items() if name.startswith(side)}
        for name, values in {**features, f"{side}_segments": segment[order].repeat(lengths)}.items():
            batch[name] = np.zeros((rows, width), np.int32)
            batch[name][real] = values
    return batch


def pack_exactly(examples: Examples, shape: RowShape, rows: int, generator: np.random.Generator) -> Batch:
    """`rows` rows in a random order. Any rows beyond those are dropped."""
    packed = pack(examples, shape, rows)
    return take_rows(packed, generator.permutation(len(packed["inputs"]))[:rows])


def _place(inputs: np.ndarray, targets: np.ndarray, shape: RowShape) -> tuple[np.ndarray, np.ndarray]:
    """Each example's row and segment number.

    It opens as few rows as could hold what is waiting. Round by round, the roomiest first, each row takes
    the longest example that it has room for. What is left over gets new rows in the same way.
    """
    for side, lengths in (("inputs", inputs), ("targets", targets)):
        if (longest := lengths.max(initial=0)) > getattr(shape, side):
            raise P5Error(f"An example has {longest} {side} tokens and a row has {getattr(shape, side)}.")
    row, segment = np.zeros((2, len(inputs)), np.int64)
    sizes = np.stack([inputs, targets, np.ones_like(inputs)])
    capacity = np.array(dataclasses.astuple(shape))[:, None]
    waiting, opened = np.argsort(-inputs, kind="stable"), 0
    while len(waiting):
        room = capacity.repeat(math.ceil((sizes[:, waiting] / capacity).sum(1).max()), 1)
        while len(waiting):
            rows = np.flatnonzero(room.min(0) > 0)
            rows = rows[np.argsort(-room[0, rows], kind="stable")]
            turn = np.arange(len(rows))
            picks = turn + np.maximum.accumulate(np.searchsorted(-inputs[waiting], -room[0, rows]) - turn)
            fits = (picks < len(waiting)) & (targets[waiting.take(picks, mode="clip")] <= room[1, rows])
            if not fits.any():
                break
            rows, taken, waiting = rows[fits], waiting[picks[fits]], np.delete(waiting, picks[fits])
            room[:, rows] -= sizes[:, taken]
            row[taken], segment[taken] = opened + rows, shape.examples - room[2, rows]
        opened += room.shape[1]
    return row, segment


def fit_shape(sample: Examples, inputs: int, targets: int) -> RowShape:
    """The row of `inputs` tokens that takes `sample` in the fewest positions, counting both sides.

    The decoder and its softmax cost the same on padding as on answers. `targets` is the least that it
    gets: the longest that one answer can be.
    """
    sizes = sample["inputs"].lengths, sample["targets"].lengths

    def cost(shape: RowShape) -> int:
        return (_place(*sizes, shape)[0].max() + 1) * (shape.inputs + shape.targets + shape.examples / 4)

    usual = inputs / sizes[0].mean()
    counts = {math.ceil(usual * x) for x in (1, 1.15, 1.3, 1.5, 2, 3)}
    widths = {max(targets, math.ceil(count * sizes[1].mean())) for count in counts}
    widths |= {math.ceil(targets * x) for x in (1, 1.25, 1.5)}
    shapes = (RowShape(inputs, -(-w // 2) * 2, n) for w in sorted(widths) for n in sorted(counts))
    return min(shapes, key=cost)


def take_rows(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def stack_rows(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def resize(batch: Batch, rows: int) -> Batch:
    """The first `rows` rows, with empty ones added if there are too few."""
    return {name: np.pad(x[:rows], [(0, max(rows - len(x), 0)), (0, 0)]) for name, x in batch.items()}
