"""Reads another system's predictions, and grades them on our split. docs/evaluation.md gives the format."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from p5_jax import jsonl
from p5_jax.answers.metrics import CUTOFFS, as_number
from p5_jax.answers.quotes import Written
from p5_jax.data import columns
from p5_jax.data.dataset import SPLITS, Dataset
from p5_jax.decoding.predictor import Ranking
from p5_jax.errors import P5Error
from p5_jax.evaluation.eval_sets import EvalSet
from p5_jax.serving.shards import mark_of
from p5_jax.serving.values import checked_id

# What a line may predict, and a prompt of ours that is asked of the same records.
PROMPTS = {"items": "2-3", "rating": "1-6", "explanation": "3-1", "summary": "4-1"}
_NAMES = {columns.key(name): name for name in (*PROMPTS, "user_id", "item_id", "scores", "prediction")}
_DOUBT = (
    "`p5 infer` made these from requests or other data. The figures hold only if no history had its target, "
    "and no request listed candidates."
)
Key = tuple[str, str | None]  # user_id, and item_id unless the line is a ranking


class Predictions:
    """A file or folder of predictions. `field` says what `p5 infer`'s key "prediction" holds."""

    def __init__(self, path: Path, data: Dataset, field: str | None = None) -> None:
        self._data = data
        self.given: dict[str, dict[Key, Any]] = {}
        self.notes: list[str] = []
        for file in _files(path):
            for number, text in jsonl.numbered_lines(file):
                try:
                    line = jsonl.parse_object(text)
                    self._add({_NAMES.get(columns.key(name), ""): x for name, x in line.items()}, field)
                except P5Error as error:
                    raise P5Error(f"{file}, line {number}: {error}") from None
        if not self.given:
            raise P5Error(f"{path} holds no predictions. In a folder, only .jsonl files are read.")

    def _add(self, line: dict[str, Any], field: str | None) -> None:
        if field and "prediction" in line:
            line[field] = line["prediction"]
        names = [name for name in PROMPTS if name in line]
        if not names or "user_id" not in line or (names != ["items"] and "item_id" not in line):
            hint = " Say what its prediction is with --field." if "prediction" in line and not field else ""
            raise P5Error(
                "A line needs user_id with items, or user_id and item_id with a rating, "
                f"explanation or summary.{hint}"
            )
        user = checked_id("user_id", line["user_id"])
        for name in names:
            key = user, None if name == "items" else checked_id("item_id", line["item_id"])
            value = _ranking(line) if name == "items" else _answer(name, line[name])
            if self.given.setdefault(name, {}).setdefault(key, value) != value:
                raise P5Error(f"This is a second, different {name} for user {user}.")

    def of(self, name: str, eval_set: EvalSet) -> list[Any]:
        """Those for the set's records, under each protocol. One that is missing or unusable is wrong."""
        data, records = self._data, eval_set.records
        users = data.users["user_id"].take(records.user).to_pylist()
        items = data.items["item_id"].take(records.item).to_pylist()
        keys = [(user, None if name == "items" else item) for user, item in zip(users, items, strict=True)]
        answers = [self.given[name].get(key) for key in keys]
        if (missing := answers.count(None)) == len(answers):
            raise P5Error(f"No line with {name} matches a held-out record. Use the data's own IDs.")
        if missing:
            self.notes.append(
                f"{missing:,} of {len(answers):,} records have no usable {name} and count as wrong."
            )
        if name == "items":
            return self._rankings(answers, eval_set)
        return [np.array(answers, float) if name == "rating" else Written.of([x or "" for x in answers])]

    def _rankings(self, answers: list[Any], eval_set: EvalSet) -> list[Ranking]:
        """An unknown or repeated item keeps its place, and misses."""
        number = {item: index for index, item in enumerate(self._data.items["item_id"].to_pylist())}
        lists = [[(number.get(item, -1), score) for item, score in answer or ()] for answer in answers]
        if unknown := sum(item < 0 for entries in lists for item, _ in entries):
            self.notes.append(f"{unknown:,} predicted items are not in the catalogue.")
        targets = zip(eval_set.records.item.tolist(), lists, strict=True)
        if not any(item == target for target, entries in targets for item, _ in entries):
            self.notes.append(
                "No list holds its user's held-out item. If they were made after the whole history, "
                "make them again, as `p5 infer --gin.SPLIT=test` does."
            )
        rankings, shape = [], (len(lists), CUTOFFS[-1] + 1)
        for filters in eval_set.kind.protocols.values():
            items, scores = np.full(shape, -1), np.full(shape, -np.inf)
            hidden = filters.hidden(eval_set.records.histories(self._data.num_items))
            for row in range(len(lists)):
                gone = set(hidden.row(row).tolist())
                shown = [entry for entry in lists[row] if entry[0] not in gone]
                for place, entry in enumerate(shown[: shape[1]]):
                    items[row, place], scores[row, place] = entry
            rankings.append(Ranking(items, scores))
        return rankings


def _answer(name: str, value: object) -> float | str | None:
    """None for what is no rating, or no text."""
    if name == "rating":
        return number if math.isfinite(number := as_number(value)) else None
    return value if isinstance(value, str) else None


def _ranking(line: dict[str, Any]) -> list[tuple[str, float]]:
    """Best first. With no scores, the order given stands."""
    items, scores = line["items"], line.get("scores")
    has_fitting_scores = isinstance(items, list) and isinstance(scores, list) and len(scores) == len(items)
    if not isinstance(items, list) or not (scores is None or has_fitting_scores):
        raise P5Error("items must be a list, and scores, if given, a list as long.")
    numbers = [-float(rank) for rank in range(len(items))] if scores is None else list(map(as_number, scores))
    if any(map(math.isnan, numbers)):
        raise P5Error("A score is not a number.")
    ids = ["" if item is None else checked_id("items", item) for item in items]  # null pads a short list
    return sorted(zip(ids, numbers, strict=True), key=lambda entry: -entry[1])


def check_made_for(path: Path, data: Dataset, split: str) -> list[str]:
    """Refuses `p5 infer`'s answers to another question. Where that cannot be told, it gives a note."""
    doubtful = False
    for file in _files(path):
        job = mark_of(file).get("job", {})
        if job.get("among candidates"):
            raise P5Error(f"{file} ranks listed candidates or requested items, not all items. Use `p5 eval`.")
        same_data = job.get("data") == data.manifest.fingerprint
        if same_data and job["input"] in {None, *SPLITS} - {split}:
            raise P5Error(f"{file} does not answer for the {split} split. Make it with --gin.SPLIT={split}.")
        doubtful |= bool(job) and not (same_data and job["input"] == split)
    return [_DOUBT] if doubtful else []


def _files(path: Path) -> list[Path]:
    """In a folder, `p5 infer`'s marks and its MODE=score files are no predictions."""
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.glob("*.jsonl*") if not file.is_dir())
    return [file for file in files if file.suffix != ".COMPLETED" and "-score.jsonl-" not in file.name]
