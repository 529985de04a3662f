"""What training examples are told of time, so that the model can answer with it or without."""

import dataclasses

import numpy as np

from p5_jax import keyed_random
from p5_jax.data.dataset import Dataset
from p5_jax.prompts.sampling import RecordBatch

_UNTIMED = 0.15  # of histories, like one that a request gives as a bare list
_TOLD = 0.25  # of targets, which come with their own time


def as_requests_come(data: Dataset, records: RecordBatch) -> RecordBatch:
    """Some records lose their history's times, and some gain the time of their target."""
    times, is_timed = records.times, keyed_random.uniform(records.key, "untimed") >= _UNTIMED
    return dataclasses.replace(
        records,
        times=times.only(is_timed),
        asked_at=told_times(data, records.row, records.key),
    )


def told_times(data: Dataset, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The times of some of these target rows, and NaN for the rest."""
    return np.where(
        keyed_random.uniform(keyed_random.fold(keys, "told"), rows) < _TOLD, data.time[rows], np.nan
    )
