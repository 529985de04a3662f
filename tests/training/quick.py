"""Saves time in a process that runs `p5 train` several times, with one model on one mesh."""

import functools
import importlib
import sys

from p5_jax.api import train, trained
from p5_jax.model.weights import Skeleton
from p5_jax.training.step import Trainer


def build_once():
    sys.modules["torch"] = None  # tensorboardX imports it if it can
    importlib.import_module("tensorboardX")
    del sys.modules["torch"]
    train.Skeleton = trained.Skeleton = functools.cache(Skeleton)
    lower, lowered = Trainer.lower, []

    def lower_once(*arguments):
        lowered[:] = lowered or [lower(*arguments)]
        return lowered[0]

    Trainer.lower = lower_once
