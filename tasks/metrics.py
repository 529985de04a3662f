"""The tasks' postprocessor and metrics, for evaluators that decode free text, as T5X's does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from p5_jax.answers.metrics import Outcomes, as_number, rating_errors, text_columns
from p5_jax.prompts.templates import Answer

Parsed = tuple[Answer, str]


def postprocess(text: str | bytes, example: Mapping[str, Any], is_target: bool = False) -> Parsed:
    """A family mixes kinds of answer, so each carries its kind."""
    return Answer(example["answer"].decode()), (text.decode() if isinstance(text, bytes) else text).strip()


def score(
    targets: Sequence[Parsed], predictions: Sequence[Parsed], levels: Sequence[float]
) -> dict[str, float]:
    found: dict[str, float] = {}
    for kind in Answer:
        pairs = [
            (target[1], answer[1])
            for target, answer in zip(targets, predictions, strict=True)
            if target[0] is kind
        ]
        if not pairs:
            continue
        truth, answers = zip(*pairs, strict=True)
        if kind is Answer.TEXT:
            columns = text_columns(answers, truth)
        elif kind is Answer.RATING:
            columns = {
                "error": rating_errors(
                    np.array([as_number(a) for a in answers]), np.array(truth, float), levels
                )
            }
        else:
            columns = {"correct": np.array(answers) == np.array(truth)}
        found |= {
            f"{kind.value}/{name}": x
            for name, x in Outcomes(np.arange(len(pairs)), columns).measure().items()
        }
    return found
