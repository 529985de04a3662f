"""Compiles the train step for simulated meshes, and prints each device's memory and collectives.

    python benchmarks/mesh_plan.py
    python benchmarks/mesh_plan.py --case 3b 2,8,4 --rows 128 --microbatches 2

Only shapes are used: no weight is made and no step is run. The partitioner is the one that an accelerator
gets, but the rest of the compiler is the CPU's, so working memory and bytes sent are estimates. Activations
are float32, since that compiler widens bfloat16 anyway. A microbatch's FLOPs and collectives count once.
"""

import argparse
import collections
import math
import re

import jax

from p5_jax.model import cpu
from p5_jax.model.config import ModelSpec
from p5_jax.model.kernels import row_shards
from p5_jax.model.sharding import make_mesh
from p5_jax.model.weights import AbstractModel
from p5_jax.runs.config import TrainConfig
from p5_jax.training.step import Trainer

MODELS = {
    "small": ModelSpec(),
    "base": ModelSpec(width=768, heads=12, mlp_size=3072, encoder_layers=12, decoder_layers=12),
    "3b": ModelSpec(
        width=1024, heads=32, head_size=128, mlp_size=16384, encoder_layers=24, decoder_layers=24
    ),
}
CASES = [
    ("small", "8,1,1"),
    ("small", "64,1,1"),
    ("base", "8,1,1"),
    ("base", "64,1,1"),
    ("3b", "1,8,1"),
    ("3b", "1,16,4"),
]
FEATURES = {"inputs": ("", "_segments", "_word_ids"), "targets": ("", "_segments")}
COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
COMPILER = {
    "xla_backend_optimization_level": 0,  # the machine code is never run
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,  # order for memory, as accelerators do
}

PAPER_FLOP = 165e15  # t5-small, ten epochs of Beauty
# For one chip: peak dense bfloat16 FLOP/s, and an assumed price in US dollars an hour.
CHIPS = {"TPU v5e": (197e12, 1.20), "TPU v6e": (918e12, 2.70), "H100": (989e12, 4.00)}
UTILISATION = (0.25, 0.10)


def compile_step(
    abstract_model: AbstractModel, sizes: list[int], args: argparse.Namespace
) -> tuple[int, jax.stages.Compiled]:
    """The rows in a batch, and the step. Each row shard gets at least one row of each microbatch."""
    mesh = make_mesh(sizes)
    unit = row_shards(mesh) * args.microbatches
    rows = math.ceil(args.rows / unit) * unit
    trainer = Trainer(
        abstract_model, TrainConfig(microbatches=args.microbatches), mesh, steps=1000, item_slots=0
    )
    widths = {
        side + suffix: getattr(args, side) for side, suffixes in FEATURES.items() for suffix in suffixes
    }
    return rows, trainer.lower(rows, widths).compile(COMPILER)


def collectives(program: str) -> dict[str, list[int]]:
    """For each kind, the bytes of each array that it gives one device."""
    found = collections.defaultdict(list)
    for result, kind in re.findall(rf" = (.+?) ({'|'.join(COLLECTIVES)})(?:-start)?\(", program):
        for dtype, shape in re.findall(r"([a-z]+\d*)\[([\d,]*)\]", result):
            bits = int(re.sub(r"\D", "", dtype) or 8)
            found[kind].append(math.prod(map(int, re.findall(r"\d+", shape))) * bits // 8)
    return found


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_plans(args: argparse.Namespace) -> None:
    cpu.suits = lambda _: False  # an accelerator's program has none of the CPU's own kernels
    print(f"For one device and one step. Rows have {args.inputs} input and {args.targets} target tokens.\n")
    print_head("Model", "`MESH`", "Rows", "State, GB", "Working, GB", "TFLOP", "Collectives: arrays, GB")
    for name, mesh in args.case:
        abstract_model = AbstractModel(MODELS[name])
        rows, step = compile_step(abstract_model, [int(size) for size in mesh.split(",")], args)
        memory, moved = step.memory_analysis(), collectives(step.as_text())
        print_row(
            f"{name}, {sum(x.size for x in abstract_model.shapes.values()) / 1e6:,.0f} M",
            f"`{mesh}`",
            rows,
            f"{memory.argument_size_in_bytes / 1e9:.2f}",
            f"{memory.temp_size_in_bytes / 1e9:.2f}",
            f"{step.cost_analysis()['flops'] / 1e12:.2f}",
            "; ".join(f"{kind} {len(x)}, {sum(x) / 1e9:.2f}" for kind, x in sorted(moved.items())),
        )


def print_costs() -> None:
    shares = " to ".join(f"{share:.0%}" for share in UTILISATION)
    print(f"\nEstimates for the paper's run: {PAPER_FLOP / 1e15:.0f} PFLOP at {shares} of peak.\n")
    print_head("Chip", "Peak TFLOP/s", "$ a chip-hour", "Minutes on 1", "Minutes on 8", "$")
    for chip, (peak, price) in CHIPS.items():
        hours = [PAPER_FLOP / (peak * share) / 3600 for share in UTILISATION]
        ranges = [f"{hours[0] * unit:.1f} to {hours[1] * unit:.1f}" for unit in (60, 60 / 8, price)]
        print_row(chip, f"{peak / 1e12:.0f}", f"{price:.2f}", *ranges)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--case", nargs=2, action="append", metavar=("MODEL", "MESH"), help=f"one of {', '.join(MODELS)}")
    add("--rows", type=int, default=32, help="BATCH_SIZE, rounded up to fit the mesh")
    add("--microbatches", type=int, default=1)
    add("--inputs", type=int, default=512, help="input tokens in a row")
    add("--targets", type=int, default=64, help="target tokens in a row")
    args = parser.parse_args()
    args.case = args.case or CASES
    for name, mesh in args.case:
        if name not in MODELS or not re.fullmatch(r"([1-9]\d*,){2}[1-9]\d*", mesh):
            parser.error(f"--case takes one of {', '.join(MODELS)} and data,fsdp,tensor sizes, such as 1,8,1")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(math.prod(map(int, m.split(","))) for _, m in args.case))
    print_plans(args)
    print_costs()


if __name__ == "__main__":
    main()
