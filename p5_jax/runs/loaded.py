"""A run with one of its checkpoints chosen."""

import copy
import dataclasses
import hashlib
import json
import logging
from functools import cached_property, partial
from pathlib import Path

import jax

from p5_jax.answers.answerer import Answerer
from p5_jax.answers.quotes import QUOTABLE
from p5_jax.data.dataset import Dataset
from p5_jax.decoding.predictor import Predictor
from p5_jax.errors import P5Error
from p5_jax.model.heads.tables import remapped_head, with_cold_items
from p5_jax.model.p5 import P5
from p5_jax.model.weights import AbstractModel, Weights
from p5_jax.paths import as_path
from p5_jax.prompts.templates import Template
from p5_jax.runs.checkpoints import Checkpoint, Checkpoints
from p5_jax.runs.remap import remapped_builder
from p5_jax.runs.run import Run

_log = logging.getLogger(__name__)


class LoadedRun:
    """A run at one checkpoint: "best" on validation, "latest", a step, or a checkpoint's folder in it."""

    def __init__(self, model_dir: str | Path, checkpoint: str | int = "best") -> None:
        self.run = Run(model_dir)
        self.builder = self.run.builder
        with Checkpoints(self.run) as checkpoints:
            saved = checkpoints.saved()
            folders = {checkpoints.folder(one.step).resolve(): one for one in saved}
        if not saved:
            raise P5Error(f"{model_dir} has no checkpoint yet. Wait for `p5 train`, or repeat its command.")
        best, latest = max(saved, key=Checkpoint.merit), saved[-1]
        named = {"best": best, "latest": latest, **{str(one.step): one for one in saved}}
        if not (chosen := named.get(str(checkpoint)) or folders.get(as_path(str(checkpoint)).resolve())):
            raise P5Error(f"{model_dir} has no checkpoint {checkpoint}. Choose from: {', '.join(named)}.")
        self.checkpoint, self.step = chosen, chosen.step
        self._note_if_unfinished(latest, best)
        self._alone: Answerer | None = None

        # Where validation decided nothing, the data and the recipe do.
        decided = (chosen if chosen.is_validated else best).calibration
        hide_seen = decided.hide_seen
        self.hide_seen = not self.builder.sampler.repeats.are_common if hide_seen is None else hide_seen
        own_text = {**dict.fromkeys(QUOTABLE, self.run.recipe.training.starts_pretrained), **decided.own_text}
        self.calibration = dataclasses.replace(decided, own_text=own_text)

    def _note_if_unfinished(self, latest: Checkpoint, best: Checkpoint) -> None:
        config, length = self.run.recipe.training, self.run.length
        may_have_stalled = config.patience and not config.steps and latest is not best and latest.is_validated
        if length and not may_have_stalled and latest.step < (steps := config.steps or length.steps):
            where = f"at step {latest.step:,} of {steps:,}"
            _log.warning(f"{self.run.path} is unfinished, {where}. Using step {self.step:,}.")

    @property
    def identity(self) -> str:
        """Differs for any other checkpoint, since its progress holds the time that training took."""
        described = json.dumps([self.run.stored, self.checkpoint.progress], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    @cached_property
    def _abstract(self) -> AbstractModel:
        return AbstractModel(self.run.spec)

    @cached_property
    def weights(self) -> Weights:
        """Those that are served for the run's own data, kept for as long as this object is."""
        return with_cold_items(self.run.spec, self.read_weights(), self.run.builder.data)

    def read_weights(self) -> Weights:
        """The checkpoint's own, for the run's own data."""
        with Checkpoints(self.run) as checkpoints:
            return checkpoints.weights(self.checkpoint, self._abstract)

    def model(self) -> P5:
        if self.builder is self.run.builder:
            return self._abstract.model(self.weights)
        spec, weights = remapped_head(self.run.spec, self.weights, self.run.builder.data, self.builder)
        return AbstractModel(spec).model(jax.device_put(weights))

    def on(self, data: Dataset) -> "LoadedRun":
        """This checkpoint, for newer histories, users and items, which are matched by their own IDs."""
        if data.manifest.fingerprint == self.builder.data.manifest.fingerprint:
            return self
        other = copy.copy(self)
        other.builder, other._alone = remapped_builder(self.run.builder, data), None
        return other

    def template(self, prompt: str) -> Template:
        template = self.builder.template(prompt)
        self.run.builder.mixture.require(template)
        return template

    def answerer(self, prior: bool | None = None) -> Answerer:
        """As calibrated; or with the prior on wherever it has weights; or, for False, the model alone."""
        run, builder, calibration = self.run, self.builder, self.calibration
        if prior:
            if not calibration.prior_weights:
                raise P5Error(f"{run.path} has no prior: it was trained without one, or without validation.")
            calibration = dataclasses.replace(calibration, prior_modes=list(calibration.prior_weights))
        if self._alone is None:
            self._alone = Answerer(builder, Predictor(self.model()), partial(run.neighbours, builder.data))
        return self._alone if prior is False else dataclasses.replace(self._alone, calibration=calibration)
