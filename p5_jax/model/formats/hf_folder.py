"""Writes a folder that transformers loads: weights, tokenizer, tables, prompts and a model card."""

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
import safetensors.numpy

from p5_jax.model.formats import hf_tokenizer, hf_weights
from p5_jax.model.formats.hf_weights import MODELLING_FILE
from p5_jax.model.p5 import P5
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template, parse
from p5_jax.prompts.vocabulary import TOKENIZER_FILE, write_table

_HERE = Path(__file__).parent


def write(
    folder: Path,
    model: P5,
    builder: ExampleBuilder,
    sample: Template,
    step: int,
    left_out: Sequence[str],
    with_users: bool,
) -> None:
    """`sample` is the prompt that the model card shows."""
    vocabulary, plain = builder.vocabulary, hf_weights.is_plain(model)
    tensors = hf_weights.tensors(model, builder)
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    (folder / TOKENIZER_FILE).write_bytes(vocabulary.tokenizer.model)  # for reading the folder back
    if not plain:
        (folder / MODELLING_FILE).write_bytes((_HERE / MODELLING_FILE).read_bytes())
    prompts = {
        prompt: {"input": _filled(builder, template.input), "target": _filled(builder, template.target)}
        for prompt, template in builder.mixture.trained.items()
    }
    for name, content in (
        ("config", hf_weights.settings(model, builder)),
        ("tokenizer", hf_tokenizer.description(vocabulary)),
        ("tokenizer_config", hf_tokenizer.settings(vocabulary)),
        ("prompts", prompts),
    ):
        text = json.dumps(content, ensure_ascii=False, indent=None if name == "tokenizer" else 1)
        (folder / f"{name}.json").write_text(text, "utf-8")
    data, biases = builder.data, builder.fields.rating_biases
    items = {name: data.items[name] for name in ("item_id", "title") if name in data.items.column_names}
    items |= {field: _spelt(builder, field) for field in ("item", "item_number")}
    users = {"user_id": data.users["user_id"], "user": _spelt(builder, "user")}
    if model.spec.rating_prior:
        items["leaning"], users["leaning"] = (x.sums / x.counts for x in (biases.items, biases.users))
    write_table(folder / "items.parquet", items)
    if with_users:
        write_table(folder / "users.parquet", users)

    # The card's only text from the user is Python literals inside a code block, which cannot end it.
    user = "user_1" if builder.config.user_ids else "someone"
    example = _filled(builder, sample.input, user=user, name=user)
    card = jinja2.Template((_HERE / "hf_card.txt").read_text("utf-8"), trim_blocks=True).render(
        step=step,
        parameters=sum(x.size for x in tensors.values() if x.dtype.kind == "f"),
        items=builder.data.num_items,
        scheme=vocabulary.item_ids.name,
        plain=plain,
        trust="" if plain else ", trust_remote_code=True",
        example=repr(example),
        has_history="{history}" in example,
        separator=repr(" ".join(["", *builder.config.separators[:1], ""])),
        longest=builder.config.lengths["targets"],
        left_out=left_out,
        leanings=model.spec.rating_prior,
        with_users=with_users,
    )
    (folder / "README.md").write_text(card + "\n", "utf-8")


def _filled(builder: ExampleBuilder, text: str, **fields: str) -> str:
    """With the data's own nouns and scale written in."""
    parts = parse(text, builder.constants | fields)
    return " ".join(part.strip() if isinstance(part, str) else f"{{{part.name}}}" for part in parts)


def _spelt(builder: ExampleBuilder, field: str) -> list[str]:
    """A field's text for each user or each item."""
    return list(map(builder.vocabulary.decode, builder.fields.table(field).tolist()))
