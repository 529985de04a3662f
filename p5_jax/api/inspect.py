"""What a recipe makes of a data set, before any training."""

import numpy as np

from p5_jax import keyed_random
from p5_jax.evaluation import audit
from p5_jax.evaluation.tables import aligned
from p5_jax.prompts.builder import ExampleBuilder, Filled
from p5_jax.prompts.mixture import task_name

_MEASURED = 2000  # examples of each task
_SHOWN_WORDS = 60


def describe(builder: ExampleBuilder, samples: int = 2) -> str:
    """Each task's size, rate, token lengths and truncation, the leak audit, and sample prompts."""
    mixture, vocabulary, data = builder.mixture, builder.vocabulary, builder.data
    table = [["Task", "Train", "Valid", "Test", "Rate", "Prompts", "Input tokens", "Target tokens", "Cut"]]
    shown = []
    for family in mixture.families:
        if not (sizes := mixture.splits(family)):
            continue
        split, size = next(iter(sizes.items()))
        generator = keyed_random.generator(0, "inspect", family)
        records = generator.choice(size, min(size, _MEASURED), replace=False)
        filled = builder.fill(family, records, 0, 0, split)
        lengths = [filled.examples[side].lengths for side in ("inputs", "targets")]
        row = [task_name(family), *(f"{sizes.get(name, 0):,}" for name in ("train", "valid", "test"))]
        row += [
            f"{mixture.rates.get(family, 0) / sum(mixture.rates.values()):.1%}",
            str(len(mixture.prompts(family))),
        ]
        row += [f"{np.median(x):.0f} / {x.max()}" for x in lengths]
        table.append([*row, f"{filled.truncated.mean():.1%}"])
        shown += [_sample(builder, filled, index) for index in range(min(samples, len(records)))]
    heading = "Samples, with | between the words that share a word id"
    if builder.config.word_dropout or builder.config.word_noise:
        heading += "\nTraining drops and garbles some of a template's words, so that other wordings work."
    sections = [
        f"{data.num_users:,} users, {data.num_items:,} items, split {data.manifest.split}. "
        f"Item IDs are {vocabulary.item_ids.name}; the tokenizer has {vocabulary.tokenizer.pieces:,} pieces.",
        f"{aligned(table)}\nTokens are median / longest. Cut is the share truncated. Both are of a sample.",
        "\n".join([*mixture.left_out(), *builder.fields.unspellable()]),
        "\n".join(["Leak audit", *audit.describe(audit.audit(builder))]),
        "\n".join([heading, *shown]) if shown else "",
    ]
    return "\n\n".join(filter(None, sections))


def _sample(builder: ExampleBuilder, filled: Filled, index: int) -> str:
    tokens, word_ids = (filled.examples[name].row(index)[:-1] for name in ("inputs", "inputs_word_ids"))
    target = filled.examples["targets"].row(index)[:-1]
    starts = np.flatnonzero(np.diff(word_ids)) + 1
    words = [builder.vocabulary.decode(word.tolist()) for word in np.split(tokens, starts)]
    text = "|".join(words[:_SHOWN_WORDS])
    if len(words) > _SHOWN_WORDS:
        text += f" ... {len(words) - _SHOWN_WORDS} more"
    return f"{filled.prompts[index]:>5}  {text}\n    -> {builder.vocabulary.decode(target.tolist())}"
