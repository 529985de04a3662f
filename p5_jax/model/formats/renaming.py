"""Turns another library's tensors into a plain T5's weights, and reads the model's sizes off them."""

from collections.abc import Mapping

import numpy as np

from p5_jax.errors import P5Error
from p5_jax.model.config import ModelSpec, T5Config
from p5_jax.model.formats.names import STARTS_WORD, WORD_TABLE, layer_names, layout, t5x_layer_names

Tensors = dict[str, np.ndarray]
_UNUSED = (
    "encoder.embed_tokens.weight",  # these two repeat shared.weight
    "decoder.embed_tokens.weight",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",  # in old files; never read
    STARTS_WORD,
)


def from_transformers(stored: Mapping[str, np.ndarray], source: str, scaled: bool | None) -> Tensors:
    """`scaled` says whether logits are divided by the root of the width. None: if the head is tied."""
    stored = {name.removeprefix("module."): x for name, x in stored.items()}  # from distributed training
    if any(name.startswith(("item_head.", "encoder.feature_embeddings.")) for name in stored):
        raise P5Error(f"{source} has item tokens or features for its own data only. Use its run instead.")
    names = layer_names(layout(stored)) | {"embedding": "shared.weight"}
    optional = {"lm_head": "lm_head.weight", "words": WORD_TABLE}
    weights = _renamed(stored, names, optional, source)
    weights |= {name: x.T for name, x in weights.items() if "_layers." in name}
    head = weights.pop("lm_head", weights["embedding"])
    tied = np.array_equal(head, weights["embedding"])
    if not tied or scaled is False:
        weights["lm_head"] = head * head.shape[-1] ** -0.5 if scaled else head
    return weights


def from_t5x(stored: Mapping[str, np.ndarray], source: str) -> Tensors:
    names = t5x_layer_names(layout(stored)) | {"embedding": "token_embedder.embedding"}
    weights = _renamed(stored, names, {"lm_head": "decoder.logits_dense.kernel"}, source)
    return {name: x.T if name.endswith(("lm_head", "bias.table")) else x for name, x in weights.items()}


def with_sizes(base: T5Config, weights: Tensors, source: str) -> ModelSpec:
    try:
        vocab_size, width = weights["embedding"].shape
        buckets, heads = weights["encoder_bias.table"].shape
        _, inner = weights["encoder_layers.0.self_attention.query"].shape
        _, mlp_size = weights["encoder_layers.0.mlp.up"].shape
    except ValueError:
        raise P5Error(f"{source} has T5's names, but not its shapes.") from None
    return ModelSpec.of(
        base,
        vocab_size=vocab_size,
        width=width,
        heads=heads,
        head_size=inner // heads,
        mlp_size=mlp_size,
        encoder_layers=sum(name.startswith("encoder") and name.endswith("mlp.up") for name in weights),
        decoder_layers=sum(name.startswith("decoder") and name.endswith("mlp.up") for name in weights),
        gated="encoder_layers.0.mlp.gate" in weights,
        tied_head="lm_head" not in weights,
        position_buckets=buckets,
        embedding_rms=round(float(weights["embedding"].std()), 2),
    )


def _renamed(
    stored: Mapping[str, np.ndarray], names: dict[str, str], optional: dict[str, str], source: str
) -> Tensors:
    """A tensor that is left over is refused, since without it we would compute another model."""
    names = {**names, **{ours: theirs for ours, theirs in optional.items() if theirs in stored}}
    for problem, odd in (
        ("lacks", set(names.values()) - set(stored)),
        ("also holds", set(stored) - {*names.values(), *_UNUSED}),
    ):
        if odd:
            more = f" and {len(odd) - 1} more" if len(odd) > 1 else ""
            raise P5Error(f"{source} is not a T5 that we know: it {problem} {min(odd)}{more}.")
    return {ours: np.asarray(stored[theirs], np.float32) for ours, theirs in names.items()}
