"""Looks for ways in which held-out records could reach a model."""

from typing import Any

import numpy as np

from p5_jax import keyed_random
from p5_jax.answers.metrics import CUTOFFS, Outcomes, bootstrap
from p5_jax.data.copies import count_copied_reviews
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.item_ids import SCHEMES, first_seen_numbers
from p5_jax.ragged import spans

_CONTROLS = 3
_MOST_USERS = 50_000


def audit(builder: ExampleBuilder) -> dict[str, Any]:
    data, ids = builder.data, builder.vocabulary.item_ids
    test = data.rows("test")
    findings: dict[str, Any] = {"item_ids": ids.name, "leaking": ids.leaks, "split": data.manifest.split}
    if not len(test):
        return findings
    tied = data.ties_previous[test] & (data.history_end[test] == test)  # with an item that the model sees
    findings["tied_in_time"] = float(tied.mean()) if "timestamp" in data.columns else None
    findings["copied_reviews"] = count_copied_reviews(data)
    pairs = data.user.astype(np.int64) * data.num_items + data.item
    held_out = np.sort(pairs[(data.split != TRAIN) & data.target])
    trained = {family: np.sort(pairs[_training_rows(builder, family)]) for family in builder.mixture.rates}
    findings["held_out_pairs_in_training"] = {name: _count_in(held_out, x) for name, x in trained.items()}
    has_history = data.history_end[test] > data.offsets[data.user[test]]
    rows = builder.sampler.some_users(test[has_history], _MOST_USERS)
    if not ids.is_token and len(rows):
        findings["number_arithmetic"] = _arithmetic(data, ids.numbers, rows)
    return findings


def _count_in(values: np.ndarray, ordered: np.ndarray) -> int:
    """Ten times as fast as np.isin, which hashes."""
    return int((ordered.searchsorted(values, "right") > ordered.searchsorted(values)).sum())


def _training_rows(builder: ExampleBuilder, family: str) -> np.ndarray:
    """Every row that a family's training examples can show: its records and the histories before them."""
    data, mixture = builder.data, builder.mixture
    rows = mixture.records(family, "train")
    shows_history = any("history" in template.fields for template in mixture.prompts(family))
    if not (shows_history or mixture.draws_per_user(family, "train")):
        return rows
    end = data.offsets[:-1].copy()
    np.maximum.at(end, data.user[rows], rows + 1)
    return spans(data.offsets[:-1], end - data.offsets[:-1])


def _arithmetic(data: Dataset, numbers: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    """NDCG@10 of guessing the ten numbers after the last item's.

    Numbers that follow training histories predict a little, and fairly. So the control numbers items in
    the same way from training rows alone, with users in other orders; only the excess is a leak.
    """

    def guess(numbers: np.ndarray) -> Outcomes:
        gap = numbers[data.item[rows]] - numbers[data.item[data.history_end[rows] - 1]]
        return Outcomes(data.user[rows], {"rank": np.where((gap > 0) & (gap <= CUTOFFS[-1]), gap, 0)})

    generators = (keyed_random.generator(0, "control", number) for number in range(_CONTROLS))
    orders = (generator.permutation(data.num_users) for generator in generators)
    own, controls = guess(numbers), [guess(first_seen_numbers(data, order)) for order in orders]

    def measure(weights: np.ndarray) -> dict[str, float]:
        value = own.measure(weights)["NDCG@10"]
        control = float(np.mean([outcomes.measure(weights)["NDCG@10"] for outcomes in controls]))
        return {"NDCG@10": value, "control": control, "excess": value - control}

    return bootstrap(measure, own.users)


def describe(findings: dict[str, Any]) -> list[str]:
    """The audit in sentences."""
    lines = []
    if findings["leaking"]:
        lines.append("LEAKING: `given` item numbers were assigned with the test items in view.")
    if findings["split"] == "random":
        lines.append("RANDOM SPLIT, as in the paper: training sees records later than the test records.")
    if "held_out_pairs_in_training" not in findings:
        return [*lines, "The data has no test records to audit."]
    if copied := findings.get("copied_reviews"):
        lines.append(
            f"LEAKING: {copied:,} test reviews stand word for word in training. Prepare the data again."
        )
    if arithmetic := findings.get("number_arithmetic"):
        own, control, excess = (arithmetic[name] for name in ("NDCG@10", "control", "excess"))
        verdict = "a leak" if excess["low"] > 0 else "no leak"
        lines.append(
            f"Guessing the ten numbers after the last item gives NDCG@10 {own['value']:.4f}, "
            f"and {control['value']:.4f} with numbers from training alone. "
            f"The excess is {excess['low']:.4f} to {excess['high']:.4f}: {verdict}."
        )
    elif SCHEMES[findings["item_ids"]].is_token:
        lines.append("Items are single tokens, so the model sees no number to do arithmetic on.")
    pairs = findings["held_out_pairs_in_training"]
    counts = ", ".join(f"{family} {count:,}" for family, count in pairs.items())
    repeats = " These are earlier visits to the same item, not held-out rows." if any(pairs.values()) else ""
    lines.append(f"Held-out (user, item) pairs found in training: {counts}.{repeats}")
    if findings["tied_in_time"] is not None:
        lines.append(f"{findings['tied_in_time']:.1%} of test targets tie in time with the item before.")
    return lines
