"""Checks users' arguments, from gin or from Python, against the annotations of what they are passed to."""

import functools
import inspect
import os
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from p5_jax.errors import P5Error, unknown

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_UNIONS = (types.UnionType, typing.Union)


def checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Passes each of a function's arguments through `conformed`."""

    @functools.wraps(function)
    def call(*placed: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        return function(**keywords(function, inspect.signature(function).bind(*placed, **named).arguments))  # type: ignore[call-arg]

    return call


def keywords(target: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Conformed arguments for a function or a dataclass."""
    parameters = inspect.signature(target).parameters
    for name in sorted(given.keys() - parameters.keys()):
        raise unknown("setting", name, parameters)
    return {name: conformed(name, value, parameters[name].annotation) for name, value in given.items()}


def conformed(label: str, value: object, kind: Any) -> Any:
    """The value in plain types, which JSON can hold. A list of names may be one word: `2-3,2-13`."""
    value = _plain(value)
    if isinstance(value, str) and not fits(value, kind) and fits([value], kind):
        return value.split(",")
    if not fits(value, kind):
        raise P5Error(f"{label} is {value!r}, but must be {_described(kind)}.")
    return value


def fits(value: object, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in _UNIONS:
        return any(fits(value, part) for part in parts)
    if origin is typing.Literal:
        return value in parts
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(fits(entry, parts[0]) for entry in value)
    if origin is Mapping:
        return isinstance(value, dict) and all(
            fits(k, parts[0]) and fits(v, parts[1]) for k, v in value.items()
        )
    if isinstance(value, bool):
        return kind is bool
    return isinstance(value, int | float if kind is float else kind)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's and pandas' numbers and arrays
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(name): _plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value


def _described(kind: Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in _UNIONS:
        return " or ".join(map(_described, parts))
    if origin is typing.Literal:
        return " or ".join(map(repr, parts))
    name = re.sub(r"(\w+\.)+", "", inspect.formatannotation(kind))
    return {"bool": "True or False", "NoneType": "None"}.get(name, name)
