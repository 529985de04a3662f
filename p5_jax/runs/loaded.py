"""A run with one of its checkpoints chosen."""

import copy
import hashlib
import json
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import jax
import numpy as np

from p5_jax.answers.calibration import Serving
from p5_jax.answers.text import QUOTABLE, Writer
from p5_jax.counts.neighbours import neighbours_of
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.decoding.job import Job
from p5_jax.decoding.predictor import Predictor
from p5_jax.decoding.ranker import Ranker
from p5_jax.errors import P5Error
from p5_jax.model.t5 import T5
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.paths import as_path
from p5_jax.prompts.templates import Template
from p5_jax.runs import remap
from p5_jax.runs.checkpoints import UNLOGGED, Checkpoints, Progress, merit
from p5_jax.runs.run import Run

_log = logging.getLogger(__name__)


class LoadedRun:
    """`checkpoint` is "best" on validation, "latest", a step, or a checkpoint's folder in this run.

    `data_dir`, if given, must be the data that the run was trained on.
    """

    def __init__(
        self, model_dir: str | Path, checkpoint: str | int = "best", data_dir: str | Path | None = None
    ) -> None:
        self.run = Run(model_dir)
        if data_dir is not None:
            self.run.check_data(Dataset(data_dir))
        self.builder = self.run.builder
        with Checkpoints(self.run.checkpoint_folder) as checkpoints:
            saved = checkpoints.saved()
        if not saved:
            raise P5Error(f"{model_dir} has no checkpoint yet. Wait for `p5 train`, or repeat its command.")
        named = {"best": max(saved, key=merit), "latest": saved[-1], **{str(p["step"]): p for p in saved}}
        folders = {(self.run.checkpoint_folder / f"checkpoint_{p['step']}").resolve(): p for p in saved}
        progress = named.get(str(checkpoint)) or folders.get(as_path(str(checkpoint)).resolve())
        if progress is None:
            raise P5Error(f"{model_dir} has no checkpoint {checkpoint}. Choose from: {', '.join(named)}.")
        self.progress = progress
        # A checkpoint that SIGTERM made was not validated, so it is served as the best one is.
        self.serving = Serving.of(named["best"] if UNLOGGED in progress else progress)
        self.step: int = progress["step"]
        self._note_if_unfinished(saved[-1], named["best"])
        hide = self.serving.hide_seen
        self.hide_seen = not self.builder.sampler.users_repeat() if hide is None else hide

    def _note_if_unfinished(self, latest: Progress, best: Progress) -> None:
        config, length = self.run.recipe.training, self.run.length
        may_have_stalled = (
            config.patience and not config.steps and latest is not best and UNLOGGED not in latest
        )
        if length and not may_have_stalled and latest["step"] < (steps := config.steps or length.steps):
            _log.warning(
                f"{self.run.path} is unfinished, at step {latest['step']:,} of {steps:,}. "
                f"Using step {self.step:,}."
            )

    @property
    def identity(self) -> str:
        """Differs for any other checkpoint, since its progress holds the time that training took."""
        return hashlib.sha256(
            json.dumps([self.run.stored, self.progress], sort_keys=True).encode()
        ).hexdigest()

    @cached_property
    def _abstract(self) -> AbstractModel:
        return AbstractModel(self.run.model_config)

    @cached_property
    def weights(self) -> Weights:
        """`read_weights`, kept for as long as this object is."""
        return self.read_weights()

    def read_weights(self) -> Weights:
        """The checkpoint's own, for the run's own data."""
        with Checkpoints(self.run.checkpoint_folder) as checkpoints:
            return checkpoints.weights(self.step, self._abstract)

    @cached_property
    def model(self) -> T5:
        if self.builder is self.run.builder:
            return self._abstract.model(self.weights)
        config, weights = remap.model(self.run.model_config, self.weights, self.run.builder, self.builder)
        return AbstractModel(config).model(jax.device_put(weights))

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.builder)

    def on(self, data: Dataset) -> "LoadedRun":
        """This checkpoint, for newer histories, users and items, which are matched by their own IDs."""
        if data.manifest.fingerprint == self.builder.data.manifest.fingerprint:
            return self
        other = copy.copy(self)
        for name in ("model", "predictor"):
            vars(other).pop(name, None)
        other.builder = remap.builder(self.run.builder, data)
        return other

    def template(self, prompt: str) -> Template:
        template = self.builder.template(prompt)
        self.run.builder.mixture.require(template)
        return template

    def ranker(self, prior: bool | None = None) -> Ranker:
        """By default, the prior is on for each way of ranking in which validation showed a gain."""
        weights = self.serving.weights
        if prior and not weights:
            raise P5Error(
                f"{self.run.path} has no prior: it was trained without one, or without validation data."
            )
        weights = {
            way: x for way, x in weights.items() if (way in self.serving.gains if prior is None else prior)
        }
        if not weights:
            return Ranker(self.predictor)
        own = self.builder is self.run.builder
        return Ranker(
            self.predictor, self.run.neighbours if own else neighbours_of(self.builder.data), weights
        )

    @property
    def trusted_text(self) -> frozenset[str]:
        """The fields for which the model's own text is served. With no validation, a pretrained one's is."""
        pretrained = self.run.recipe.training.starts_pretrained
        return frozenset(field for field in QUOTABLE if self.serving.writes.get(field, pretrained))

    def job(
        self,
        count: int | None = 10,
        hide_seen: bool | None = None,
        prior: bool | None = None,
        allowed: Sequence[str] | None = None,
        excluded: Sequence[str] | None = None,
        mode: str = "predict",
    ) -> Job:
        mask = None
        if allowed is not None or excluded is not None:
            mask = np.full(self.builder.data.num_items, allowed is None)
            mask[self._items(allowed or (), "allowed")] = True
            mask[self._items(excluded or (), "excluded")] = False
            if not mask.any():
                raise P5Error(
                    "The allowed and excluded items leave none to recommend. Use the data's own IDs."
                )
        alone, hide_seen = prior is False, self.hide_seen if hide_seen is None else hide_seen
        writer = Writer(self.predictor, None if alone else self.trusted_text)
        return Job(self.ranker(prior), writer, hide_seen, count, mask, mode, match_words=not alone)

    def _items(self, ids: Sequence[str], label: str) -> np.ndarray:
        found = numbers(self.builder.data, "item", ids)
        if len(missing := np.flatnonzero(found < 0)):
            _log.warning(
                f"{len(missing):,} of {len(ids):,} {label} items are not in the data, "
                f"such as {ids[missing[0]]!r}."
            )
        return found[found >= 0]
