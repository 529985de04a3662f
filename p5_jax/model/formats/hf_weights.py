"""A model's tensors and config as transformers reads them, through modeling_p5.py where T5 is not enough.

Every gain is folded into its weights, and item vectors are written finished.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from p5_jax.counts.clusters import BRANCHES
from p5_jax.counts.ratings import LEVELS, REACH
from p5_jax.errors import P5Error
from p5_jax.model.formats.names import STARTS_WORD, WORD_TABLE, layer_names
from p5_jax.model.formats.renaming import Tensors
from p5_jax.model.heads import head
from p5_jax.model.heads.vectors import unit
from p5_jax.model.layers import MASKED
from p5_jax.model.t5 import T5
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.tokenizer import EOS, PAD

MODELLING_FILE = "modeling_p5.py"
_FEATURE_TABLES = {"recency": "ages", "leaning": "leanings"}


def is_plain(model: T5) -> bool:
    """Whether transformers' own T5 computes the same."""
    return model.words is None and model.items is None and not _feature_tables(model)


def tensors(model: T5, builder: ExampleBuilder) -> Tensors:
    config = model.config
    ours = {
        ".".join(map(str, path)): np.asarray(variable[...])
        for path, variable in nnx.to_flat_state(nnx.state(model))
        if path[0] != "items"
    }
    found = {}
    for name, theirs in layer_names(config).items():
        value = ours.pop(name) * (config.query_gain if name.endswith("attention.query") else 1)
        found[theirs] = value.T if "_layers." in name else value
    found["shared.weight"] = embedding = ours.pop("embedding") * config.embedding_gain
    if not _is_tied(model):
        found["lm_head.weight"] = embedding * config.width**-0.5 if config.tied_head else ours.pop("head")
    gain = config.embedding_gain * config.embedding_rms
    for feature, name in _feature_tables(model).items():
        found[f"encoder.feature_embeddings.{feature}.weight"] = gain * ours.pop(name)
    if model.words is not None:
        found[WORD_TABLE] = ours.pop("words") * (1 if config.word_embeddings == "normal" else gain)
        found[STARTS_WORD] = builder.vocabulary.starts_word(np.arange(config.vocab_size + config.num_items))
    if ours:
        raise P5Error(f"This run cannot be written for transformers, which has no place for {min(ours)}.")
    if model.items is not None:
        length = config.embedding_rms * config.width**0.5
        found["shared.weight"] = np.vstack([embedding, length * np.asarray(model.items.vectors())])
        found |= {f"item_head.{name}": x for name, x in _item_head(model.items, config.width).items()}
    return {name: np.ascontiguousarray(value) for name, value in found.items()}


def settings(model: T5, builder: ExampleBuilder) -> dict[str, Any]:
    """What config.json holds."""
    config = model.config
    plain = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": config.vocab_size + config.num_items,
        "d_model": config.width,
        "num_heads": config.heads,
        "d_kv": config.head_size,
        "d_ff": config.mlp_size,
        "num_layers": config.encoder_layers,
        "num_decoder_layers": config.decoder_layers,
        "feed_forward_proj": "gated-gelu" if config.gated else "relu",
        "tie_word_embeddings": _is_tied(model),
        "relative_attention_num_buckets": config.position_buckets,
        "relative_attention_max_distance": config.max_distance,
        "dropout_rate": config.dropout_rate,
        "is_encoder_decoder": True,
        "pad_token_id": PAD,
        "eos_token_id": EOS,
        "decoder_start_token_id": PAD,
    }
    if is_plain(model):
        return plain
    module, groups = MODELLING_FILE.removesuffix(".py"), config.item_groups
    levels = [groups, groups * BRANCHES, config.num_items]
    return plain | {
        "model_type": "p5",
        "architectures": ["P5ForConditionalGeneration"],
        "auto_map": {
            "AutoConfig": f"{module}.P5Config",
            "AutoModelForSeq2SeqLM": f"{module}.P5ForConditionalGeneration",
        },
        "text_vocab_size": config.vocab_size,
        "word_positions": 0 if model.words is None else model.words.shape[0],
        "end_is_word": config.end_is_word,
        "feature_rows": {
            feature: getattr(model, name).shape[0] for feature, name in _feature_tables(model).items()
        },
        "item_levels": [nodes for nodes in levels if nodes],
        "item_ages": head.AGES,
        "item_scale": model.items and model.items.scale,
        "item_leads": config.item_leads and config.item_shortcuts,
        "max_history": builder.config.max_history,
        "history_separator": next(iter(builder.config.separators), ""),
        "leaning_edges": np.linspace(-REACH, REACH, LEVELS + 1)[1:-1].tolist(),
    }


def _is_tied(model: T5) -> bool:
    return model.config.tied_head and model.items is None  # item rows follow the text's in shared.weight


def _feature_tables(model: T5) -> dict[str, str]:
    return {feature: name for feature, name in _FEATURE_TABLES.items() if getattr(model, name) is not None}


def _item_head(items: head.Items, width: int) -> Tensors:
    tree, everything, none = items.tree, np.arange(items.count), np.zeros(head.AGES, np.float32)
    found = {
        "query.weight": items.query[...].T * (head.QUERY_GAIN * width**-0.5),
        "pooling": items.pooling[...] * head.POOLING_GAIN if items.shortcuts else none,
    }
    if items.shortcuts and items.leads is not None:
        found["leads"] = items.own_rows(items.leads, slice(None))
    above = np.zeros(items.count, np.int64)  # each item's node at the level above
    for place, level in enumerate([head.ITEMS] if tree is None else [head.GROUPS, head.CLUSTERS, head.ITEMS]):
        if tree is None or level == head.ITEMS:
            node, bias, copying = everything, items.bias[...], items.copying[...] if items.shortcuts else none
        else:
            node = np.asarray(tree.node(level, jnp.asarray(everything)), np.int64)
            bias, copying = tree.biases[level][...], tree.copying[level] if items.shortcuts else none
            found[f"levels.{place}.vectors"] = unit(tree.vectors[level][...])
        parent, used = np.zeros(len(bias), np.int64), np.isin(np.arange(len(bias)), node)
        parent[node], above = above, node
        found |= {
            f"levels.{place}.node": node,
            f"levels.{place}.parent": parent,
            f"levels.{place}.bias": np.where(used, items.bias_gain * np.asarray(bias), MASKED),
            f"levels.{place}.copying": head.COPY_GAIN * copying,
        }
    return {name: np.asarray(value) for name, value in found.items()}
