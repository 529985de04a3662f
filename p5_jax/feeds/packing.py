"""Packs examples into rows of fixed length, so that little of a batch is padding.

Inputs [7 8 1] and [9 1], in a row of six:

    inputs           7 8 1 9 1 0
    inputs_segments  1 1 1 2 2 0      (attention stays within a segment)
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from p5_jax.errors import P5Error
from p5_jax.prompts.examples import Examples

Batch = dict[str, np.ndarray]  # every array is [rows, length]
_SIDES = ("inputs", "targets", "prefixes")


@dataclasses.dataclass(frozen=True)
class RowShape:
    """The room in one row, in tokens and in examples."""

    inputs: int
    targets: int
    examples: int  # the most in one row
    prefixes: int = 0


def pack(examples: Examples, shape: RowShape, rows: int = 0) -> Batch:
    """Every example, in as many rows as that takes, and at least `rows`. Every feature is carried."""
    sizes = _sizes(examples)
    row, segment = _place(sizes, shape)
    if not shape.prefixes:
        del sizes["prefixes"]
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


def _sizes(examples: Examples) -> dict[str, np.ndarray]:
    none = np.zeros(len(examples["inputs"]), int)
    return {side: examples[side].lengths if side in examples else none for side in _SIDES}


def _place(lengths: Mapping[str, np.ndarray], shape: RowShape) -> tuple[np.ndarray, np.ndarray]:
    """Each example's row and segment number.

    It opens as few rows as could hold what is waiting. Round by round, the roomiest first, each row takes
    the longest example that it has room for. What is left over gets new rows in the same way.
    """
    for side in _SIDES:
        if (longest := lengths[side].max(initial=0)) > getattr(shape, side):
            raise P5Error(f"An example has {longest} {side} tokens and a row has {getattr(shape, side)}.")
    inputs = lengths["inputs"]
    row, segment = np.zeros((2, len(inputs)), np.int64)
    sizes = np.stack([inputs, lengths["targets"], np.ones_like(inputs), lengths["prefixes"]])
    capacity = np.array(dataclasses.astuple(shape))[:, None]
    waiting, opened = np.argsort(-inputs, kind="stable"), 0
    while len(waiting):
        room = capacity.repeat(math.ceil((sizes[:, waiting] / np.maximum(capacity, 1)).sum(1).max()), 1)
        while len(waiting):
            rows = np.flatnonzero(room[:3].min(0) > 0)
            rows = rows[np.argsort(-room[0, rows], kind="stable")]
            turn = np.arange(len(rows))
            picks = turn + np.maximum.accumulate(np.searchsorted(-inputs[waiting], -room[0, rows]) - turn)
            fits = (picks < len(waiting)) & (sizes[:, waiting.take(picks, mode="clip")] <= room[:, rows]).all(
                0
            )
            if not fits.any():
                break
            rows, taken, waiting = rows[fits], waiting[picks[fits]], np.delete(waiting, picks[fits])
            room[:, rows] -= sizes[:, taken]
            row[taken], segment[taken] = opened + rows, shape.examples - room[2, rows]
        opened += room.shape[1]
    return row, segment


def fit_shape(sample: Examples, inputs: int, targets: int, prefixes: int = 0) -> RowShape:
    """The row of `inputs` tokens that takes `sample` in the fewest positions, counting every side.

    The decoder and its softmaxes cost the same on padding as on answers. `targets` and `prefixes` are the
    least that it gets: the most that one example can have.
    """
    sizes = _sizes(sample)

    def cost(shape: RowShape) -> float:
        positions = shape.inputs + shape.targets + shape.examples / 4 + shape.prefixes
        return (_place(sizes, shape)[0].max() + 1) * positions

    usual = inputs / sizes["inputs"].mean()
    counts = {math.ceil(usual * x) for x in (1, 1.15, 1.3, 1.5, 2, 3)}
    widths = {max(targets, math.ceil(count * sizes["targets"].mean())) for count in counts}
    widths |= {math.ceil(targets * x) for x in (1, 1.25, 1.5)}
    slots = sorted({_even(max(prefixes, usual * sizes["prefixes"].mean() * x)) for x in (1, 1.2, 1.5, 2)})
    shapes = (RowShape(inputs, _even(w), n, slots[-1]) for w in sorted(widths) for n in sorted(counts))
    best = min(shapes, key=cost)
    return min((dataclasses.replace(best, prefixes=count) for count in slots), key=cost)


def _even(size: float) -> int:
    return 2 * math.ceil(size / 2)


def take_rows(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def stack_rows(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def resize(batch: Batch, rows: int) -> Batch:
    """The first `rows` rows, with empty ones added if there are too few."""
    return {name: np.pad(x[:rows], [(0, max(rows - len(x), 0)), (0, 0)]) for name, x in batch.items()}
