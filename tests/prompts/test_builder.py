import json

import numpy as np
import pytest

from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.tokenizer import EOS
from p5_jax.ragged import Ragged


def spelt(builder, template, cases, index):
    """The template filled by str.format, straight from the tables."""
    data, vocabulary = builder.data, builder.vocabulary
    row = {
        name: data.column(name)[cases.row[index]].as_py()
        for name in ("review", "summary", "explanation", "feature")
    }
    item, user = (
        data.items.slice(cases.item[index], 1).to_pylist()[0],
        data.users.slice(cases.user[index], 1).to_pylist()[0],
    )
    tokens = vocabulary.item_ids.name == "tokens"

    def bare(item):
        return (
            f"<item_{vocabulary.item_ids.numbers[item]}>"
            if tokens
            else str(vocabulary.item_ids.numbers[item])
        )

    rating, answer = f"{cases.rating[index]:g}", "yes" if cases.truth[index] else "no"
    values = {
        **row,
        **{"noun": "product", "verb": "bought", "low": 1, "high": 5, "scale": "1 2 3 4 5"},
        **{"user": f"user_{cases.user[index] + 1}", "name": user["name"], "title": item["title"]},
        **{"item": "item_" * (not tokens) + bare(cases.item[index]), "item_number": bare(cases.item[index])},
        **{"rating": rating, "noisy_rating": rating, "is_item": answer, "is_rating": answer},
        "liked": "like" if cases.rating[index] >= 4 else "dislike",
        "details": f"{item['title']} , brand {item['brand']} , price {item['price']}",
        "history": " , ".join(map(bare, cases.history.row(index))),
        "candidates": " , ".join(map(bare, cases.candidates.row(index))),
    }
    return template.input.format(**values), template.target.format(**values)


@pytest.mark.parametrize(("scheme", "pretrained"), [("digits", False), ("tokens", False), ("digits", True)])
def test_filled_tokens_decode_to_the_templates_text(shop, scheme, pretrained):
    config = PromptConfig(("p5.tsv", "additions.tsv"), item_ids=scheme, separators=(",",), rating_noise=False)
    builder = ExampleBuilder.build(shop, config, Pretrained(T5_SMALL).tokenizer() if pretrained else None)
    for template in builder.templates.values():
        cases = builder.sampler.for_template(
            builder.sampler.plain(shop.rows("test")[:4]), template, "test", 7
        )
        sides = builder.inputs(template, cases)[0]["inputs"], builder.targets(template, cases)[0]
        for index in range(4):
            assert tuple(builder.vocabulary.decode(side.row(index).tolist()) for side in sides) == spelt(
                builder, template, cases, index
            )
            assert [side.row(index)[-1] for side in sides] == [EOS, EOS]


def test_word_ids_count_words_and_recency_counts_history_items(make_builder):
    builder = make_builder(item_ids="digits", separators=(",",))
    cases = builder.sampler.plain(builder.data.rows("test")[:1])
    filled, _ = builder.inputs(builder.templates["2-3"], cases)
    tokens, words, recency = (filled[name].row(0) for name in ("inputs", "inputs_word_ids", "inputs_recency"))
    grouped = [builder.vocabulary.decode(tokens[words == word].tolist()) for word in range(1, words[-1])]
    assert grouped == builder.vocabulary.decode(tokens.tolist()).split()
    assert words.min() == recency.min() == 1
    for age, item in enumerate(cases.history.row(0)[::-1], 1):
        assert builder.vocabulary.decode(tokens[recency == age + 1].tolist()).strip(" ,") == str(
            builder.vocabulary.item_ids.numbers[item]
        )


@pytest.mark.parametrize("every_prefix", [True, False])
def test_an_example_depends_on_its_record_seed_and_epoch_alone(make_builder, every_prefix):
    builder = make_builder(every_prefix=every_prefix, rating_noise=True, word_dropout=0.2)
    records = np.arange(60)
    for family in builder.mixture.rates:
        whole = builder.fill(family, records, 1, 0).examples
        part = builder.fill(family, records[::-7], 1, 0).examples
        assert all(part[name].tolist() == whole[name].tolist()[::-7] for name in whole)
        for seed, epoch in ((1, 1), (2, 0)):
            assert (
                builder.fill(family, records, seed, epoch).examples["inputs"].tolist()
                != whole["inputs"].tolist()
            )


@pytest.mark.parametrize("every_prefix", [True, False])
def test_training_uses_training_rows_and_every_prompt_but_the_held_out(make_builder, every_prefix):
    builder, used = make_builder(every_prefix=every_prefix), set()
    for family in builder.mixture.rates:
        filled = builder.fill(family, np.arange(len(builder.mixture.records(family, "train"))), 0, 0)
        assert (builder.data.split[filled.rows] == TRAIN).all()
        used |= set(filled.prompts)
    assert used == {template.id for template in builder.templates.values() if not template.held_out}
    assert builder.mixture.splits("zeroshot").keys() == {"valid", "test"}
    with pytest.raises(P5Error, match="2-13 is held out"):
        make_builder(prompts=("2-13",))


