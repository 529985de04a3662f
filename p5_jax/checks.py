"""Checks users' arguments, from gin or from Python, against the annotations of what they are passed to."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from annotated_types import Ge, Gt, Interval

from p5_jax.errors import P5Error, unknown

Count = Annotated[int, Ge(1)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(ge=0, le=1)]
PartialShare = Annotated[float, Interval(ge=0, lt=1)]


def checked[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Passes each of a function's arguments through `checked_argument`."""

    @functools.wraps(function)
    def call(*placed: Arguments.args, **named: Arguments.kwargs) -> Result:
        given = inspect.signature(function).bind(*placed, **named).arguments
        return function(**checked_arguments(function, given))  # type: ignore[call-arg]

    return call


def checked_arguments(target: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments for a function or a dataclass."""
    parameters = inspect.signature(target).parameters
    for name in sorted(given.keys() - parameters.keys()):
        raise unknown("setting", name, parameters)
    return {name: checked_argument(name, value, parameters[name]) for name, value in given.items()}


def checked_argument(label: str, value: object, parameter: inspect.Parameter) -> Any:
    return value if value is parameter.default else checked_value(label, value, parameter.annotation)


def checked_value(label: str, value: object, annotation: Any) -> Any:
    """The value in plain types, which JSON can hold. A list of names may be one string: `2-3,2-13`."""
    if type(value) is annotation and annotation is not float:  # which saves importing pydantic
        return value
    import pydantic

    config = pydantic.ConfigDict(strict=True, arbitrary_types_allowed=True, allow_inf_nan=False)
    try:
        return pydantic.TypeAdapter(annotation, config=config).validate_python(value := plain(value))
    except pydantic.ValidationError as error:
        faults = error.errors()
    if isinstance(value, str) and faults[0]["type"] == "sequence_str":
        return checked_value(label, value.split(","), annotation)
    wanted = dict.fromkeys(fault["msg"].removeprefix("Input should be ") for fault in faults)
    raise P5Error(f"{label} is {value!r}, but must be {' or '.join(wanted)}.")


def plain(value: Any) -> Any:
    """With paths as text, and NumPy's, pandas', Polars' and Arrow's numbers and arrays as Python's."""
    if isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return {plain(name): plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return as_list(value)


def as_list(array: Any) -> Any:
    """Another library's array as a list. Anything else is returned as it is."""
    methods = (method for method in ("tolist", "to_list", "to_pylist") if hasattr(array, method))
    return next((getattr(array, method)() for method in methods), array)
