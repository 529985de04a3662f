"""Turn a log or a published data set into a prepared data set. docs/data.md is the manual."""

import argparse
import shlex
import signal
import sys
from typing import TYPE_CHECKING

from p5_jax.data.prepare.options import DATE_ORDERS, SPLIT_RULES, Options

if TYPE_CHECKING:
    from p5_jax.data.prepare.summary import Summary


def _field_and_column(text: str) -> tuple[str, str]:
    field, equals, column = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write FIELD=NAME, as in user=customer_no, not {text!r}")
    return field, column


def _names(text: str) -> list[str]:
    return text.split(",")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        metavar="SOURCE",
        help="files, folders, or a name such as amazon2014:Beauty or tfds:NAME",
    )
    add("--out", required=True, metavar="DATA", help="the folder to make")
    add("--items", metavar="FILE", help="the catalogue, with titles, brands, prices and categories")
    add("--users", metavar="FILE", help="a table of users' names")
    add("--min-count", type=int, default=0, metavar="N", help="drop users and items with fewer than N rows")
    add(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help="keep only rows that meet it, as in country=France or 'rating>=4'; may be repeated",
    )

    add = parser.add_argument_group("events").add_argument
    add(
        "--target-event",
        action="extend",
        type=_names,
        default=[],
        metavar="A,B",
        help="the types of event to predict; default: purchases",
    )
    add(
        "--guest-user",
        action="extend",
        type=_names,
        metavar="ID",
        help="a user ID that stands for anyone who is not logged in; '' says that none does",
    )

    add = parser.add_argument_group("splitting").add_argument
    add("--split", choices=SPLIT_RULES, help="default: leave-one-out for published sets, else last-basket")
    add("--valid-from", metavar="DATE", help="with --split time; default: after 80%% of the targets")
    add("--test-from", metavar="DATE", help="with --split time; default: after 90%% of the targets")

    add = parser.add_argument_group("reading").add_argument
    add(
        "--column",
        dest="columns",
        action="append",
        default=[],
        type=_field_and_column,
        metavar="FIELD=NAME",
        help="the column for user, item, time, event, quantity, basket, session, status, rating, review, "
        "summary, explanation, feature, name, title, brand, price or categories; FIELD= means none; "
        "may be repeated",
    )
    add("--header", type=_names, default=(), metavar="A,B,C", help="for a log with none")
    add("--date-order", choices=DATE_ORDERS, help="how to read 03/04/24")
    add("--time-format", metavar="FORMAT", help="a strptime format, for an unusual spelling of times")
    add("--time-zone", action="append", default=[], metavar="NAME=OFFSET", help="as in BST=+01:00")
    for flag, what in {
        "--encoding": "of SOURCE, or of one FILE; default: UTF-8",
        "--separator": "between the fields of SOURCE, or of one FILE; also tab or space",
        "--escape": "the character before a quote inside a quoted field; default: another quote",
    }.items():
        add(flag, action="append", default=[], metavar="[FILE=]VALUE", help=f"{what}; may be repeated")
    add("--item-separator", metavar="TEXT", help="between the items of a cell that lists several")
    add("--no-quotes", dest="quotes", action="store_false", help="quotes in CSV or TSV files are plain text")
    add("--skip-bad-rows", action="store_true", help="count malformed rows and go on")
    add("--tfds_data_dir", "--tfds-data-dir", metavar="FOLDER", help="where a tfds:NAME source is built")
    add("--download-dir", metavar="FOLDER", help="where downloads are kept; default: ~/.cache/p5-jax")
    add("--mirror", metavar="URL", help="download from here, not from the publisher")
    add("--memory-gb", type=float, default=Options.memory_gb, metavar="GB", help="default: %(default)s")


def run(args: argparse.Namespace) -> None:
    from p5_jax.data.prepare.pipeline import prepare

    # A scheduler's SIGTERM then clears the scratch folder, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        args.columns = dict(args.columns)
        summary = prepare(**vars(args))
    finally:
        signal.signal(signal.SIGTERM, previous)
    report = "\n".join([str(summary), *_families(summary), *_next_step(summary)])
    encoding = sys.stdout.encoding or "utf-8"  # which may lack the letters of a column or an event
    print(report.encode(encoding, "backslashreplace").decode(encoding))


def _families(summary: "Summary") -> list[str]:
    """Those that the data supports, and the least that each of the others would need."""
    from p5_jax.prompts.templates import load_templates

    templates = [template for template in load_templates(["p5.tsv"]).values() if not template.held_out]
    lacking: dict[str, list[list[str]]] = {}
    for template in templates:
        lacking.setdefault(template.family, []).append(template.lacks(summary.filled, summary.manifest.split))
    least = {family: min(options, key=len) for family, options in lacking.items()}
    lines = {
        "Families": [family for family, absent in least.items() if not absent],
        "Left out": [
            f"{family} (needs the {' and '.join(absent)} field)" for family, absent in least.items() if absent
        ],
    }
    return [f"{label} {', '.join(names)}" for label, names in lines.items() if names]


def _next_step(summary: "Summary") -> list[str]:
    """Only a pretrained model reads and writes, and only reviews give it anything to."""
    if any(summary.filled.get(field) for field in ("review", "summary", "explanation")):
        recipe = "small"
        why = "This learns to read and write English reviews. For lists alone, runs/compact.gin is faster."
    else:
        recipe, why = "compact", "With no reviews to read, the compact recipe suits this data."
    folder = str(summary.path)
    flags = [f"--gin_file=runs/{recipe}.gin", f"--gin.DATA_DIR={folder}", f"--gin.MODEL_DIR={folder}-run"]
    return [f"Next     {why}", shlex.join(["p5", "train", *flags])]
