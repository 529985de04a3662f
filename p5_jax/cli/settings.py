"""T5X's gin flags, turned into the checked arguments of plain functions and dataclasses."""

import argparse
import ast
import importlib.util  # noqa: F401  (gin uses it without importing it)
import inspect
import logging
import os
import re
import tokenize
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin

from p5_jax.checks import conformed, fits
from p5_jax.errors import P5Error, unknown

SHIPPED = Path(__file__).parent.parent / "configs"
_PATHS = re.compile(r"(_DIR|_PATH|_FILE|_dir|_file)$")
_NAMES = re.compile(r"(PROMPTS?|prompts?|families)$")
_registered: set[Callable[..., Any]] = set()


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gin_file", action="append", default=[], metavar="FILE", help="may be repeated; later files win")
    add("--gin_bindings", action="append", default=[], metavar="TEXT", help="a line of gin")
    add("--gin_search_paths", default="", metavar="A,B", help="more folders to look for gin files in")
    add("--gin", action="append", default=[], metavar="NAME=VALUE", help="usually written --gin.NAME=VALUE")


def configure(
    args: argparse.Namespace, base: str, *targets: Callable[..., Any], inherited: Sequence[object] = ()
) -> list[dict[str, Any]]:
    """Each target's arguments, from the command's `base` file, `inherited` configs and the user's gin."""
    gin.clear_config()
    for target in targets:
        if target not in _registered:
            gin.external_configurable(target, module="p5")
            _registered.add(target)
    beside = [str(Path(file).parent) for file in args.gin_file]  # for what they include
    for folder in [*filter(None, args.gin_search_paths.split(",")), str(SHIPPED), *beside]:
        gin.add_config_file_search_path(folder)
    logging.disable(logging.ERROR)  # gin logs an error for each folder that it tries in vain
    try:
        gin.parse_config_file(str(SHIPPED / base))
        macros = dict(re.findall(r"^([\w.]+) = %(\w+)", text(), re.MULTILINE))  # by the field each feeds
        gin.parse_config(_as_bindings(inherited, macros))
        for file in args.gin_file:
            _parse_file(file, base)
        gin.parse_config([*args.gin_bindings, *(_binding(flag, targets) for flag in args.gin)])
        _check_macros(macros, {flag.partition("=")[0].strip() for flag in args.gin})
        bindings = [gin.get_bindings(f"p5.{target.__name__}") for target in targets]
    except (OSError, ValueError, SyntaxError, ImportError, TypeError, tokenize.TokenError) as error:
        raise P5Error(f"Bad gin settings: {' '.join(str(error).split())}") from None
    finally:
        logging.disable(logging.NOTSET)
    return [_checked(target, found) for target, found in zip(targets, bindings, strict=True)]


def text() -> str:
    """The settings in force, as gin."""
    return gin.config_str()


def _as_bindings(configs: Sequence[object], macros: Mapping[str, str]) -> list[str]:
    """A field that a macro feeds is set through it, so that the macro can still be overridden."""
    fields = {f"{type(config).__name__}.{name}": x for config in configs for name, x in vars(config).items()}
    return [f"{macros.get(name, name)} = {value!r}" for name, value in fields.items()]


def _parse_file(file: str, base: str) -> None:
    recipes = sorted(f"runs/{path.name}" for path in SHIPPED.glob("runs/*.gin"))
    if base != "train.gin" and file in recipes and not Path(file).exists():
        raise P5Error(f"{file} is a recipe for `p5 train`. A run keeps its own, so leave it out.")
    try:
        gin.parse_config_file(file)
    except OSError as error:
        if str(error).startswith(f"Unable to open file: {file}. "):  # and not one that it includes
            raise unknown("gin file", file, recipes) from None
        raise


def _binding(flag: str, targets: Sequence[Callable[..., Any]]) -> str:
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


def _check_macros(macros: Mapping[str, str], flags: set[str]) -> None:
    """Gin accepts a macro that nothing reads, so a misspelt one would be ignored in silence."""
    plain = re.sub(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""", "''", text())
    used, defined = set(re.findall(r"%(\w+)", plain)), set(re.findall(r"^(\w+) =", plain, re.MULTILINE))
    for field, name in macros.items():
        if name in flags and name not in used:
            raise P5Error(f"--gin.{name} has no effect, since {field} is bound by name. Set that instead.")
    used |= set(macros.values())
    for name in sorted(used ^ defined):
        if name.upper() in used & defined:
            raise P5Error(f"Unknown gin macro {name!r}. Did you mean {name.upper()}?")
        raise unknown("gin macro", name, sorted(used & defined))


def _checked(target: Callable[..., Any], bindings: dict[str, Any]) -> dict[str, Any]:
    checked, bound = {}, text()
    for name, value in bindings.items():
        macro = re.search(rf"^{target.__name__}\.{name} = %(\w+)", bound, re.MULTILINE)
        label = macro[1] if macro else f"{target.__name__}.{name}"
        kind = inspect.signature(target).parameters[name].annotation
        if value is None and not fits(value, kind):
            raise P5Error(f"{label} is required. Add --gin.{label}=...")
        checked[name] = conformed(label, value, kind)
    return checked
