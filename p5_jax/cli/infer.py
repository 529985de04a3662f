"""Write every user's top items. gin/infer.gin lists the macros; docs/decoding.md is the manual."""

import argparse

from p5_jax.cli import settings

add_arguments = settings.add_gin_flags


def run(args: argparse.Namespace) -> None:
    from p5_jax.api.infer import infer
    from p5_jax.api.trained import Trained

    model, options = settings.configure(args, "infer.gin", Trained, infer)
    print(f"Wrote {infer(Trained(**model), **options)}")
