"""What T5X's gin files need to know about the registered mixture. It does not import T5X."""

import seqio

from p5_jax.errors import P5Error
from p5_jax.prompts.mixture import MIXTURE


def vocabulary() -> seqio.Vocabulary:
    """The mixture's own, in place of the one that T5X's model files would read from a bucket."""
    if MIXTURE not in seqio.MixtureRegistry.names():
        raise P5Error("Set P5_DATA_DIR to a prepared data set, or P5_MODEL_DIR to a run.")
    registered = seqio.get_mixture_or_task(MIXTURE).output_features["targets"].vocabulary
    if registered.ours.item_ids.is_token:
        raise P5Error("T5X's network has no item head. Set P5_MODEL_DIR to a run with ITEM_IDS=digits.")
    return registered


def vocab_size() -> int:
    """Rounded up to a multiple of 128, as in T5X's published checkpoints."""
    return -(-vocabulary().vocab_size // 128) * 128
