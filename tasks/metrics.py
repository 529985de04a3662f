"""The tasks' postprocessor and metrics, for evaluators that decode free text, as T5X's does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from p5_jax.answers.kinds import kind_of
from p5_jax.answers.metrics import Outcomes
from p5_jax.prompts.builder import ExampleBuilder

Parsed = tuple[str, str]  # a prompt's ID, and a text


def postprocess(text: str | bytes, example: Mapping[str, Any], is_target: bool = False) -> Parsed:
    """A family mixes kinds of answer, so each carries its prompt."""
    return example["prompt_id"].decode(), (text.decode() if isinstance(text, bytes) else text).strip()


def score(
    targets: Sequence[Parsed], predictions: Sequence[Parsed], builder: ExampleBuilder
) -> dict[str, float]:
    kinds = {prompt: kind_of(builder, builder.templates[prompt]) for prompt in dict(targets)}
    metrics: dict[str, float] = {}
    for label, kind in {kind.label: kind for kind in kinds.values()}.items():
        own = [at for at, (prompt, _) in enumerate(targets) if kinds[prompt].label == label]
        columns = kind.grade_text([predictions[at][1] for at in own], [targets[at][1] for at in own])
        metrics |= {f"{label}/{name}": x for name, x in Outcomes(np.array(own), columns).measure().items()}
    return metrics
