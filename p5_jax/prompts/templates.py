"""Prompt templates: rows of a table, with {fields} in their text."""

import csv
import dataclasses
import difflib
import itertools
import math
import re
import string
from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from p5_jax.data.columns import TEXTS
from p5_jax.errors import P5Error, unknown

SHIPPED = Path(__file__).parent
SHIPPED_FILES = ("p5.tsv", "additions.tsv", "text_prompts.tsv", "request_prompts.tsv")
CONSTANTS = ("noun", "nouns", "verb", "low", "high", "scale")
RATING_FIELDS = ("rating", "noisy_rating", "liked", "is_rating")
TEXT_FIELDS = TEXTS
ID_FIELDS = ("item", "item_number")
ITEM_FIELDS = (*ID_FIELDS, "title", "details")
EVIDENCE_FIELDS = ("evidence", "topic", "stance", "interests")  # from the training explanations
REQUEST_FIELDS = ("category", "keywords")  # drawn from the target item's text
FIELDS = ["user", "name", "history", "candidates", "is_item", *ITEM_FIELDS, *RATING_FIELDS, *TEXT_FIELDS]
FIELDS += [*EVIDENCE_FIELDS, *REQUEST_FIELDS]
TABLES = ("user", "item", "event")  # {user.age} is the column `age` of the user table
_COLUMNS = ("id", "family", "input", "target", "held_out", "weight")


@dataclasses.dataclass(frozen=True)
class Field:
    """A `{name}` in a template."""

    name: str


Part = str | Field


@dataclasses.dataclass(frozen=True)
class Template:
    """One prompt: the wording of its input and its target."""

    id: str
    family: str
    input: str
    target: str
    held_out: bool = False
    weight: float = 1.0
    origin: str = dataclasses.field(default="", compare=False)  # file and line, for errors

    @cached_property
    def fields(self) -> frozenset[str]:
        return self.input_fields.union(self.target_fields)

    @cached_property
    def input_fields(self) -> frozenset[str]:
        return frozenset(part.name for part in parse(self.input) if isinstance(part, Field))

    @cached_property
    def target_fields(self) -> list[str]:
        return [part.name for part in parse(self.target) if isinstance(part, Field)]

    @cached_property
    def answer_field(self) -> str | None:
        """The field that is the whole target, if one is."""
        return self.target_fields[0] if len(parse(self.target)) == len(self.target_fields) == 1 else None

    @cached_property
    def needs(self) -> list[str]:
        """What a record must have. Other fields fall back to the ID or are left out."""
        needed = [name for name in (*TEXT_FIELDS, *REQUEST_FIELDS) if name in self.fields]
        if self.reads_evidence and "explanation" not in needed:
            needed.append("explanation")
        if self.fields & {"topic", "interests"} and "feature" not in needed:
            needed.append("feature")
        if self.fields.intersection(RATING_FIELDS):
            needed.append("rating")
        return needed + [name for name in self.target_fields if "." in name]

    def lacks(self, present: Container[str], split: str) -> list[str]:
        """What it needs of a data set, but for the fields that are `present` under this rule of splitting."""
        lacking = [name for name in self.needs if name not in present]
        return [*lacking, "history"] if "history" in self.fields and split == "random" else lacking

    @property
    def names_user(self) -> bool:
        return any(name.split(".")[0] in ("user", "name") for name in self.input_fields)

    @property
    def reads_evidence(self) -> bool:
        return not self.fields.isdisjoint(EVIDENCE_FIELDS)

    @property
    def request_field(self) -> str | None:
        """The field that says in words what is wanted, if one does."""
        return next((name for name in REQUEST_FIELDS if name in self.fields), None)

    @property
    def asks_next_item(self) -> bool:
        """Whether it asks for an item knowing only the user and their history."""
        shown = self.input_fields - {*CONSTANTS, "history"}
        return self.answer_field in ID_FIELDS and {name.split(".")[0] for name in shown} <= {"user", "name"}

    @cached_property
    def shares_prefixes(self) -> bool:
        """Whether cutting it short after any item of its history leaves the prompt for that prefix."""
        parts = parse(self.input)
        return self.asks_next_item and parts[-1] == Field("history") and parts.count(parts[-1]) == 1


