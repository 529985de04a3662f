"""A run with one of its checkpoints chosen."""

from functools import cached_property
from pathlib import Path

from p5_jax.data.dataset import Dataset
from p5_jax.decoding.predictor import Predictor
from p5_jax.errors import P5Error
from p5_jax.model.t5 import T5
from p5_jax.model.weights import Skeleton
from p5_jax.training.checkpoints import Checkpoints, merit
from p5_jax.training.run import Run


class Trained:
    """`checkpoint` is "best" on validation, "latest", a step, or a checkpoint's folder in this run."""

    def __init__(
        self, model_dir: str | Path, checkpoint: str | int = "best", data_dir: str | Path | None = None
    ) -> None:
        self.run = Run(model_dir)
        if data_dir is not None:
            self.run.check_data(Dataset(data_dir))
        self.prompter = self.run.prompter
        with Checkpoints(self.run.checkpoint_folder) as checkpoints:
            saved = checkpoints.saved()
        if not saved:
            raise P5Error(f"{model_dir} has no checkpoint yet.")
        named = {"best": max(saved, key=merit), "latest": saved[-1], **{str(p["step"]): p for p in saved}}
        folders = {(self.run.checkpoint_folder / f"checkpoint_{p['step']}").resolve(): p for p in saved}
        progress = named.get(str(checkpoint)) or folders.get(Path(str(checkpoint)).resolve())
        if progress is None:
            raise P5Error(f"{model_dir} has no checkpoint {checkpoint}. Choose from: {', '.join(named)}.")
        self.step: int = progress["step"]
        if "valid/ndcg/hidden" in progress:
            self.hide_seen: bool = progress["valid/ndcg/hidden"] >= progress["valid/ndcg/kept"]
        else:
            self.hide_seen = not self.prompter.sampler.users_repeat()

    @cached_property
    def model(self) -> T5:
        skeleton = Skeleton(self.run.model_config)
        with Checkpoints(self.run.checkpoint_folder) as checkpoints:
            return skeleton.model(checkpoints.weights(self.step, skeleton))

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.prompter)
