"""What a recipe makes of a data set, before any training."""

import numpy as np

from p5_jax.evaluation import audit
from p5_jax.evaluation.tables import aligned
from p5_jax.prompts import draws
from p5_jax.prompts.fill import Filled, Prompter
from p5_jax.prompts.plan import task_name

_MEASURED = 2000  # examples of each task
_SHOWN_WORDS = 60


def describe(prompter: Prompter, samples: int = 2) -> str:
    """Each task's size, rate, token lengths and truncation, the leak audit, and sample prompts."""
    plan, lexicon, data = prompter.plan, prompter.lexicon, prompter.data
    table = [["Task", "Train", "Valid", "Test", "Rate", "Prompts", "Input tokens", "Target tokens", "Cut"]]
    shown = []
    for family in plan.families:
        if not (sizes := plan.splits(family)):
            continue
        split, size = next(iter(sizes.items()))
        records = draws.generator(0, "inspect", family).choice(size, min(size, _MEASURED), replace=False)
        filled = prompter.fill(family, records, 0, 0, split)
        lengths = [filled.examples[side].lengths for side in ("inputs", "targets")]
        table.append(
            [
                task_name(family),
                *(f"{sizes.get(name, 0):,}" for name in ("train", "valid", "test")),
                f"{plan.rates.get(family, 0) / sum(plan.rates.values()):.1%}",
                str(len(plan.prompts(family))),
                *(f"{np.median(x):.0f} / {x.max()}" for x in lengths),
                f"{filled.truncated.mean():.1%}",
            ]
        )
        shown += [_sample(prompter, filled, index) for index in range(min(samples, len(records)))]
    heading = "Samples, with | between the words that share a word id"
    if prompter.config.word_dropout or prompter.config.word_noise:
        heading += "\nTraining drops and garbles some of a template's words, so that other wordings work."
    sections = [
        f"{data.num_users:,} users, {data.num_items:,} items, split {data.manifest.split}. "
        f"Item IDs are {lexicon.scheme}; the vocabulary has {lexicon.tokenizer.pieces:,} pieces.",
        f"{aligned(table)}\nTokens are median / longest. Cut is the share truncated. Both are of a sample.",
        "\n".join([*plan.left_out(), *prompter.fields.unspellable()]),
        "\n".join(["Leak audit", *audit.describe(audit.audit(prompter))]),
        "\n".join([heading, *shown]) if shown else "",
    ]
    return "\n\n".join(filter(None, sections))


def _sample(prompter: Prompter, filled: Filled, index: int) -> str:
    tokens, word_ids, target = (
        filled.examples[name].row(index)[:-1] for name in ("inputs", "inputs_word_ids", "targets")
    )
    words = [
        prompter.lexicon.decode(word.tolist())
        for word in np.split(tokens, np.flatnonzero(np.diff(word_ids)) + 1)
    ]
    text = "|".join(words[:_SHOWN_WORDS])
    if len(words) > _SHOWN_WORDS:
        text += f" ... {len(words) - _SHOWN_WORDS} more"
    return f"{filled.prompts[index]:>5}  {text}\n    -> {prompter.lexicon.decode(target.tolist())}"
