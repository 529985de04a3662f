"""Packs examples into rows of fixed length, so that little of a batch is padding.

Inputs [7 8 1] and [9 1], in a row of six:

    inputs           7 8 1 9 1 0
    inputs_segments  1 1 1 2 2 0      (attention stays within a segment)
"""

import dataclasses

import numpy as np

from p5_jax.errors import P5Error
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.ragged import spans

Batch = dict[str, np.ndarray]  # every array is [rows, length]
_OPEN_ROWS = 12


@dataclasses.dataclass(frozen=True)
class RowShape:
    inputs: int
    targets: int
    examples: int  # the most in one row


def pack(examples: Examples, shape: RowShape) -> Batch:
    """Every example, in as many rows as that takes. Every feature is carried."""
    sizes = {side: examples[side].lengths for side in ("inputs", "targets")}
    for side, lengths in sizes.items():
        if lengths.max(initial=0) > getattr(shape, side):
            raise P5Error(
                f"An example has {lengths.max()} {side} tokens and a row has {getattr(shape, side)}."
            )
    row, segment, *offsets = _first_fit(sizes["inputs"].tolist(), sizes["targets"].tolist(), shape)
    rows = row.max(initial=-1) + 1
    batch = {}
    for (side, lengths), offset in zip(sizes.items(), offsets, strict=True):
        width = getattr(shape, side)
        places = spans(row * width + offset, lengths)
        features = {name: feature.flat() for name, feature in examples.items() if name.startswith(side)}
        for name, values in {**features, f"{side}_segments": np.repeat(segment, lengths)}.items():
            batch[name] = np.zeros((rows, width), np.int32)
            batch[name].reshape(-1)[places] = values
    return batch


def _first_fit(inputs: list[int], targets: list[int], shape: RowShape) -> np.ndarray:
    """For each example: its row, its segment number, and where its inputs and targets start."""
    places = []
    open_rows: list[list[int]] = []  # each is the place of the row's next example
    rows, full = 0, shape.inputs - min(inputs, default=0)
    for size, target_size in zip(inputs, targets, strict=True):
        last_start, last_target_start = shape.inputs - size, shape.targets - target_size
        for place in open_rows:
            if place[2] <= last_start and place[3] <= last_target_start:
                break
        else:
            if len(open_rows) == _OPEN_ROWS:
                del open_rows[0]
            open_rows.append(place := [rows, 1, 0, 0])
            rows += 1
        places += place
        place[1] += 1
        place[2] += size
        place[3] += target_size
        if place[2] > full or place[1] > shape.examples:
            open_rows.remove(place)
    return np.array(places, np.int64).reshape(-1, 4).T


def fit_shape(sample: Examples, inputs: int, targets: int) -> RowShape:
    """A row with room for the targets and examples that nine in ten full rows of `sample` hold.

    The decoder and its softmax cost the same on padding as on answers, so they get no more than that,
    though never less than `targets`, the longest that one answer can be.
    """
    segments = pack(sample, RowShape(inputs, max(inputs, 4 * targets), inputs))["targets_segments"]
    tokens, count = (int(np.quantile(x, 0.9)) for x in ((segments > 0).sum(1), segments.max(1)))
    return RowShape(inputs, -(-max(tokens, targets) // 4) * 4, count)


def take_rows(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def stack_rows(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def resize(batch: Batch, rows: int) -> Batch:
    """The first `rows` rows, with empty ones added if there are too few."""
    return {name: np.pad(x[:rows], [(0, max(rows - len(x), 0)), (0, 0)]) for name, x in batch.items()}
