"""Put one question to a run. Name users and items by your own IDs, as user_ID and item_ID."""

import argparse
import json
import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from p5_jax.api.trained import Trained

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("question", metavar="QUESTION", help='such as "Which item comes next for user_ID?"')
    parser.add_argument("--prompt", metavar="ID", help="decode as this prompt does; default: the nearest")
    parser.add_argument("--top", type=int, default=10, metavar="K", help="items to list; default: 10")
    parser.add_argument("--json", action="store_true", help="print one line of JSON")


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.recommender import Recommender
    from p5_jax.decoding.requests import needs_item
    from p5_jax.prompts.question import Mention, Question

    recommender = Recommender(args.run)
    answer = recommender.ask(args.question, prompt=args.prompt, k=args.top)
    parts = Question(recommender.trained.prompter, args.question).parts
    if ("items" in answer or answer["family"] == "rating") and all(isinstance(part, str) for part in parts):
        _log.warning("The question names no user or item that the run knows. Write user_ID or item_ID.")
    elif needs_item(recommender.trained.template(answer["prompt"]).input_fields) and not any(
        isinstance(part, Mention) and part.kind == "item" for part in parts
    ):
        _log.warning("The question names no item that the run knows. Write item_ID.")
    print(json.dumps(answer, ensure_ascii=False) if args.json else as_text(recommender.trained, answer))


def as_text(trained: "Trained", answer: dict[str, Any]) -> str:
    from p5_jax.data.matching import numbers
    from p5_jax.evaluation.tables import aligned

    if answer.get("items") == []:
        body = "No item is left: the history holds them all."
    elif "items" in answer:
        data = trained.prompter.data
        rows = data.items.take(numbers(data, "item", answer["items"])).to_pylist()
        scored = zip(rows, answer["scores"], strict=True)
        body = aligned([[row["item_id"], f"{score:.2f}", row.get("title") or ""] for row, score in scored])
    else:
        body = str(answer["prediction"])
        if "probability" in answer:
            body += f" (probability {answer['probability']})"
    return f"{body}\n(decoded as prompt {answer['prompt']}, of the {answer['family']} family)"
