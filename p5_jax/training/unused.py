"""Settings that a new run would ignore."""

import logging

from p5_jax.errors import P5Error
from p5_jax.model.config import ARCHITECTURE, ModelSpec
from p5_jax.runs import recipes
from p5_jax.runs.config import Recipe

_log = logging.getLogger(__name__)


def check_all_used(recipe: Recipe, spec: ModelSpec, inherited: Recipe | None = None) -> None:
    """Refuses the user's own settings that would have no effect. A shipped recipe's only get a line."""
    from p5_jax.gin_files import recipe_names  # loads gin

    given, defaults, training = recipe.settings, Recipe().settings, recipe.training
    if spec.fused_attention and spec.attention_dropout and spec.dropout_rate:
        raise P5Error("T5Config.fused_attention needs T5Config.attention_dropout=False.")
    if spec.item_size < spec.width:
        raise P5Error(f"T5Config.item_width must be at least the T5's width, which is {spec.width}.")
    item_settings = [name for name in given if name.startswith(("item_", "shortcut_")) and name != "item_ids"]
    sizes = [name for name in ARCHITECTURE if given[name] != getattr(spec, name)]
    for applies, reason, names in (
        (training.pretrained, "beside INITIAL_CHECKPOINT_PATH", [*sizes, "vocabulary_size"]),
        (not training.starts_pretrained, "without pretrained weights", ["frozen_vocabulary"]),
        (not training.pretrained, "without INITIAL_CHECKPOINT_PATH", ["pretrained_weights"]),
        (training.feed != "seqio", "without FEED=seqio", ["mixture", "mixture_module", "use_cached"]),
        (training.steps, "beside TRAIN_STEPS", ["min_steps", "patience"]),
        (training.steps and training.batch_size, "beside TRAIN_STEPS and BATCH_SIZE", ["epochs"]),
        (training.eval_period, "beside EVAL_PERIOD", ["validations"]),
        (not spec.num_items, "under these ITEM_IDS", item_settings),
        (spec.item_groups, "under these ITEM_IDS", ["item_samples"]),
        (
            spec.num_items and not spec.item_shortcuts,
            "without item_shortcuts",
            ["item_leads", "item_repeats", "shortcut_dropout_rate"],
        ),
        (not spec.causal_history, "where no prefixes are shared", ["share_prefixes", "times"]),
    ):
        ignored = [name for name in names if applies and given[name] != defaults[name]]
        for name in ignored:
            shipped = [] if name in sizes else list(map(recipes.recipe, recipe_names()))
            if all(given[name] != other.settings[name] for other in [*shipped, *filter(None, [inherited])]):
                raise P5Error(f"{recipe.full_name(name)} has no effect {reason}. Leave it out.")
        if ignored:
            _log.info(f"The recipe's {', '.join(ignored)}: no effect {reason}.")
