"""Reads gin text with gin's own parser, and leaves gin's global configuration alone."""

import dataclasses
from pathlib import Path
from typing import Any

from gin import config_parser

SHIPPED = Path(__file__).parent / "configs"


@dataclasses.dataclass(frozen=True)
class Macro:
    """A `%NAME` in a binding's value."""

    name: str


class Bindings(config_parser.ParserDelegate):
    """What some gin text binds. It may include shipped files."""

    def __init__(self, text: str) -> None:
        self.values: dict[str, Any] = {}  # by "TRAIN_STEPS" or "TrainConfig.steps"
        self.used_macros: set[str] = set()
        self._read(text)

    @property
    def macros(self) -> dict[str, str]:
        """The macro that feeds each field."""
        return {name: value.name for name, value in self.values.items() if isinstance(value, Macro)}

    def macro(self, name: str) -> Macro:
        self.used_macros.add(name)
        return Macro(name)

    def configurable_reference(self, name: str, evaluate: bool) -> str:
        return name

    def _read(self, text: str) -> None:
        for statement in config_parser.ConfigParser(text, self):
            if isinstance(statement, config_parser.IncludeStatement):
                self._read((SHIPPED / statement.filename).read_text("utf-8"))
            elif isinstance(statement, config_parser.BindingStatement):
                self.values[f"{statement.selector}.{statement.arg_name}".rstrip(".")] = statement.value


def recipe_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("runs/*.gin"))
