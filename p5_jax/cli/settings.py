"""T5X's gin flags, turned into the checked arguments of plain functions and dataclasses."""

import argparse
import ast
import dataclasses
import importlib.util  # noqa: F401  (gin uses it without importing it)
import inspect
import logging
import os
import re
import tokenize
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gin

from p5_jax.checks import checked_argument
from p5_jax.errors import P5Error, unknown
from p5_jax.gin_files import SHIPPED, Bindings, recipe_names

if TYPE_CHECKING:
    from p5_jax.runs.run import Run

Target = Callable[..., Any]  # a function or a dataclass that gin configures
_PATHS = re.compile(r"(_DIR|_PATH|_FILE|_dir|_file)$")
_NAMES = re.compile(r"(PROMPTS?|prompts?|families)$")
_registered: set[Target] = set()


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gin_file", action="append", default=[], metavar="FILE", help="may be repeated; later files win")
    add("--gin_bindings", action="append", default=[], metavar="TEXT", help="a line of gin")
    add("--gin_search_paths", default="", metavar="A,B", help="more folders to look for gin files in")
    add("--gin", action="append", default=[], metavar="NAME=VALUE", help="usually written --gin.NAME=VALUE")


def configure(
    args: argparse.Namespace, base: str, *targets: Target, inherited: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Each target's arguments: its defaults, then `inherited` values by their gin names, then the user's gin.

    The command's `base` file says which macro feeds which argument.
    """
    gin.clear_config()
    for target in targets:
        if target not in _registered:
            gin.external_configurable(target, module="p5")
            _registered.add(target)
    beside = [str(Path(file).parent) for file in args.gin_file]  # for what they include
    for folder in (folders := [*filter(None, args.gin_search_paths.split(",")), str(SHIPPED), *beside]):
        gin.add_config_file_search_path(folder)
    logging.disable(logging.ERROR)  # gin logs an error for each folder that it tries in vain
    try:
        gin.parse_config_file(str(SHIPPED / base))
        macros, defaults = Bindings(text()).macros, _defaults(targets)
        # A field that a macro feeds is set through it, so that the macro can still be overridden.
        start = {**{field: defaults[field] for field in macros}, **(inherited or {})}
        gin.parse_config([f"{macros.get(field, field)} = {value!r}" for field, value in start.items()])
        for file in args.gin_file:
            _parse_file(file, base, [".", *folders])
        gin.parse_config([*args.gin_bindings, *(_binding(flag, targets) for flag in args.gin)])
        bound = Bindings(text())
        _check_macros(macros, bound, {flag.partition("=")[0].strip() for flag in args.gin})
        bindings = [gin.get_bindings(f"p5.{target.__name__}") for target in targets]
    except (OSError, ValueError, SyntaxError, ImportError, TypeError, tokenize.TokenError) as error:
        raise P5Error(f"Bad gin settings: {' '.join(str(error).split())}") from None
    finally:
        logging.disable(logging.NOTSET)
    return [_checked(target, own, bound) for target, own in zip(targets, bindings, strict=True)]


def text() -> str:
    """The settings in force, as gin."""
    return gin.config_str()


def _defaults(targets: Sequence[Target]) -> dict[str, Any]:
    """By gin name. A required argument's is None."""
    defaults = {}
    for target in targets:
        own = vars(target()) if dataclasses.is_dataclass(target) else {}
        for name, parameter in inspect.signature(target).parameters.items():
            default = None if parameter.default is parameter.empty else parameter.default
            defaults[f"{target.__name__}.{name}"] = own.get(name, default)
    return defaults


def _parse_file(file: str, base: str, folders: Sequence[str]) -> None:
    recipes = [f"runs/{name}.gin" for name in recipe_names()]
    if base != "train.gin" and file in recipes and not Path(file).exists():
        raise P5Error(f"{file} is a recipe for `p5 train`. A run keeps its own, so leave it out.")
    if run := run_of(file):
        gin.parse_config(run.gin_text())
    elif any((Path(folder) / file).is_file() for folder in folders):
        gin.parse_config_file(file)
    else:
        raise unknown("gin file", file, recipes)


def run_of(file: str) -> "Run | None":
    """The run whose own config.gin this is."""
    from p5_jax.runs.run import GIN_FILE, RUN_FILE, Run

    path = Path(file)
    return Run(path.parent) if path.name == GIN_FILE and path.with_name(RUN_FILE).is_file() else None


def _binding(flag: str, targets: Sequence[Target]) -> str:
    """A path or a word needs no quotes of its own, and stays text whatever it holds."""
    name, equals, value = flag.partition("=")
    if not equals:
        raise P5Error(f"Write --gin.{name}=VALUE, with the equals sign.")
    if not re.fullmatch(r"[\w.]+", name := name.strip()):
        raise P5Error(f"--gin.{name} is not a name that gin can read. Join words with underscores.")
    owner, _, field = name.rpartition(".")
    for target in (target for target in targets if target.__name__ == owner):
        if field not in (fields := inspect.signature(target).parameters):
            raise unknown(f"{owner} setting", field, fields)
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError):
        if re.fullmatch(r"%[A-Z_]+", value):
            return f"{name} = {value}"
        parsed = value
    if _NAMES.search(name) and re.fullmatch(r"[\d.,]+", value):
        parsed = value
    if _PATHS.search(name) and parsed is not None:
        if parsed == "":  # as an unset shell variable leaves it
            raise P5Error(f"--gin.{name} is empty. Give a path, or leave it out.")
        # A shell leaves ~ alone after an equals sign.
        parsed = os.path.expanduser(parsed if isinstance(parsed, str) else value)  # noqa: PTH111
    return f"{name} = {parsed!r}"


def _check_macros(macros: Mapping[str, str], bound: Bindings, flags: set[str]) -> None:
    """Gin accepts a macro that nothing reads, so a misspelt one would be ignored in silence."""
    used, defined = set(bound.used_macros), {name for name in bound.values if "." not in name}
    for field, name in macros.items():
        if name in flags and name not in used:
            raise P5Error(f"--gin.{name} has no effect, since {field} is bound by name. Set that instead.")
    used |= set(macros.values())
    for name in sorted(used ^ defined):
        if name.upper() in used & defined:
            raise P5Error(f"Unknown gin macro {name!r}. Did you mean {name.upper()}?")
        raise unknown("gin macro", name, sorted(used & defined))


def _checked(target: Target, arguments: dict[str, Any], bound: Bindings) -> dict[str, Any]:
    checked = {}
    for name, value in arguments.items():
        field, parameter = f"{target.__name__}.{name}", inspect.signature(target).parameters[name]
        label = bound.macros.get(field, field)
        if value is None and parameter.default is parameter.empty:
            raise P5Error(f"{label} is required. Add --gin.{label}=...")
        checked[name] = checked_argument(label, value, parameter)
    return checked