def test_a_long_prompt_loses_old_history_or_a_reviews_tail_only(make_builder):
    builder = make_builder()
    rows = builder.data.rows("test")
    for prompt in ("2-7", "4-1"):
        template = builder.templates[prompt]
        cases = builder.sampler.for_template(builder.sampler.plain(rows), template, "test", 5)
        whole = builder.inputs(template, cases)[0]
        limit = int(np.median(whole["inputs"].lengths))
        short, cut = builder.within({"inputs": limit, "targets": 24}).inputs(template, cases)
        assert cut.any() and cut.tolist() == (whole["inputs"].lengths > limit).tolist()
        for long, ages, kept in zip(
            whole["inputs"].tolist(), whole["inputs_recency"].tolist(), short["inputs"].tolist(), strict=True
        ):
            excess = max(len(long) - limit, 0)
            start = np.argmax(ages) if prompt == "2-7" else len(long) - 1 - excess
            assert kept == long[:start] + long[start + excess :]
    tiny = {"inputs": 12, "targets": 24}
    with pytest.raises(P5Error, match=r"Prompt 2-\d+ does not fit in 12 tokens"):
        make_builder(lengths=tiny).fill("sequential", np.arange(200), 0, 0)
    with pytest.warns(UserWarning, match="does not fit"):
        assert (
            builder.within(tiny).fill("direct", np.arange(200), 0, 0).examples["inputs"].lengths.max() == 12
        )


def test_missing_fields_fall_back_or_drop_their_prompts(tmp_path, make_builder):
    rows = [f"u{user},i{(user + step) % 10},{step}" for user in range(8) for step in range(5)]
    (tmp_path / "log.csv").write_text("\n".join(["user,item,timestamp", *rows, "short,i1,0"]))
    builder = make_builder(Dataset(prepare(tmp_path / "log.csv", tmp_path / "data").path), item_ids="digits")
    assert list(builder.mixture.rates) == ["sequential", "direct"]
    assert builder.mixture.left_out()[0] == "Leaving out the rating family: the data has no ratings."
    cases = builder.sampler.plain(builder.data.rows("test")[:1])
    text = builder.vocabulary.decode(builder.inputs(builder.templates["5-3"], cases)[0]["inputs"].tolist()[0])
    assert text.endswith(
        f"offer user_{cases.user[0] + 1} the item item_{builder.vocabulary.item_ids.numbers[cases.item[0]]} ?"
    )
    assert builder.sampler.candidates(cases, "test").lengths.tolist() == [6]  # 10 items, of which 5 are met


def test_any_script_and_text_that_looks_like_markup_stays_text(tmp_path, make_builder):
    review = "とても良い ① {history} <extra_id_0> item_3 ﬁn </s>"
    records = [
        {
            "user": f"u{u}",
            "item": f"i{step}",
            "timestamp": step,
            "rating": 5,
            "summary": "ok",
            "review": f"plain {step}" if step < 4 else review,
        }
        for u in range(3)
        for step in range(5)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    builder = make_builder(data := Dataset(prepare(tmp_path / "log.jsonl", tmp_path / "data").path))
    tokenizer = builder.vocabulary.tokenizer
    (tokens,) = tokenizer.encode([review]).tolist()
    assert builder.vocabulary.decode(tokens) == review and min(tokens) > 2 and max(tokens) < tokenizer.pieces
    filled = builder.inputs(builder.templates["4-1"], builder.sampler.plain(data.rows("test")))[0]
    assert "とても良い ① {history}" in builder.vocabulary.decode(filled["inputs"].tolist()[0])
    assert builder.fields.unspellable() == []
    pretrained = ExampleBuilder.build(data, PromptConfig(), Pretrained(T5_SMALL).tokenizer())
    assert "cannot spell part of 20% of the review texts" in pretrained.fields.unspellable()[0]


def test_the_worked_example_of_word_ids(make_builder):
    vocabulary = make_builder().vocabulary
    start, inner = (
        np.flatnonzero(vocabulary.tokenizer.starts_word)[1],
        np.flatnonzero(~vocabulary.tokenizer.starts_word)[5],
    )
    inputs = Ragged.from_lists([[start, inner, inner, start, start, inner, start, EOS]])
    assert examples.encoder_features(vocabulary, inputs)["inputs_word_ids"].tolist() == [
        [1, 1, 1, 2, 3, 3, 4, 5]
    ]
