"""A TensorFlow Datasets data set that is already built on disk. Nothing is downloaded."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from p5_jax import offline
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.table import RawTable, from_arrow
from p5_jax.errors import P5Error

_BATCH = 1 << 15
Steps = tuple[str, ...]  # the way to a feature through nested dictionaries


def read(db: Database, name: str) -> RawTable:
    """All of the data set's splits as one table, with nested features flattened."""
    folder = Path(db.options.tfds_data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    folder = folder.expanduser().resolve()
    if not folder.is_dir():
        raise P5Error(f"{folder} does not exist. Pass --tfds_data_dir.")
    offline.quiet_tensorflow()
    import tensorflow as tf
    import tensorflow_datasets as tfds

    offline.hide_gpus(tf)
    # Unlike tfds.builder and tfds.load, this looks only in the folder: no bucket, no community registry.
    try:
        builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=str(folder))
    except (tfds.core.DatasetNotFoundError, ValueError):
        raise P5Error(
            f"No built TFDS data set {name!r} is in {folder}. Build it with `tfds build`."
        ) from None
    features = dict(_leaves(builder.info.features, ()))
    plain = {steps: feature for steps, feature in features.items() if _is_plain(feature, tfds)}
    if unread := ["/".join(steps) for steps in features if steps not in plain]:
        db.notes.append(f"Left out features that are not text or numbers: {', '.join(unread)}.")
    last = [steps[-1] for steps in plain]
    names = {steps: steps[-1] if last.count(steps[-1]) == 1 else "_".join(steps) for steps in plain}

    table = RawTable(db.new_name(), name)
    try:
        for batch in _batches(builder, list(plain), tfds):
            cells = {names[steps]: _array(batch[steps], plain[steps]) for steps in plain}
            from_arrow(db, pa.table(cells), f"{name}, after {table.stored:,} examples", table)
    except tf.errors.OpError as error:
        raise P5Error(f"Cannot read {name} in {folder}: {error.message}") from None
    if not table.stored:
        raise P5Error(f"{name} has no rows.")
    return table


def _leaves(feature: Any, steps: Steps) -> Iterator[tuple[Steps, Any]]:
    if hasattr(feature, "items"):
        for name, inner in sorted(feature.items()):
            yield from _leaves(inner, (*steps, name))
    else:
        yield steps, feature


def _is_plain(feature: Any, tfds: Any) -> bool:
    inner = feature.feature if isinstance(feature, tfds.features.Sequence) else feature
    return isinstance(inner, tfds.features.Tensor) and inner.shape == ()


def _pick(example: Any, steps: Steps) -> Any:
    return _pick(example[steps[0]], steps[1:]) if steps else example


def _batches(builder: Any, wanted: list[Steps], tfds: Any) -> Iterator[dict[Steps, list[Any]]]:
    for split in sorted(builder.info.splits):
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:  # which tf.data cannot read
            examples = iter(builder.as_data_source(split))
            while block := list(itertools.islice(examples, _BATCH)):
                yield {path: [np.asarray(_pick(x, path), object).tolist() for x in block] for path in wanted}
            continue
        config = tfds.ReadConfig(try_autocache=False)
        rows = builder.as_dataset(split, shuffle_files=False, read_config=config)
        for batch in rows.map(lambda e: tuple(_pick(e, steps) for steps in wanted)).ragged_batch(_BATCH):
            lists = (part.to_list() if hasattr(part, "to_list") else part.numpy().tolist() for part in batch)
            yield dict(zip(wanted, lists, strict=True))


def _array(cells: list[Any], feature: Any) -> pa.Array:
    """A column, with class labels by name and bytes as text."""
    labels = getattr(feature, "names", None)

    def spell(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(spell, cell))
        if labels:
            return labels[cell] if cell >= 0 else None
        return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell

    return pa.array(list(map(spell, cells)))
