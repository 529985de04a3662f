"""The `p5` command. It imports only the command that is run, so that help is instant."""

import argparse
import importlib
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from p5_jax.cli import cluster, process
from p5_jax.errors import P5Error, Terminated, unknown

COMMANDS = {
    "demo": "train and evaluate on a small synthetic shop",
    "prepare": "turn a log or a published data set into a prepared data set",
    "inspect": "show a data set's tasks, token lengths and sample prompts",
    "train": "train a model, or resume its training",
    "eval": "evaluate a run beside baselines",
    "infer": "write every user's top items",
    "ask": "put one question to a run",
    "serve": "answer requests over HTTP, and show a page to look at the model",
    "score": "grade any system's predictions on a split",
    "compare": "compare evaluated runs, with paired intervals",
    "convert": "make a run from P5's or T5X's weights, or write a run for transformers",
    "export": "write a split as RecBole's files",
}


class _Parser(argparse.ArgumentParser):
    """Gives a mistake one line, where argparse would print the whole usage."""

    def error(self, message: str) -> NoReturn:
        raise P5Error(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        args, spare = self.parse_known_args([re.sub(r"^--gin\.", "--gin=", word) for word in words])
        if not spare:
            return args
        flag, has_gin = spare[0].partition("=")[0], hasattr(args, "gin")
        if has_gin and (not flag.startswith("-") or flag.isupper()):
            self.error(f"unexpected {spare[0]!r}. Settings are written as in --gin.MODEL_DIR=RUN")
        if flag.startswith("-"):
            raise unknown("flag", flag, re.findall(r"--[\w-]+", self.format_usage()))
        self.error(f"unexpected {spare[0]!r}. Put quotes round a value that has spaces")


def main(argv: Sequence[str] | None = None) -> int:
    name, *words = (sys.argv[1:] if argv is None else argv) or ["help"]
    if name in ("help", "-h", "--help"):
        print("usage: p5 COMMAND ...\n\nTrain and run P5 recommenders. See `p5 COMMAND --help`.\n")
        print(*(f"  {name:<9}{text}" for name, text in COMMANDS.items()), sep="\n")
        return 0
    if name not in COMMANDS:
        print(f"p5: {unknown('command', name, COMMANDS)}", file=sys.stderr)
        return 2
    process.set_up()
    if name in ("demo", "train", "eval", "infer", "serve"):
        process.reuse_memory()
    command = importlib.import_module(f"p5_jax.cli.{name}")
    parser = _Parser(prog=f"p5 {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    try:
        command.run(parser.read(words))
    except Terminated as stop:
        print(f"p5 {name}: {stop}", file=sys.stderr)
        return 143
    except (P5Error, OSError) as error:
        print(f"p5 {name}: {_one_line(error)}", file=sys.stderr)
        return cluster.leave(2)
    except KeyboardInterrupt:
        return cluster.leave(130)
    except Exception as error:
        if type(error).__module__ == "gcsfs.retry":  # not an OSError
            advice = "Check your credentials, as with `gcloud auth application-default login`."
            print(f"p5 {name}: the bucket answered: {_one_line(error)}. {advice}", file=sys.stderr)
            return cluster.leave(2)
        cluster.leave(1)
        raise
    return 0


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).splitlines())
