"""The choices that depend on the kind of device."""

import dataclasses
import math

import jax


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Sizes in activations are tokens times the model's width. The defaults are an accelerator's."""

    dtype: str = "bfloat16"
    most_rows: int = 256  # on one device, in an automatic batch
    validation_tokens: int = 1 << 15  # in a batch
    decodes_on_all_devices: bool = True  # of a host
    microbatch_activations: float = math.inf
    groups_short_answers: bool = False  # into microbatches that take a shorter decoder
    search_activations: int = 1 << 25
    most_scores: int = 1 << 25  # in a search's largest array of children
    greedy_activations: int = 1 << 25
    greedy_rows: int = 2048
    least_width_to_pad_finely: float = math.inf  # from here on, padding costs more than compiling
    scores_codes_by_row: bool = False


# Its caches overflow sooner. Each step of greedy decoding reads every weight, and many rows share that cost.
_CPU = Tuning(
    dtype="float32",
    most_rows=64,
    validation_tokens=1 << 12,
    decodes_on_all_devices=False,
    microbatch_activations=1 << 20,
    groups_short_answers=True,
    search_activations=1 << 19,
    most_scores=1 << 22,
    greedy_activations=1 << 22,
    greedy_rows=256,
    least_width_to_pad_finely=512,
    scores_codes_by_row=True,
)


def tuning() -> Tuning:
    return _CPU if jax.default_backend() == "cpu" else Tuning()
