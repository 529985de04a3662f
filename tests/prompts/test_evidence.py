"""The sentences that explanations draw on."""

import csv

import numpy as np
import pytest

from p5_jax.answers.quotes import Quotes
from p5_jax.data.dataset import Dataset
from p5_jax.data.explanations import words_of
from p5_jax.data.matching import numbers
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.data.sentiment import sentiment_of
from p5_jax.serving.requests import Request, ResolvedRequests

REVIEWS = [
    ("ann", "tent", 5, "zipper", "the zipper is smooth"),
    ("bob", "tent", 1, "poles", "the poles are flimsy"),
    ("cat", "tent", 5, "fabric", "the fabric is durable"),
    ("dev", "tent", 5, "zipper", "my last one had a noisy zipper"),
    ("ann", "stove", 2, "flame", "the flame is not very good"),
    ("bob", "stove", 4, "price", "the price is great"),
    ("eve", "boots", 5, "fabric", "lovely fabric"),
    ("eve", "lamp", 5, "price", "the price is really great"),
    ("cat", "lamp", 1, "price", "the price is terrible"),
    ("dev", "mug", 5, "", ""),
]


@pytest.fixture(scope="module")
def builder(make_builder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    with (folder / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("user", "item", "rating", "feature", "explanation"), *REVIEWS])
    return make_builder(Dataset(prepare(folder / "log.csv", folder / "data", split="none").path))


def quotes(builder, **request):
    shown = {name for name in ("rating", "feature") if name in request}
    template = builder.templates["3-14" if "feature" in shown else "3-13"]
    records = ResolvedRequests(builder, [Request.of(request)]).records(template, np.arange(1))
    return Quotes.of(builder, shown, "explanation", records)


@pytest.mark.parametrize(
    ("sentence", "sentiment"),
    [
        ("The tone is really warm", 1),
        ("It isn't very sturdy", -1),
        ("not bad at all", 1),
        ("The strap is too thin", -1),
        ("The strap is thin", 0),
        ("It sounds like a banjo", 0),
        ("Great tone, terrible strap", 0),
    ],
)
def test_sentiment(sentence, sentiment):
    assert sentiment_of(words_of(sentence)) == sentiment


@pytest.mark.parametrize(
    ("request_", "expected", "quoted"),
    [
        ({"item_id": "tent", "rating": 1}, "the poles are flimsy", True),
        ({"item_id": "tent", "rating": 5, "feature": "Zipper"}, "the zipper is smooth", True),
        ({"item_id": "tent", "rating": 5, "user_id": "eve"}, "the fabric is durable", True),  # her interest
        ({"item_id": "tent", "rating": 5, "user_id": "cat"}, "the zipper is smooth", True),  # not her own
        ({"item_id": "stove", "rating": 1, "user_id": "ann"}, "The price is poor", False),  # not the lamp's
        ({"item_id": "mug", "rating": 5, "feature": "price", "user_id": "eve"}, "the price is great", True),
        ({"item_id": "tent", "rating": 1, "feature": "zipper"}, "The zipper is poor", False),
        ({"item_id": "tent", "rating": 5, "feature": "colour"}, "The colour is great", False),
    ],
)
def test_a_quote_suits_the_item_the_user_and_the_rating(builder, request_, expected, quoted):
    written = quotes(builder, **request_).written
    assert (written.texts, written.quoted.tolist()) == ([expected], [quoted])


@pytest.mark.parametrize(
    ("own", "kept"),
    [
        ("The poles are weak", True),
        ("The poles are great", False),
        ("The poles are weak and weak", False),
        ("The price is awful", False),
        ("", False),
    ],
)
def test_the_models_text_is_served_only_if_it_says_what_the_evidence_does(builder, own, kept):
    written = quotes(builder, item_id="tent", rating=1).replaced_by([own])
    assert written.texts == [own if kept else "the poles are flimsy"] and written.quoted[0] != kept


def test_interests_leave_out_the_records_own_review(builder):
    data, sentences = builder.data, builder.evidence.sentences
    eve, boots = numbers(data, "user", ["eve"]), numbers(data, "item", ["boots"])
    row = np.flatnonzero((data.user == eve) & (data.item == boots))
    for rows, expected in ((row, {"price"}), (np.array([-1]), {"price", "fabric"})):
        assert {sentences.features[x] for x in sentences.interests(eve, rows).flat()} == expected


def test_no_record_is_shown_its_own_review_or_a_held_out_one(make_builder, shop):
    builder = make_builder()
    sentences, template = builder.evidence.sentences, builder.templates["3-13"]
    train = shop.rows("train")[builder.mixture.suits(template, shop.rows("train"), "train")]
    assert len(train) > 100
    test = builder.evidence.retrieve(template.fields, builder.sampler.plain(shop.rows("test")))
    for rows, found in ((train, sentences.paraphrases(train)), (shop.rows("test"), test)):
        shown = sentences.row[found.sentences.flat()]
        assert len(shown) >= len(rows) and np.isin(shown, shop.rows("train")).all()
        assert (shop.user[shown] != found.sentences.spread(shop.user[rows])).all()


def test_a_prompt_without_the_feature_or_rating_cannot_learn_them_from_its_evidence(make_builder, shop):
    builder = make_builder()
    template, records = builder.templates["3-15"], builder.sampler.plain(shop.rows("test"))
    others = records.take(np.arange(len(records)))
    others.row[:], others.rating[:] = np.roll(records.row, 1), 6 - records.rating
    found = [builder.inputs(template, one)[0]["inputs"].tolist() for one in (records, others)]
    assert found[0] == found[1]
