"""A model's tensors and config as transformers reads them, through modeling_p5.py where T5 is not enough.

Every gain is folded into its weights, and item vectors are written finished.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from p5_jax.counts.clusters import BRANCHES
from p5_jax.counts.ratings import LEVELS, REACH
from p5_jax.errors import P5Error
from p5_jax.model.formats.names import STARTS_WORD, WORD_TABLE, layer_names
from p5_jax.model.formats.renaming import Tensors
from p5_jax.model.heads.head import ALL, COPY_GAIN, POOLING_GAIN, REPEAT_GAIN, ItemHead
from p5_jax.model.heads.tree import CLUSTERS, GROUPS, TreeHead
from p5_jax.model.heads.vectors import unit
from p5_jax.model.history import BUCKETS, HistoryReader
from p5_jax.model.layers import MASKED
from p5_jax.model.p5 import P5
from p5_jax.model.weights import weights_of
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.tokenizer import EOS, PAD

MODELLING_FILE = "modeling_p5.py"
_FEATURES = ("recency", "leaning")  # which that file computes


def is_plain(model: P5) -> bool:
    """Whether transformers' own T5 computes the same."""
    return model.word_embedding is None and model.item_head is None and not _features(model)


def tensors(model: P5, builder: ExampleBuilder) -> Tensors:
    spec, ours, theirs = model.spec, weights_of(model.t5), {}
    for name, their_name in layer_names(spec).items():
        value = np.asarray(ours[name]) * (spec.query_gain if name.endswith("attention.query") else 1)
        value = value * spec.bias_gain if name.endswith("bias.table") else value
        theirs[their_name] = value.T if "_layers." in name else value
    theirs["shared.weight"] = embedding = np.asarray(ours["embedding"]) * spec.embedding_gain
    if not _is_tied(model):
        theirs["lm_head.weight"] = embedding * spec.width**-0.5 if spec.tied_head else ours["lm_head"]
    for name, table in _features(model).items():
        theirs[f"encoder.feature_embeddings.{name}.weight"] = model.feature_gain * table[...]
    if model.word_embedding is not None:
        theirs[WORD_TABLE] = model.word_gain * model.word_embedding[...]
        theirs[STARTS_WORD] = builder.vocabulary.starts_word(np.arange(spec.vocab_size + spec.num_items))
    if model.history is not None:
        theirs |= {
            f"encoder.history.{name}": x for name, x in _history(model.history, model.feature_gain).items()
        }
    if model.item_head is not None:
        read, rest = np.hsplit(model.item_gain * np.asarray(model.item_head.vectors()), [spec.width])
        theirs["shared.weight"], theirs["item_head.rest"] = np.vstack([embedding, read]), rest
        theirs |= {f"item_head.{name}": x for name, x in _item_head(model.item_head).items()}
    return {name: np.ascontiguousarray(value) for name, value in theirs.items()}


def settings(model: P5, builder: ExampleBuilder) -> dict[str, Any]:
    """What config.json holds."""
    spec = model.spec
    plain = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": spec.vocab_size + spec.num_items,
        "d_model": spec.width,
        "num_heads": spec.heads,
        "d_kv": spec.head_size,
        "d_ff": spec.mlp_size,
        "num_layers": spec.encoder_layers,
        "num_decoder_layers": spec.decoder_layers,
        "feed_forward_proj": "gated-gelu" if spec.gated else "relu",
        "tie_word_embeddings": _is_tied(model),
        "relative_attention_num_buckets": spec.position_buckets,
        "relative_attention_max_distance": spec.max_distance,
        "dropout_rate": spec.dropout_rate,
        "is_encoder_decoder": True,
        "pad_token_id": PAD,
        "eos_token_id": EOS,
        "decoder_start_token_id": PAD,
    }
    if is_plain(model):
        return plain
    module, groups = MODELLING_FILE.removesuffix(".py"), spec.item_groups
    levels = [groups, groups * BRANCHES, spec.num_items]
    return plain | {
        "model_type": "p5",
        "architectures": ["P5ForConditionalGeneration"],
        "auto_map": {
            "AutoConfig": f"{module}.P5Config",
            "AutoModelForSeq2SeqLM": f"{module}.P5ForConditionalGeneration",
        },
        "text_vocab_size": spec.vocab_size,
        "word_positions": 0 if model.word_embedding is None else len(model.word_embedding),
        "end_is_word": spec.end_is_word,
        "feature_rows": {name: len(table) for name, table in _features(model).items()},
        "item_levels": [nodes for nodes in levels if nodes],
        "causal_history": spec.causal_history,
        "has_times": spec.has_times,
        "embedding_rms": spec.embedding_rms,
        "item_repeats": spec.item_repeats and spec.item_shortcuts,
        "item_width": spec.item_size,
        "item_scale": spec.item_scale or 1.0,
        "item_leads": spec.item_leads and spec.item_shortcuts,
        "max_history": builder.mixture.max_history,
        "history_separator": next(iter(builder.config.separators), ""),
        "leaning_edges": np.linspace(-REACH, REACH, LEVELS + 1)[1:-1].tolist(),
    }


