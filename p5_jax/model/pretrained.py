"""Reads T5 and Flan-T5 in transformers' format, from a folder or the model hub, without PyTorch."""

import dataclasses
import json
from functools import cached_property
from pathlib import Path

import numpy as np

from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.prompts.lexicon import TOKENIZER_FILE
from p5_jax.prompts.tokenizer import Tokenizer

T5_SMALL = "google-t5/t5-small"


class Pretrained:
    def __init__(self, source: str) -> None:
        self.source = source

    def file(self, name: str) -> Path:
        folder = Path(self.source).expanduser()
        if folder.is_dir():
            if not (folder / name).is_file():
                raise P5Error(f"The pretrained model {folder} has no {name}.")
            return folder / name
        import huggingface_hub as hub

        try:
            cached = hub.try_to_load_from_cache(self.source, name)
            return Path(cached if isinstance(cached, str) else hub.hf_hub_download(self.source, name))
        except (OSError, ValueError) as error:
            reason = str(error).strip().splitlines()[0]
            raise P5Error(
                f"{self.source} is no folder here, and the model hub gave no {name}: {reason}"
            ) from None

    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.file(TOKENIZER_FILE).read_bytes())

    def config(self, base: T5Config) -> T5Config:
        """`base` with this model's sizes."""
        stored = json.loads(self.file("config.json").read_text("utf-8"))
        form = stored.get("feed_forward_proj", "relu")
        if stored.get("model_type") != "t5" or form not in ("relu", "gated-gelu"):
            raise P5Error(f"{self.source} is not a T5 with ReLU or gated GELU layers.")
        return dataclasses.replace(
            base,
            vocab_size=stored["vocab_size"],
            width=stored["d_model"],
            heads=stored["num_heads"],
            head_size=stored["d_kv"],
            mlp_size=stored["d_ff"],
            encoder_layers=stored["num_layers"],
            decoder_layers=stored.get("num_decoder_layers") or stored["num_layers"],
            gated=form != "relu",
            # transformers 5 saves every T5 as tied, and tells 1.1 apart by the first of these.
            tied_head=stored.get("scale_decoder_outputs", stored.get("tie_word_embeddings", True)),
            position_buckets=stored.get("relative_attention_num_buckets", 32),
            max_distance=stored.get("relative_attention_max_distance", 128),
            embedding_gain=1.0,
            embedding_rms=round(float(self._tensors["shared.weight"].std(dtype=np.float32)), 2),
        )

    @cached_property
    def _tensors(self) -> dict[str, np.ndarray]:
        from safetensors.numpy import load_file

        return load_file(self.file("model.safetensors"))

    def weights(self, config: T5Config) -> dict[str, np.ndarray]:
        """The T5 part of our weights, with the vocabulary cut to the config's size."""
        tensors = self._tensors
        found = {"embedding": tensors["shared.weight"][: config.vocab_size]}
        if not config.tied_head:
            found["head"] = tensors.get("lm_head.weight", tensors["shared.weight"])[: config.vocab_size]
        for ours, theirs in layer_names(config).items():
            is_matrix = tensors[theirs].ndim == 2 and not ours.endswith("bias.table")
            found[ours] = tensors[theirs].T if is_matrix else tensors[theirs]
        return {name: value.astype(np.float32) for name, value in found.items()}


def layer_names(config: T5Config) -> dict[str, str]:
    """Our name -> transformers' name, for all but the token tables."""
    attention = {"query": "q", "key": "k", "value": "v", "out": "o"}
    mlp = {"gate": "wi_0", "up": "wi_1", "down": "wo"} if config.gated else {"up": "wi", "down": "wo"}
    own = ("self_norm", "self_attention", "SelfAttention", attention)
    cross = ("cross_norm", "cross_attention", "EncDecAttention", attention)
    dense = ("mlp_norm", "mlp", "DenseReluDense", mlp)
    names = {}
    for side, blocks in (("encoder", [own, dense]), ("decoder", [own, cross, dense])):
        names[f"{side}_norm.scale"] = f"{side}.final_layer_norm.weight"
        names[f"{side}_bias.table"] = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        for layer in range(getattr(config, f"{side}_layers")):
            for place, (norm, module, their_module, matrices) in enumerate(blocks):
                ours, theirs = f"{side}_layers.{layer}", f"{side}.block.{layer}.layer.{place}"
                names[f"{ours}.{norm}.scale"] = f"{theirs}.layer_norm.weight"
                for name, their_name in matrices.items():
                    names[f"{ours}.{module}.{name}"] = f"{theirs}.{their_module}.{their_name}.weight"
    return names
