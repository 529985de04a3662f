"""Grade any system's predictions on a prepared data set's split. docs/evaluation.md gives their format."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA")
    add("predictions", metavar="PREDICTIONS", help="a JSON Lines file, or a folder of them")
    add("--split", choices=("test", "valid"), default="test")
    add("--field", choices=("rating", "explanation", "summary"), help='what the key "prediction" holds')
    add("--json", action="store_true", help="print every metric, as JSON")


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.score import score
    from p5_jax.evaluation.tables import in_full

    results = score(args.data, args.predictions, args.split, args.field)
    text = "\n\n".join([*map(in_full, results["tables"]), *results["notes"]])
    print(json.dumps(results, indent=1) if args.json else text)
