"""The `p5` command. It imports only the command that is run, so that help is instant."""

import argparse
import importlib
import re
import sys
from collections.abc import Sequence

from p5_jax.cli import cluster, process
from p5_jax.errors import P5Error, Terminated

COMMANDS = {
    "demo": "train and evaluate on a small synthetic shop",
    "prepare": "turn a log or a published data set into a prepared data set",
    "inspect": "show a data set's tasks, token lengths and sample prompts",
    "train": "train a model, or resume its training",
    "eval": "evaluate a run beside baselines",
    "infer": "write every user's top items",
    "ask": "put one question to a run",
    "score": "grade any system's predictions on a split",
    "compare": "compare evaluated runs, with paired intervals",
    "convert": "make a run from P5's or T5X's weights, or write a run for transformers",
    "export": "write a split as RecBole's files",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="p5",
        description="Train and run P5 recommenders.",
        epilog="commands:\n" + "\n".join(f"  {name:<9}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="see `p5 COMMAND --help`")
    arguments = [re.sub(r"^--gin\.", "--gin=", word) for word in (sys.argv[1:] if argv is None else argv)]
    name = parser.parse_args(arguments[:1]).command
    process.set_up()
    if name in ("demo", "train", "eval", "infer"):
        process.reuse_memory()
    command = importlib.import_module(f"p5_jax.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"p5 {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    try:
        command.run(parser.parse_args(arguments[1:]))
    except Terminated as stop:
        print(f"p5 {name}: {stop}", file=sys.stderr)
        return 143
    except (P5Error, OSError) as error:
        print(f"p5 {name}: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return cluster.leave(2)
    except KeyboardInterrupt:
        return cluster.leave(130)
    except Exception:
        cluster.leave(1)
        raise
    return 0
