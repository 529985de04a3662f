"""A run's folder, which holds all that is needed to use the model. docs/training.md lists its files."""

import dataclasses
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from p5_jax.counts.neighbours import Neighbours, neighbours_of
from p5_jax.data.dataset import INTERACTIONS, ITEMS, MANIFEST, USERS, Dataset
from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.paths import as_path, copy, new_folder, replacing
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.templates import Template
from p5_jax.prompts.vocabulary import Vocabulary
from p5_jax.runs.config import Recipe, TrainConfig
from p5_jax.training.feeding import Length

FORMAT_VERSION = 3
RUN_FILE, _GIN_FILE, _NEIGHBOURS_FILE = "run.json", "config.gin", "neighbours.npz"
# Settings that may differ when a run is resumed.
_FREE = (
    "steps",
    "microbatches",
    "mesh",
    "eval_period",
    "log_period",
    "patience",
    "validations",
    "use_cached",
)


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = as_path(path)
        if not (self.path / RUN_FILE).is_file():
            raise P5Error(f"{self.path} is not a run's folder. Make one with `p5 train`.")
        self.stored: dict[str, Any] = json.loads((self.path / RUN_FILE).read_text("utf-8"))
        if self.stored["format_version"] > FORMAT_VERSION:
            raise P5Error(
                f"{self.path} has run format {self.stored['format_version']}. Upgrade p5-jax to read it."
            )
        recipe = self.stored["recipe"]
        self.recipe = Recipe(
            T5Config(**recipe["model"]), PromptConfig(**recipe["prompts"]), TrainConfig(**recipe["training"])
        )
        self.model_config = T5Config(**self.stored["model"])
        self.checkpoint_folder = self.path / "checkpoints"
        self.length = Length(**self.stored["length"]) if self.stored.get("length") else None

    @staticmethod
    def create(
        path: Path,
        recipe: Recipe,
        model: T5Config,
        builder: ExampleBuilder,
        gin_text: str,
        length: Length | None = None,
        initial_run: Mapping[str, Any] | None = None,
    ) -> "Run":
        data = builder.data
        stored = {
            "format_version": FORMAT_VERSION,
            "data_fingerprint": data.manifest.fingerprint,
            "recipe": dataclasses.asdict(recipe),
            "model": dataclasses.asdict(model),
            "templates": [dataclasses.asdict(template) for template in builder.templates.values()],
            "length": length and dataclasses.asdict(length),
            "initial_run": initial_run,
        }
        with new_folder(path) as folder:
            (folder / "checkpoints").mkdir()
            (folder / "data").mkdir()
            for name in (MANIFEST, INTERACTIONS, ITEMS, USERS):
                copy(data.path / name, folder / "data" / name)
            builder.vocabulary.save(folder, data)
            if recipe.training.prior:
                with (folder / _NEIGHBOURS_FILE).open("wb") as file:
                    neighbours_of(data).save(file)
            (folder / RUN_FILE).write_text(json.dumps(stored, indent=1), "utf-8")
            if gin_text:
                (folder / _GIN_FILE).write_text(gin_text, "utf-8")
        return Run(path)

    def record(self, config: TrainConfig, gin_text: str) -> None:
        """Stores the settings that it now goes on with, such as more steps."""
        stored = self.stored["recipe"]["training"]
        now = json.loads(json.dumps(stored | {name: getattr(config, name) for name in _FREE}))
        if changed := {name: value for name, value in now.items() if value != stored.get(name)}:
            stored |= changed
            if not gin_text and (file := self.path / _GIN_FILE).exists():  # resumed from Python
                bindings = (f"TrainConfig.{name} = {value!r}\n" for name, value in changed.items())
                gin_text = file.read_text("utf-8") + "".join(bindings)
            for name, text in ((_GIN_FILE, gin_text), (RUN_FILE, json.dumps(self.stored, indent=1))):
                if text:
                    with replacing(self.path / name) as out:
                        out.write(text.encode())

    @cached_property
    def builder(self) -> ExampleBuilder:
        templates = {row["id"]: Template(**row) for row in self.stored["templates"]}
        return ExampleBuilder(
            Dataset(self.path / "data"), Vocabulary.load(self.path), templates, self.recipe.prompts
        )

    @cached_property
    def neighbours(self) -> Neighbours:
        with (self.path / _NEIGHBOURS_FILE).open("rb") as file:
            return Neighbours.load(file)

    def check_data(self, data: Dataset) -> None:
        if data.manifest.fingerprint != self.stored["data_fingerprint"]:
            raise P5Error(
                f"{self.path} was trained on other data than {data.path}: their fingerprints differ."
            )

    def check_resumable(self, recipe: Recipe, templates: Mapping[str, Template]) -> None:
        """Refuses to go on with settings that would make this another run."""
        advice = "Repeat its settings to resume it, or choose another MODEL_DIR."
        stored = dataclasses.asdict(self.recipe)
        for section, settings in json.loads(json.dumps(dataclasses.asdict(recipe))).items():
            for name, value in settings.items():
                old = json.loads(json.dumps(stored[section][name]))
                if name not in (*_FREE, "templates") and value != old:  # those go by their content
                    raise P5Error(
                        f"{self.path} holds another run: its {name} is {old!r}, not {value!r}. {advice}"
                    )
        if list(templates.values()) != list(self.builder.templates.values()):
            raise P5Error(f"{self.path} holds another run: its templates differ. {advice}")
