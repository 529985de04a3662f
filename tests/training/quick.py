"""Saves time in a process that runs `p5 train` several times, with one model on one mesh."""

import functools
import importlib
import sys

from p5_jax.model.weights import AbstractModel
from p5_jax.runs import loaded
from p5_jax.training import job
from p5_jax.training.step import Trainer


def build_once():
    sys.modules["torch"] = None  # tensorboardX imports it if it can
    importlib.import_module("tensorboardX")
    del sys.modules["torch"]
    job.AbstractModel = loaded.AbstractModel = functools.cache(AbstractModel)
    lower, lowered = Trainer.lower, []

    def lower_once(*arguments):
        lowered[:] = lowered or [lower(*arguments)]
        return lowered[0]

    Trainer.lower = lower_once
