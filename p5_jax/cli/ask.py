"""Put one question to a run. Name a user as user_ID, and items as item_ID or by their titles."""

import argparse
import json
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from p5_jax.runs.loaded import LoadedRun

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("question", metavar="QUESTION", help='such as "Which item comes next for user_ID?"')
    parser.add_argument("--prompt", metavar="ID", help="decode as this prompt does; default: the nearest")
    parser.add_argument("--top", type=int, default=10, metavar="K", help="items to list; default: 10")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.recommender import Recommender

    recommender = Recommender(args.run)
    answer = recommender.ask(args.question, prompt=args.prompt, k=args.top)
    if args.prompt:  # otherwise such a question is refused
        _warn_if_unnamed(recommender.loaded, args.question, answer)
    print(json.dumps(answer, ensure_ascii=False) if args.json else as_text(recommender.loaded, answer))


def _warn_if_unnamed(loaded: "LoadedRun", text: str, answer: dict[str, Any]) -> None:
    from p5_jax.prompts.templates import needs_item
    from p5_jax.serving.questions.question import Question

    question, fields = Question(loaded.builder, text), loaded.template(answer["prompt"]).input_fields
    if question.user is None and not question.lists and ("history" in fields or answer["family"] == "rating"):
        _log.warning("The question names no user or item that the run knows. Write user_ID or item_ID.")
    elif needs_item(fields) and not question.lists:
        _log.warning("The question names no item that the run knows. Write item_ID.")


def as_text(loaded: "LoadedRun", answer: dict[str, Any]) -> str:
    from p5_jax.data.matching import numbers
    from p5_jax.evaluation.tables import aligned

    def titles(ids: list[str]) -> list[str]:
        data = loaded.builder.data
        return [row.get("title") or "" for row in data.items.take(numbers(data, "item", ids)).to_pylist()]

    if answer.get("items") == []:
        lines = ["No item is left: the history and the request rule them all out."]
    elif "items" in answer:
        scores = [f"{score:.2f}" for score in answer["scores"]]
        lines = [aligned(list(zip(answer["items"], scores, titles(answer["items"]), strict=True)))]
    elif "probability" in answer:
        lines = [f"{answer['prediction']} (probability {answer['probability']})"]
    else:
        lines = [f'"{answer["prediction"]}" (quoted)' if answer.get("quoted") else str(answer["prediction"])]
    for one in answer.get("evidence", ()):
        lines.append(f'  from a review of item_{one["item_id"]}: "{one["text"]}"')
    notes = [f"decoded as prompt {answer['prompt']}, of the {answer['family']} family"]
    notes += [f"{name}: {' '.join(answer[name])}" for name in ("keywords", "without") if name in answer]
    if ids := answer.get("titled_items"):
        notes += [f"item_{item} is {title}" for item, title in zip(ids, titles(ids), strict=True)]
    return "\n".join([*lines, f"({'; '.join(notes)})"])
