"""Writes a folder that transformers loads: weights, tokenizer, tables, prompts and a model card."""

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from p5_jax.counts.ratings import RatingBias
from p5_jax.model.formats import hf_tokenizer, hf_weights
from p5_jax.model.formats.hf_weights import MODELLING_FILE
from p5_jax.model.t5 import T5
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import parse
from p5_jax.prompts.vocabulary import TOKENIZER_FILE

_HERE = Path(__file__).parent


def write(
    folder: Path, model: T5, builder: ExampleBuilder, step: int, left_out: Sequence[str], with_users: bool
) -> None:
    vocabulary, plain, tensors = (
        builder.vocabulary,
        hf_weights.is_plain(model),
        hf_weights.tensors(model, builder),
    )
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    (folder / TOKENIZER_FILE).write_bytes(vocabulary.tokenizer.model)  # for reading the folder back
    if not plain:
        (folder / MODELLING_FILE).write_bytes((_HERE / MODELLING_FILE).read_bytes())
    prompts = {
        template.id: {
            "input": _filled(builder, template.input),
            "target": _filled(builder, template.target),
        }
        for template in builder.mixture.trained.values()
    }
    for name, content in (
        ("config", hf_weights.settings(model, builder)),
        ("tokenizer", hf_tokenizer.description(vocabulary)),
        ("tokenizer_config", hf_tokenizer.settings(vocabulary)),
        ("prompts", prompts),
    ):
        text = json.dumps(content, ensure_ascii=False, indent=None if name == "tokenizer" else 1)
        (folder / f"{name}.json").write_text(text, "utf-8")
    leanings = model.leanings is not None
    tables = {"items": _items(builder, leanings)} | (
        {"users": _users(builder, leanings)} if with_users else {}
    )
    for name, table in tables.items():
        with (folder / f"{name}.parquet").open("wb") as file:
            pq.write_table(table, file)

    # The card's only text from the user is Python literals inside a code block, which cannot end it.
    example = _example(builder)
    card = jinja2.Template((_HERE / "hf_card.txt").read_text("utf-8"), trim_blocks=True).render(
        step=step,
        parameters=sum(x.size for x in tensors.values() if x.dtype.kind == "f"),
        items=builder.data.num_items,
        scheme=vocabulary.scheme,
        plain=plain,
        trust="" if plain else ", trust_remote_code=True",
        example=repr(example),
        has_history="{history}" in example,
        separator=repr(" ".join(["", *builder.config.separators[:1], ""])),
        longest=builder.config.lengths["targets"],
        left_out=left_out,
        leanings=leanings,
        with_users=with_users,
    )
    (folder / "README.md").write_text(card + "\n", "utf-8")


def _filled(builder: ExampleBuilder, text: str, **fields: str) -> str:
    """With the data's own nouns and scale written in."""
    parts = parse(text, builder.constants | fields)
    return " ".join(part.strip() if isinstance(part, str) else f"{{{part.name}}}" for part in parts)


def _example(builder: ExampleBuilder) -> str:
    mixture = builder.mixture
    template = (
        mixture.ranking_prompt(named=False)
        or mixture.ranking_prompt()
        or next(iter(mixture.trained.values()))
    )
    user = "user_1" if builder.config.user_ids else "someone"
    return _filled(builder, template.input, user=user, name=user)


def _items(builder: ExampleBuilder, leanings: bool) -> pa.Table:
    """Its columns are named after the templates' fields."""
    data, vocabulary = builder.data, builder.vocabulary
    columns = {name: data.items[name] for name in ("item_id", "title") if name in data.items.column_names}
    for name, spellings in (("item", vocabulary.items), ("item_number", vocabulary.bare_items)):
        columns[name] = list(map(vocabulary.decode, spellings.tolist()))
    return pa.table(columns | ({"leaning": _means(builder.fields.rating_prior.items)} if leanings else {}))


def _users(builder: ExampleBuilder, leanings: bool) -> pa.Table:
    spellings = builder.fields.table("user").tolist()
    columns = {
        "user_id": builder.data.users["user_id"],
        "user": list(map(builder.vocabulary.decode, spellings)),
    }
    return pa.table(columns | ({"leaning": _means(builder.fields.rating_prior.users)} if leanings else {}))


def _means(leaning: RatingBias) -> np.ndarray:
    return leaning.sums / leaning.counts
