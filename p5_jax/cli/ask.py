"""Put one question to a run. Name users and items by your own IDs, as user_ID and item_ID."""

import argparse
import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from p5_jax.api.trained import Trained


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
    print(json.dumps(answer, ensure_ascii=False) if args.json else as_text(recommender.trained, answer))


def as_text(trained: "Trained", answer: dict[str, Any]) -> str:
    from p5_jax.evaluation.tables import aligned

    if "items" in answer:
        items = trained.prompter.data.items
        known = "title" in items.column_names
        titles = (
            dict(zip(items["item_id"].to_pylist(), items["title"].to_pylist(), strict=True)) if known else {}
        )
        rows = zip(answer["items"], answer["scores"], strict=True)
        body = aligned([[item, f"{score:.2f}", titles.get(item) or ""] for item, score in rows])
    else:
        body = f"{answer['prediction']}" + (
            f" (probability {answer['probability']})" if "probability" in answer else ""
        )
    return f"{body}\n(decoded as prompt {answer['prompt']}, of the {answer['family']} family)"
