"""A pretrained T5 or P5: transformers' folder or hub name, a PyTorch file, or a T5X checkpoint."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from p5_jax.errors import P5Error
from p5_jax.model.config import ModelSpec, T5Config
from p5_jax.model.formats import renaming, t5x, torch_file
from p5_jax.model.formats.renaming import Tensors
from p5_jax.model.weights import TOKEN_TABLES, AbstractModel
from p5_jax.prompts.tokenizer import Tokenizer
from p5_jax.prompts.vocabulary import TOKENIZER_FILE

T5_SMALL = "google-t5/t5-small"
_T5_VOCABULARY = 32100
_PADDING = 128  # token tables are rounded up to a multiple of this
_TORCH_SUFFIXES = (".pth", ".pt", ".bin")
_CONFIG, _SAFETENSORS, _TORCH = "config.json", "model.safetensors", "pytorch_model.bin"


class Pretrained:
    """Another library's model, whose files are read when they are first needed."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._path = path = Path(source).expanduser()
        self._is_torch_file = path.is_file()
        if "://" in source:
            raise P5Error(f"Weights are read from a disk or by a model hub's name. Copy {source} here first.")
        if path.suffix in _TORCH_SUFFIXES and not path.exists():
            raise P5Error(f"There is no file {path}.")
        self._t5x = t5x.find(path) if path.is_dir() and not (path / _CONFIG).exists() else None

    def file(self, name: str) -> Path:
        if not (path := self._find(name)):
            raise P5Error(f"The pretrained model {self.source} has no {name}.")
        return path

    def tokenizer(self) -> Tokenizer:
        """The model's own. A checkpoint that comes with none gets T5's, if its vocabulary has that size."""
        if self._find(TOKENIZER_FILE) or not (self._is_torch_file or self._t5x or self._find(_CONFIG)):
            path = self.file(TOKENIZER_FILE)
        elif _fits(rows := len(self._weights["embedding"]), _T5_VOCABULARY):
            path = Pretrained(T5_SMALL).file(TOKENIZER_FILE)
        else:
            raise P5Error(
                f"The pretrained model {self.source} has no {TOKENIZER_FILE}. Its {rows:,} tokens are not "
                "T5's, so put its SentencePiece model beside it under that name."
            )
        try:
            return Tokenizer(path.read_bytes())
        except RuntimeError:
            raise P5Error(f"{path} is not a SentencePiece model.") from None

    def spec(self, base: T5Config) -> ModelSpec:
        """`base` with this model's sizes."""
        spec = renaming.with_sizes(base, self._weights, self.source)
        spec = ModelSpec.of(spec, max_distance=self._settings.get("relative_attention_max_distance", 128))
        if self.has_words and base.word_embeddings != "off":
            # "normal" adds the table as it is stored.
            spec = ModelSpec.of(spec, word_embeddings="normal", end_is_word=not self.is_p5)
        return spec

    def weights(self, spec: ModelSpec) -> Tensors:
        """Those of our weights that it has, with the vocabulary cut to the spec's size."""
        if not _fits(rows := len(self._weights["embedding"]), spec.vocab_size):
            raise P5Error(
                f"{self.source} has {rows:,} tokens, but its {TOKENIZER_FILE} gives {spec.vocab_size:,} "
                "with the sentinels. Is that the tokenizer it was trained with?"
            )
        weights = {f"t5.{name}": x for name, x in self._weights.items() if name != "words"}
        for name in weights.keys() & TOKEN_TABLES:
            weights[name] = weights[name][: spec.vocab_size]
        if self.has_words and spec.word_embeddings != "off":
            weights["word_embedding"] = self._weights["words"]
        shapes = AbstractModel(spec).shapes
        for name, value in weights.items():
            if value.shape != shapes[name].shape:
                raise P5Error(f"In {self.source}, {name} has shape {value.shape}, not {shapes[name].shape}.")
        return weights

    @property
    def has_words(self) -> bool:
        return "words" in self._weights

    @property
    def is_p5(self) -> bool:
        """Whether P5's own code trained it. `p5 convert` marks the word tables that ours trained."""
        return self.has_words and not self._settings.get("end_is_word", False)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        if self._is_torch_file or self._t5x:
            return {}
        path = self.file(_CONFIG)
        try:
            stored = dict(json.loads(path.read_text("utf-8")))
        except (ValueError, TypeError):
            raise P5Error(f"{path} is not a JSON object.") from None
        form = stored.get("feed_forward_proj", "relu")
        if stored.get("model_type") not in ("t5", "p5") or form not in ("relu", "gated-gelu"):
            raise P5Error(f"{self.source} is not a T5 with ReLU or gated GELU layers.")
        return stored

    @cached_property
    def _weights(self) -> Tensors:
        if self._t5x:
            return renaming.from_t5x(t5x.read(self._t5x), self.source)
        if self._is_torch_file:
            return renaming.from_transformers(torch_file.read(self._path), self.source, None)
        # transformers 5 saves every T5 as tied, and tells 1.1 apart by the first of these.
        scaled = self._settings.get("scale_decoder_outputs", self._settings.get("tie_word_embeddings", True))
        for name, read in ((_SAFETENSORS, _read_safetensors), (_TORCH, torch_file.read)):
            if path := self._find(name):
                return renaming.from_transformers(read(path), self.source, scaled)
        raise P5Error(f"{self.source} has neither {_SAFETENSORS} nor {_TORCH}. Sharded files are not read.")

    def _find(self, name: str) -> Path | None:
        """One of the model's files. A lone checkpoint's are looked for beside it."""
        if not self._path.exists():
            return _from_hub(self.source, name)
        folders = [self._path.parent if self._is_torch_file else self._path]
        if self._t5x:
            folders = [self._t5x, self._t5x.resolve().parent]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _from_hub(model: str, name: str) -> Path | None:
    """None if the hub says, or once said, that the model has no such file. Any other failure raises."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        path = hub.try_to_load_from_cache(model, name)
        if not path and name == _SAFETENSORS and isinstance(hub.try_to_load_from_cache(model, _TORCH), str):
            return None  # the same weights are here already
        path = path or hub.hf_hub_download(model, name)
        return Path(path) if isinstance(path, str) else None
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError:
        problem = "it is not a name on the model hub"
    except errors.GatedRepoError:
        problem = "it is gated on the model hub. Accept its terms there, then run `hf auth login`"
    except errors.RepositoryNotFoundError:
        problem = "the model hub has no such model. For a private one, run `hf auth login`"
    except Exception as error:  # its HTTP and Xet clients' errors share no base
        # This one blames the connection for any failure, even a rate limit.
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        problem = f"the model hub gave no {name}: {' '.join(str(cause or error).split()).rstrip('.')}"
    raise P5Error(f"{model} is no folder here, and {problem}.")


def _fits(rows: int, vocabulary: int) -> bool:
    return 0 <= rows - vocabulary < _PADDING


def _read_safetensors(path: Path) -> Tensors:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except SafetensorError as error:
        raise P5Error(f"Cannot read {path}: {error}.") from None