def needs_item(fields: Iterable[str]) -> bool:
    """Whether filling these fields takes one particular item."""
    return any(name.split(".")[0] in (*ITEM_FIELDS, *EVIDENCE_FIELDS) for name in fields)


def parse(text: str, constants: Mapping[str, str] | None = None) -> list[Part]:
    """Splits a template into fields and runs of plain text, writing in any constants as plain text."""
    parts: list[Part] = []
    plain = ""
    for literal, name, _, _ in string.Formatter().parse(text):
        plain += literal
        if name and constants and name in constants:
            plain += constants[name]
        elif name is not None:
            parts += [plain, Field(name)]
            plain = ""
    return [part for part in [*parts, plain] if isinstance(part, Field) or part.strip()]


def load_templates(files: Iterable[str]) -> dict[str, Template]:
    """Reads template files. A bare name that is no file here is looked for among the shipped ones."""
    templates: dict[str, Template] = {}
    for name in files:
        path = SHIPPED / name if not Path(name).is_file() and (SHIPPED / name).is_file() else Path(name)
        for template in _read(path):
            if other := templates.get(template.id):
                raise P5Error(f"{template.origin}: {other.origin} has prompt {template.id} too.")
            templates[template.id] = template
    return templates


def _read(path: Path) -> list[Template]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise P5Error(f"{path} is not UTF-8 text: {error}") from None
    start, separator, header = _header(path, lines)
    templates = []
    for number, line in enumerate(lines[start:], start + 1):
        cells, origin = _cells(line, separator), f"{path.name}, line {number}"
        is_comment = line.startswith("#") and not any(cells[1:])
        if any(cells) and not is_comment:
            try:
                templates.append(_template(header, cells, origin))
            except (P5Error, ValueError) as error:
                raise P5Error(f"{origin}: {error}") from None
    if not templates:
        raise P5Error(f"{path} has no prompts under its header.")
    return templates


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the columns' names."""
    for (number, line), separator in itertools.product(enumerate(lines, 1), "\t;,"):
        names = [re.sub(r"[ -]", "_", cell.lower()) for cell in _cells(line, separator)]
        if set(_COLUMNS[:4]) <= set(names):
            # Columns of notes are fine, but a misspelt held_out would train a held-out prompt.
            for name in sorted(set(names) - set(_COLUMNS)):
                if difflib.get_close_matches(name, _COLUMNS[4:]):
                    raise P5Error(f"{path.name}, line {number}: {unknown('column', name, _COLUMNS)}")
            return number, separator, names
    raise P5Error(f"{path} has no header line that names the columns {', '.join(_COLUMNS[:4])}.")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]


def _template(header: list[str], cells: list[str], origin: str) -> Template:
    row = dict(zip(header, cells, strict=False))
    if any(cells[len(header) :]) or not all(row.get(name) for name in _COLUMNS[:4]):
        raise P5Error("a row needs an id, a family, an input and a target, and a header for each cell.")
    if not re.fullmatch(r"\w+", row["family"], re.ASCII):
        raise P5Error("a family's name may hold letters, digits and underscores only.")
    flags = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "": False}
    held_out = row.get("held_out", "").lower()
    if (is_held_out := flags.get(held_out)) is None:
        raise P5Error(f"held_out is {held_out!r}; write yes or no.")
    weight = float(row.get("weight", "").replace(",", ".") or 1)
    if not 0 <= weight < math.inf:
        raise P5Error("a weight must be 0 or more.")
    template = Template(row["id"], row["family"], row["input"], row["target"], is_held_out, weight, origin)
    for name in sorted(template.fields):
        if name not in (*FIELDS, *CONSTANTS) and not ("." in name and name.split(".")[0] in TABLES):
            raise unknown("field", name, (*FIELDS, *CONSTANTS))
    if {"history", "candidates"}.intersection(template.target_fields):
        raise P5Error("a history or a candidate list can stand in an input only.")
    if drawn := set(template.target_fields).intersection([*EVIDENCE_FIELDS, *REQUEST_FIELDS]):
        raise P5Error(f"{{{min(drawn)}}} can stand in an input only.")
    if template.fields.issuperset(REQUEST_FIELDS):
        raise P5Error("a prompt can have {category} or {keywords}, but not both.")
    return template
