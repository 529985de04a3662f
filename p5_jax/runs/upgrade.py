"""Brings what an earlier release stored up to today's format. No other code knows the older formats.

A stored run has every setting, so defaults are free to change. A new setting needs an entry in _ADDED.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from p5_jax.answers.calibration import Calibration
from p5_jax.model.config import ModelSpec, T5Config

FORMAT_VERSION = 5
Json = dict[str, Any]

# What each setting was, in effect, before it existed.
_ADDED: dict[str, Json] = {
    "model": {"fused_attention": False, "item_leads": False, "item_samples": None, "item_repeats": False}
    | {"item_width": None},
    "prompts": {"word_noise": 0.0, "share_prefixes": False, "times": False},
    "training": {"item_learning_rate": None, "frozen_vocabulary": False, "use_cached": False}
    | {"validations": 10, "patience": None, "prior": False, "muon": False, "averaging": 0.0},
}
_ADDED_TO_SPEC = {
    **{"item_groups": 0, "cluster_size": 0, "item_rows": 0},
    **{"item_word_gain": 1.0, "item_bias_gain": 10.0, "end_is_word": True},
    **{"has_events": False, "any_script": False, "cold_by_text": False},
    **{"bias_gain": 1.0, "causal_history": False, "has_times": False, "item_query_gain": 0.3},
}
_DERIVED = vars(ModelSpec()).keys() - vars(T5Config()).keys()  # among the settings before format 4
# How weights' names begin today, and how they did before format 4. The first that matches counts.
_RENAMED = {
    "t5.lm_head": "head",
    "t5.": "",
    "word_embedding": "words",
    "feature_embeddings.recency": "ages",
    "feature_embeddings.leaning": "leanings",
    "item_head.id_embedding": "items.own",
    "item_head.successor_embedding": "items.leads",
    "item_head.word_embedding": "items.words",
    "item_head.node_embeddings": "items.tree.vectors",
    "item_head.node_": "items.tree.",
    "item_head.cluster": "items.tree.cluster",
    "item_head.members": "items.tree.members",
    "item_head.id_row": "items.tree.own_row",
    "item_head.": "items.",
}


def upgraded_run(stored: Json) -> Json:
    """What run.json holds, or the settings in a metrics.json."""
    recipe = {part: added | stored["recipe"][part] for part, added in _ADDED.items()}
    recipe["model"] = {name: value for name, value in recipe["model"].items() if name not in _DERIVED}
    model = _ADDED["model"] | _ADDED_TO_SPEC | stored["model"]
    added: Json = {"length": None, "initial_run": None, "id": None, "files": {}}
    return added | stored | {"recipe": recipe, "model": model}


def upgraded_gin(text: str) -> str:
    return re.sub(rf"(?m)^T5Config\.({'|'.join(_DERIVED)}) = .*\n", "", text)


def upgraded_checkpoint(stored: Json) -> Json:
    """Before format 4 a checkpoint had only its line of train.jsonl, from which its calibration followed."""
    if "format_version" in stored:
        return stored
    return {"progress": stored, "calibration": dataclasses.asdict(_calibration(stored)), "format_version": 3}


def stored_name(name: str, format_version: int) -> str:
    """A weight's name in a checkpoint of that format."""
    if format_version >= 4:
        return name
    return next(old + name.removeprefix(new) for new, old in _RENAMED.items() if name.startswith(new))


def _calibration(line: Mapping[str, float]) -> Calibration:
    figures: Json = {}  # the tag "valid/ndcg/hidden" gives figures["ndcg"]["hidden"]
    for tag, value in line.items():
        *path, name = re.sub("^(valid|inherited)/", "", tag).split("/")
        if path[:1] in (["prior"], ["text"]):
            figures.setdefault(path[0], {}).setdefault(path[1], {})[name] = value
        elif path[:1] in (["ndcg"], ["rmse"]):
            figures.setdefault("merit", {})[name] = value if path[0] == "ndcg" else -value
    weights, merit = figures.get("prior", {}), figures.get("merit", {})
    modes, hide_seen = [mode for mode in weights if merit[f"{mode}+prior"] > merit[mode]], None
    if "hidden" in merit:
        hidden, kept = (merit.get(f"{x}+prior" if x in modes else x, 0) for x in ("hidden", "kept"))
        hide_seen = line.get("valid/repeats", line.get("inherited/repeats", 1)) < 0.01 or hidden >= kept
    own_text = {
        field: x["rouge"] > x["rule_rouge"] and x["distinct"] >= 0.6 * x["rule_distinct"]
        for field, x in figures.get("text", {}).items()
    }
    return Calibration(hide_seen, weights, modes, own_text)
