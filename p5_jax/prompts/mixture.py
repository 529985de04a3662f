"""Which prompts and families a data set supports, their records, and their shares of training."""

from collections.abc import Container, Mapping, Set
from functools import cached_property

import numpy as np

from p5_jax.data.dataset import SPLITS
from p5_jax.errors import P5Error, unknown
from p5_jax.prompts.evidence_fields import EvidenceFields
from p5_jax.prompts.fields import Fields
from p5_jax.prompts.sampling import EVAL_CANDIDATES, PAPER_DRAWS_PER_USER
from p5_jax.prompts.templates import CONSTANTS, EVIDENCE_FIELDS, ID_FIELDS, ITEM_FIELDS, Template
from p5_jax.prompts.windows import SHORT_HISTORY, windows
from p5_jax.ragged import Ragged

_PLURALS = {
    **{"summary": "summaries", "feature": "feature words", "history": "histories"},
    **{"category": "item categories", "keywords": "item texts"},
}
MIXTURE = "p5"
_SAMPLED_PASS, _PER_WINDOW = 80_000, 6  # records, or as many for each window if that is more


def task_name(family: str) -> str:
    """The family's name in SeqIO's registry and in output files."""
    return f"{MIXTURE}_{family}"


class Mixture:
    """The prompts that a run trains on, each family's records, and its share of training."""

    def __init__(self, fields: Fields, evidence: EvidenceFields, templates: Mapping[str, Template]) -> None:
        self._evidence = evidence
        self.fields, self.data, self.config = fields, fields.data, fields.config
        self.templates = templates
        self._records: dict[tuple[str, str], np.ndarray] = {}
        self._windows: dict[str, Ragged] = {}
        self.max_history = self.config.max_history or fields.vocabulary.history_length or SHORT_HISTORY
        self.families = families = list(dict.fromkeys(template.family for template in templates.values()))
        for kind, names, known in (
            ("family", self.config.families or (), families),
            ("MIXTURE_RATES family", self.config.rates, families),
            ("prompt", self.config.prompts or (), templates),
            ("PromptConfig.weights prompt", self.config.weights, templates),
        ):
            for name in sorted(set(names) - set(known)):
                raise unknown(kind, name, known)
        for name in [*(self.config.prompts or ()), *self.config.weights]:
            if templates[name].held_out:
                raise P5Error(f"Prompt {name} is held out, so it cannot be trained on.")
        for template in templates.values():
            fields.check(template)

    def weight(self, template: Template) -> float:
        return self.config.weights.get(template.id, template.weight)

    def suits(self, template: Template, rows: np.ndarray, split: str) -> np.ndarray:
        """Which rows a template is asked of. Evidence is learnt from those that a reviewer paraphrases."""
        suits = self.fills(template, rows, split)
        if template.reads_evidence and split == "train" and suits.any():
            suits &= self._evidence.sentences.has_paraphrase[rows]
        return suits

    def fills(self, template: Template, rows: np.ndarray, split: str) -> np.ndarray:
        """Which rows can fill a template. A held-out row is scored even where no history comes before it."""
        suits = np.ones(len(rows), bool)
        for name in template.needs:
            suits &= self.fields.known(name)[rows]
        if "history" in template.fields and split == "train":
            suits &= self._has_history[rows]
        return suits

    @cached_property
    def _has_history(self) -> np.ndarray:
        return self.data.history_end > self.data.offsets[self.data.user]

    @cached_property
    def unsupported(self) -> dict[str, str]:
        """Why the training data cannot fill a prompt, by prompt ID."""
        rows = self.data.rows("train")
        reasons: dict[tuple[object, ...], str] = {}
        unsupported = {}
        for template in self.templates.values():
            needs = template.needs
            kind = (*needs, "history" in template.fields)
            if kind not in reasons:
                present = [name for name in needs if self.fields.known(name)[rows].any()]
                absent = template.lacks(present, self.data.manifest.split)
                if absent == ["history"]:
                    reasons[kind] = "a random split has no histories"
                elif absent:
                    reasons[kind] = f"the data has no {' or '.join(_PLURALS.get(n, f'{n}s') for n in absent)}"
                elif not self.fills(template, rows, "train").any():
                    reasons[kind] = f"no training record has {' and '.join(needs) or 'a history before it'}"
                else:
                    reasons[kind] = ""
            if reasons[kind]:
                unsupported[template.id] = reasons[kind]
        return unsupported

    def left_out(self) -> list[str]:
        """A line for each family, or group of prompts, that the data cannot support."""
        lines = []
        for family in self.families:
            members = [t.id for t in self.templates.values() if t.family == family and not t.held_out]
            groups: dict[str, list[str]] = {}
            for prompt in filter(self.unsupported.__contains__, members):
                groups.setdefault(self.unsupported[prompt], []).append(prompt)
            if groups and sum(map(len, groups.values())) == len(members):
                lines.append(f"Leaving out the {family} family: {min(groups, key=len)}.")
            else:
                lines += [f"Leaving out {', '.join(group)}: {reason}." for reason, group in groups.items()]
        if self.data.num_items <= EVAL_CANDIDATES:
            lines.append(
                f"With {self.data.num_items} items, lists have fewer than {EVAL_CANDIDATES} candidates."
            )
        return lines

    @cached_property
    def trained(self) -> dict[str, Template]:
        config = self.config
        return {
            template.id: template
            for template in self.templates.values()
            if not template.held_out
            and template.id not in self.unsupported
            and self.weight(template) * config.rates.get(template.family, 1) > 0
            and (config.families is None or template.family in config.families)
            and (config.prompts is None or template.id in config.prompts)
        }

    def prompts(self, family: str) -> list[Template]:
        """What a family's task draws from: its trained prompts, or all, if all are held out."""
        members = [template for template in self.templates.values() if template.family == family]
        if all(template.held_out for template in members):
            return [template for template in members if template.id not in self.unsupported]
        return [template for template in members if template.id in self.trained]

    def draws_per_user(self, family: str, split: str) -> int:
        """Not 0 where a record is a draw from a user, as in the paper, and not one interaction."""
        return 0 if self.config.every_prefix or split != "train" else PAPER_DRAWS_PER_USER.get(family, 0)

    def records(self, family: str, split: str) -> np.ndarray:
        """The interaction behind each of a family's record numbers."""
        if (family, split) not in self._records:
            rows, repeats = self.data.rows(split), self.draws_per_user(family, split)
            if repeats:
                rows = np.repeat(rows[np.diff(self.data.user[rows], append=-1) != 0], repeats)
            kinds = {(*t.needs, "history" in t.fields, t.reads_evidence): t for t in self.prompts(family)}
            usable = np.zeros(len(rows), bool)
            for template in kinds.values():
                if not (template.held_out and split == "train"):
                    usable |= self.suits(template, rows, split)
            self._records[family, split] = rows[usable]
            if split == "train" and self._has_windows(family):
                self._windows[family] = windows(self.data, rows[usable], self.max_history)
                self._records[family, split] = self._windows[family].last(-1)
        return self._records[family, split]

    def windows(self, family: str, split: str) -> Ragged | None:
        """Each record's target rows, where a record is a window of a history."""
        self.records(family, split)
        return self._windows.get(family) if split == "train" else None

    def shares_prefixes(self, template: Template) -> bool:
        return template.shares_prefixes and self._has_windows(template.family)

    def _has_windows(self, family: str) -> bool:
        if not (self.fields.vocabulary.shares_prefixes and self.config.every_prefix):
            return False
        templates = [template for template in self.prompts(family) if not template.held_out]
        return all("history" in t.fields for t in templates) and any(t.shares_prefixes for t in templates)

    def splits(self, family: str) -> dict[str, int]:
        """How many records a family has in each split where it has any."""
        return {split: count for split in SPLITS if (count := len(self.records(family, split)))}

    @cached_property
    def rates(self) -> dict[str, float]:
        """Each trained family's examples in one epoch."""
        families = dict.fromkeys(template.family for template in self.trained.values())
        families = {name: None for name in families if len(self.records(name, "train"))}
        if not families:
            raise P5Error(f"The chosen prompts leave nothing to train on. {' '.join(self.left_out())}")
        return {name: self.config.rates.get(name, 1) * self._pass_size(name) for name in families}

    def answers(self, family: str) -> float:
        """A trained family's targets in one epoch, of which a window has many."""
        windows = self.windows(family, "train")
        return self.rates[family] * (1.0 if windows is None else float(windows.lengths.mean()))

    def _pass_size(self, family: str) -> int:
        """Windows teach items cheaply, so beside them a large log's other prompts for items need a sample."""
        count, windowed = len(self.records(family, "train")), list(filter(self._has_windows, self.families))
        if windowed and any(template.answer_field in ID_FIELDS for template in self.prompts(family)):
            most_windows = max(len(self.records(name, "train")) for name in windowed)
            return min(count, max(_SAMPLED_PASS, _PER_WINDOW * most_windows))
        return count

    def ranking_prompt(self, named: bool = True) -> Template | None:
        """The trained prompt that asks for the next item: P5's 2-3, or else the first that does.

        Unless `named`, it is one that does without a user's ID.
        """
        able = [t for t in self.trained.values() if t.asks_next_item and (named or not t.names_user)]
        return min(able, key=lambda template: template.id != "2-3", default=None)

    def best_prompt(self, wanted: Container[str | None], given: Set[str]) -> Template | None:
        """Of the trained prompts for one of these fields that need no more fields than are `given`, the best.

        That is one that reads the most of a rating and a feature, and then one that reads evidence.
        """
        known = {*given, "user", "name", *CONSTANTS}
        if "item" in given:
            known |= {*ITEM_FIELDS, *EVIDENCE_FIELDS}
        able = [template for template in self.trained.values() if template.answer_field in wanted]
        able = [t for t in able if {name.split(".")[0] for name in t.input_fields} <= known]
        optional = given - {"item"}
        return max(able, key=lambda t: (len(t.input_fields & optional), t.reads_evidence), default=None)

    def most_target_items(self) -> int:
        """The most item tokens in one trained answer. A title can be one, since it falls back to the ID."""
        return max(sum(name in ITEM_FIELDS for name in t.target_fields) for t in self.trained.values())

    def require(self, template: Template) -> None:
        if template.id in self.unsupported:
            raise P5Error(f"Prompt {template.id} cannot be filled: {self.unsupported[template.id]}.")
