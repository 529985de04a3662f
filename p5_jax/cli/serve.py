"""Answer requests over HTTP, and show a page to look at the model. docs/serving.md is the manual."""

import argparse
import os
from pathlib import Path

from p5_jax.errors import P5Error
from p5_jax.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a link that you point at each newer one")
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1; any other needs a token")
    add("--token-file", type=Path, metavar="FILE", help="holds the token; default: the variable P5_TOKEN")
    add("--checkpoint", default="best", metavar="NAME", help="best, latest or a step; default: best")
    add("--data", type=as_path, metavar="DATA", help="newer prepared data, for its histories and items")
    add("--items", type=as_path, metavar="FILE", help="a table of new items, and of values such as stock")
    add("--watch", type=float, default=5, metavar="SECONDS", help="between looks for newer files; 0: never")
    add("--batch", type=int, default=32, metavar="N", help="the most requests answered together; default: 32")
    add("--queue", type=int, default=256, metavar="N", help="the most that wait, before a 503; default: 256")


def run(args: argparse.Namespace) -> None:
    ranges = {"port": (0, 65535), "watch": (0, 86400), "batch": (1, 1024), "queue": (1, 100_000)}
    for name, (least, most) in ranges.items():
        if not least <= getattr(args, name) <= most:
            raise P5Error(f"--{name} must be from {least} to {most}.")
    token = os.environ.get("P5_TOKEN")
    if args.token_file:
        token = args.token_file.read_text("utf-8-sig", errors="replace")

    from p5_jax.server.server import Server
    from p5_jax.server.service import Sources

    sources = Sources(as_path(args.run), args.checkpoint, args.data, args.items)
    token = None if token is None else token.strip()
    Server(sources, args.host, args.port, token, args.batch, args.queue, args.watch).run()
