"""A run's folder, which holds all that is needed to use the model. docs/training.md lists its files."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax.counts.neighbours import Neighbours, amended, neighbours_of
from p5_jax.data.dataset import INTERACTIONS, ITEMS, MANIFEST, USERS, Dataset
from p5_jax.errors import P5Error, parsing
from p5_jax.model.config import ModelSpec, T5Config
from p5_jax.paths import as_path, copy, new_folder, replacing
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.templates import Template
from p5_jax.prompts.vocabulary import TOKENIZER_FILE, Vocabulary
from p5_jax.runs import integrity
from p5_jax.runs.config import Length, Recipe, TrainConfig
from p5_jax.runs.integrity import RESTORE
from p5_jax.runs.upgrade import FORMAT_VERSION, upgraded_gin, upgraded_run

RUN_FILE, GIN_FILE, _NEIGHBOURS_FILE = "run.json", "config.gin", "neighbours.npz"
# Settings that may differ when a run is resumed.
_FREE = {"steps", "microbatches", "mesh", "use_cached"}
_FREE |= {"eval_period", "log_period", "patience", "validations"}


class Run:
    """A run's folder: its settings, vocabulary and data, with no checkpoint chosen."""

    def __init__(self, path: str | Path) -> None:
        self.path = as_path(path)
        if not (self.path / RUN_FILE).is_file():
            raise P5Error(f"{self.path} is not a run's folder. Make one with `p5 train`.")
        with parsing(self.path / RUN_FILE, RESTORE):
            stored = json.loads((self.path / RUN_FILE).read_text("utf-8"))
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise P5Error(f"{self.path} has run format {version}. Upgrade p5-jax to read it.")
            self.stored = upgraded_run(stored)
            model, prompts, training = map(self.stored["recipe"].get, ("model", "prompts", "training"))
            self.recipe = Recipe(T5Config(**model), PromptConfig(**prompts), TrainConfig(**training))
            self.spec = ModelSpec(**self.stored["model"])
            self.length = self.stored["length"] and Length(**self.stored["length"])
        self.id: str | None = self.stored["id"]  # which each of its checkpoints repeats
        self.checkpoint_folder = self.path / "checkpoints"

    @staticmethod
    def create(
        path: Path,
        recipe: Recipe,
        spec: ModelSpec,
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
            "model": dataclasses.asdict(spec),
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
            stored["files"] = integrity.digests(folder)
            stored["id"] = hashlib.sha256(json.dumps(stored).encode()).hexdigest()[:32]
            (folder / RUN_FILE).write_text(json.dumps(stored, indent=1), "utf-8")
            if gin_text:
                (folder / GIN_FILE).write_text(gin_text, "utf-8")
        return Run(path)

    def record(self, config: TrainConfig, gin_text: str) -> None:
        """Stores the settings that it now goes on with, such as more steps, in today's format."""
        stored = self.stored["recipe"]["training"]
        changed = {name: x for name, x in vars(config).items() if name in _FREE and _differ(x, stored[name])}
        if changed or self.stored["format_version"] < FORMAT_VERSION:
            stored |= changed
            self.stored["format_version"] = FORMAT_VERSION
            if not gin_text and (self.path / GIN_FILE).exists():  # resumed from Python
                gin_text = self.gin_text() + "".join(f"TrainConfig.{k} = {x!r}\n" for k, x in changed.items())
            for name, text in ((GIN_FILE, gin_text), (RUN_FILE, json.dumps(self.stored, indent=1))):
                if text:
                    with replacing(self.path / name) as out:
                        out.write(text.encode())

    def gin_text(self) -> str:
        return upgraded_gin((self.path / GIN_FILE).read_text("utf-8"))

    @cached_property
    def builder(self) -> ExampleBuilder:
        templates = {row["id"]: Template(**row) for row in self.stored["templates"]}
        integrity.check(self.path, self.stored["files"])
        data = Dataset(self.path / "data")
        with parsing(f"The tokenizer or an ID table of {self.path}", RESTORE):
            vocabulary = Vocabulary.load(self.path, data)
            if not self.stored["files"]:
                self._check_agreement(data, vocabulary)
        return ExampleBuilder(data, vocabulary, templates, self.recipe.prompts)

    def _check_agreement(self, data: Dataset, vocabulary: Vocabulary) -> None:
        """What can be checked in a run that has no digests."""
        if data.manifest.fingerprint != self.stored["data_fingerprint"]:
            raise integrity.foreign(data.path)
        if vocabulary.tokenizer.size != self.spec.vocab_size:
            raise integrity.foreign(self.path / TOKENIZER_FILE)
        for name, table, ids in ((ITEMS, data.items, "item_id"), (USERS, data.users, "user_id")):
            numbered = self.path / f"{ids}s.parquet"
            if not pq.ParquetFile(pa.BufferReader(numbered.read_bytes())).read([ids])[ids].equals(table[ids]):
                raise P5Error(f"{numbered} and {data.path / name} differ in their IDs or order. {RESTORE}")

    def neighbours(self, data: Dataset) -> Neighbours:
        """The stored ones for the run's own data, and otherwise that data's."""
        is_stored = data.original is self.builder.data and self.recipe.training.prior
        return amended(data, self._neighbours if is_stored else neighbours_of(data.original))

    @cached_property
    def _neighbours(self) -> Neighbours:
        with parsing(path := self.path / _NEIGHBOURS_FILE, RESTORE), path.open("rb") as file:
            return Neighbours.load(file)

    def check_data(self, data: Dataset) -> None:
        if data.manifest.fingerprint != self.stored["data_fingerprint"]:
            raise P5Error(f"{self.path} was trained on other data than {data.path}.")

    def check_resumable(self, recipe: Recipe, templates: Mapping[str, Template]) -> None:
        """Refuses to go on with settings that would make this another run."""
        other = f"{self.path} holds another run"
        advice = "Repeat its settings to resume it, or choose another MODEL_DIR."
        for name, value in recipe.settings.items():
            if name not in (*_FREE, "templates") and _differ(value, old := self.recipe.settings[name]):
                raise P5Error(f"{other}: its {name} is {old!r}, not {value!r}. {advice}")
        if list(templates.values()) != list(self.builder.templates.values()):
            raise P5Error(f"{other}: its templates differ. {advice}")


def _differ(value: object, stored: object) -> bool:
    """JSON has made each stored tuple a list."""
    return json.loads(json.dumps(value)) != stored
