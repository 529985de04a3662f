"""What transformers and T5X call each of our weights."""

import re
from collections.abc import Iterable, Iterator

from p5_jax.model.config import T5Config

WORD_TABLE = "encoder.whole_word_embeddings.weight"  # P5's one addition to transformers' names
STARTS_WORD = "encoder.starts_word"  # what modeling_p5.py counts words by

# Ours, transformers', T5X's.
_ATTENTION = (("query", "q", "query"), ("key", "k", "key"), ("value", "v", "value"), ("out", "o", "out"))
_RELU = (("up", "wi", "wi"), ("down", "wo", "wo"))
_GATED = (("gate", "wi_0", "wi_0"), ("up", "wi_1", "wi_1"), ("down", "wo", "wo"))
_MLP = ("mlp", "DenseReluDense", "mlp")
# Each block of a layer: its module, then its norm in our words and T5X's.
_CROSS = ("cross_attention", "EncDecAttention", "encoder_decoder_attention")
_BLOCKS = {
    "encoder": (
        (("self_attention", "SelfAttention", "attention"), "self_norm", "pre_attention"),
        (_MLP, "mlp_norm", "pre_mlp"),
    ),
    "decoder": (
        (("self_attention", "SelfAttention", "self_attention"), "self_norm", "pre_self_attention"),
        (_CROSS, "cross_norm", "pre_cross_attention"),
        (_MLP, "mlp_norm", "pre_mlp"),
    ),
}


def layer_names(config: T5Config) -> dict[str, str]:
    """Our name -> transformers' name, for all but the token tables. It stores matrices transposed."""
    return {ours: theirs for ours, theirs, _ in _names(config)}


def t5x_layer_names(config: T5Config) -> dict[str, str]:
    """Our name -> T5X's name, for all but the token tables. It stores position biases transposed."""
    return {ours: theirs for ours, _, theirs in _names(config)}


def layout(names: Iterable[str]) -> T5Config:
    """A config with the layers that these names, transformers' or T5X's, imply. Its sizes mean nothing."""
    text = "\n".join(names)
    layers = (re.findall(rf"^{side}\.(?:block\.|layers_)(\d+)", text, re.MULTILINE) for side in _BLOCKS)
    encoder, decoder = (max(1, len(set(numbers))) for numbers in layers)
    return T5Config(encoder_layers=encoder, decoder_layers=decoder, gated=".wi_0." in text)


def _names(config: T5Config) -> Iterator[tuple[str, str, str]]:
    mlp = _GATED if config.gated else _RELU
    for side, blocks in _BLOCKS.items():
        yield f"{side}_norm.scale", f"{side}.final_layer_norm.weight", f"{side}.{side}_norm.scale"
        bias = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        yield f"{side}_bias.table", bias, f"{side}.relpos_bias.rel_embedding"
        for layer in range(getattr(config, f"{side}_layers")):
            for place, (module, norm, t5x_norm) in enumerate(blocks):
                ours, t5x = f"{side}_layers.{layer}", f"{side}.layers_{layer}"
                theirs = f"{side}.block.{layer}.layer.{place}"
                t5x_scale = f"{t5x}.{t5x_norm}_layer_norm.scale"
                yield f"{ours}.{norm}.scale", f"{theirs}.layer_norm.weight", t5x_scale
                for matrix in mlp if module is _MLP else _ATTENTION:
                    our, their, t5xs = (f"{x}.{y}" for x, y in zip(module, matrix, strict=True))
                    yield f"{ours}.{our}", f"{theirs}.{their}.weight", f"{t5x}.{t5xs}.kernel"