def _features(model: P5) -> dict[str, Any]:
    """A history is taken to hold only targets, whose events add nothing."""
    tables = {name: table for name, table in model.feature_embeddings.items() if name != "event"}
    for name in tables.keys() - _FEATURES:
        raise P5Error(f"This run cannot be written for transformers, which has no place for {name}.")
    return tables


def _is_tied(model: P5) -> bool:
    return model.spec.tied_head and model.item_head is None  # item rows follow the text's in shared.weight


def _history(reader: HistoryReader, feature_gain: float) -> dict[str, Any]:
    """No request gives its own time. In a run without times, their tables are zeros."""
    spec, ours = reader.spec, weights_of(reader)
    biases, vectors = (np.zeros((BUCKETS, size), np.float32) for size in (spec.heads, spec.width))
    return {
        "marker": feature_gain * ours["marker"],
        "gap_embedding": feature_gain * ours.get("gap_embedding", vectors),
        "no_wait": feature_gain * ours.get("wait_embedding", vectors)[1],
        **{
            name: spec.bias_gain * ours.get(name, biases)[:BUCKETS]
            for name in ("age_bias", "delay_bias", "encoder_delay_bias")
        },
    }


def _item_head(head: ItemHead) -> dict[str, Any]:
    spec, items, none = head.spec, np.arange(head.count), np.zeros(BUCKETS, np.float32)
    theirs = {
        "query.weight": head.query[...].T * (spec.item_query_gain * spec.width**-0.5),
        "pooling": head.pooling[...] * POOLING_GAIN if spec.item_shortcuts else none,
    }
    theirs["delay_weights"] = (
        head.by_delay()[:BUCKETS] if spec.item_shortcuts and spec.has_times else np.stack([none, none], 1)
    )
    if spec.item_shortcuts and spec.item_repeats:
        theirs["repeats.gates.weight"] = (
            head.repeat_gates[...] * jnp.array([1, REPEAT_GAIN])
        ).T * spec.width**-0.5
        theirs["repeats.recurrence.weight"] = REPEAT_GAIN * head.recurrence[...][None]
        theirs["repeats.recurrence.bias"] = COPY_GAIN * head.repeat_bias[...]
    if spec.item_shortcuts and head.successor_embedding is not None:
        theirs["leads"] = head.rows_of(head.successor_embedding, ALL)
    levels = []  # for each, every item's node, the nodes' biases and the biases for copying
    if isinstance(head, TreeHead):
        for level in (GROUPS, CLUSTERS):
            theirs[f"levels.{level}.vectors"] = unit(head.node_embeddings[level][...])
            nodes = np.asarray(head.node(level, jnp.asarray(items)), np.int64)
            levels.append((nodes, head.node_biases[level][...], head.node_copying[level].at[1].set(0)))
    levels.append((items, head.bias[...], head.copying[...] if spec.item_shortcuts else none))
    above = np.zeros(head.count, np.int64)  # each item's node at the level above
    for level, (nodes, biases, copying) in enumerate(levels):
        parent, used = np.zeros(len(biases), np.int64), np.isin(np.arange(len(biases)), nodes)
        parent[nodes], above = above, nodes
        theirs |= {
            f"levels.{level}.node": nodes,
            f"levels.{level}.parent": parent,
            f"levels.{level}.bias": np.where(used, spec.item_bias_gain * np.asarray(biases), MASKED),
            f"levels.{level}.copying": COPY_GAIN * copying if spec.item_shortcuts else none,
        }
    return theirs
