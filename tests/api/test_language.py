"""Text and requests in words, from a trained model."""

import dataclasses
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import p5_jax
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.calibration import Calibration
from p5_jax.answers.filters import Filters
from p5_jax.answers.kind import Answers
from p5_jax.answers.rating import Rating
from p5_jax.answers.text import Text
from p5_jax.errors import P5Error
from p5_jax.evaluation.tables import summary

PRAISE, COMPLAINTS = (
    {"good", "nice", "excellent", "wonderful"},
    {"terrible", "awful", "poor", "disappointing"},
)


@pytest.fixture(scope="module")
def recommender(trained_run):
    return p5_jax.Recommender(trained_run)


@pytest.fixture(scope="module")
def records(shop):
    rows = shop.rows("test")
    return {name: shop.column(name).take(rows).to_pylist() for name in ("user_id", "item_id", "review")}


@pytest.fixture(scope="module")
def writing_run(shop, make_recipe, tmp_path_factory):
    """Trained on text alone, so that even a tiny model learns to read."""
    recipe = make_recipe(
        prompts=["3-13", "4-1"], steps=700, eval_period=700, log_period=100, learning_rate=5e-3
    )
    return p5_jax.train(shop.path, tmp_path_factory.mktemp("writing") / "run", recipe).path


def test_the_models_own_text_follows_its_input(writing_run, tmp_path):
    found = p5_jax.evaluate(writing_run, tmp_path, prompts=["3-13", "4-1"])
    rows = {row["system"]: row for table in found["tables"] for row in table["rows"]}
    for prompt in ("3-13", "4-1"):
        metrics = {name: figure["value"] for name, figure in rows[prompt]["metrics"].items()}
        assert metrics["distinct"] > 0.2 and "stock" not in rows[prompt]
        assert min(metrics["agrees, low"], metrics["agrees, high"]) > 0.8
    assert rows["3-13"]["metrics"]["grounded"]["value"] > 0.7
    assert "summary" in found["own_text"] and rows["most frequent answer"]["stock"]
    written = p5_jax.Recommender(writing_run).summarize(
        "I got this tent for camping and the zipper is awful."
    )
    assert written.startswith("Awful") and not written.quoted


@pytest.mark.parametrize("constant", [False, True])
def test_served_explanations_vary_and_follow_the_rating(recommender, records, monkeypatch, constant):
    if constant:
        monkeypatch.setattr(Answerer, "write", lambda _, x: ["the lid is good"] * len(x["inputs"]))
    for rating, opinions in ((1, COMPLAINTS), (5, PRAISE)):
        found = recommender.explain(records["user_id"], records["item_id"], rating=rating)
        assert len(set(found)) > 0.2 * len(found)
        assert all(sentence.split()[-1] in opinions for sentence in found)
        assert all(x == x.evidence[0]["text"] for x in found if x.quoted)
    assert np.mean([bool(sentence.evidence) for sentence in found]) > 0.9


def test_a_summary_is_no_kinder_than_the_models_rating_of_the_review(recommender, shop, monkeypatch):
    builder, own = recommender.loaded.builder, ["Great", "Great", "Awful lid"]

    def ratings(_, answerer, query):
        alone = np.array([1.4 if "fell off" in text else 4.2 for text in query.records.texts["review"]])
        return [Answers(alone, alone)]

    monkeypatch.setattr(Rating, "answer", ratings)
    monkeypatch.setattr(Answerer, "write", lambda *_: own)
    reviews = ["It came today. The lid fell off. I sent it back.", "The lid is good.", "The lid fell off."]
    records = builder.sampler.plain(shop.rows("test")[:3])
    records = dataclasses.replace(records, texts={"review": np.array(reviews, object)})
    answerer = dataclasses.replace(
        recommender.loaded.answerer(), calibration=Calibration(own_text={"summary": True})
    )
    lines = Text(builder, builder.templates["4-1"]).serve(answerer, records, Filters())
    assert [line["prediction"] for line in lines] == ["The lid fell off", *own[1:]]
    assert [line["quoted"] for line in lines] == [True, False, False]


def test_a_constant_model_is_shown_as_one_and_is_not_served(shop, make_recipe, records, tmp_path):
    recipe = make_recipe(prompts=["3-13", "4-1"], steps=25, eval_period=25, learning_rate=5e-3)
    run = p5_jax.train(shop.path, tmp_path / "run", recipe).path
    assert "stock answers" in summary(p5_jax.evaluate(run, prompts=["4-1"])["tables"])
    written = p5_jax.Recommender(run).summarize(records["review"])
    assert all(
        x.quoted and review.startswith(x) for x, review in zip(written, records["review"], strict=True)
    )
    assert len(set(written)) > 0.5 * len(written)
    assert p5_jax.Recommender(run).ask("It broke. Never again.", prompt="4-1")["prediction"] == "It broke."


def test_the_batch_job_marks_quotes_and_can_leave_them_out(trained_run, recommender, records, tmp_path):
    options = {"prompt": "3-15", "split": "test"}
    lines = pq.read_table(
        p5_jax.infer(trained_run, tmp_path, output_format="parquet", **options)[0]
    ).to_pylist()
    expected = recommender.explain(records["user_id"], records["item_id"])
    assert [(x["prediction"], x["quoted"], x["evidence"] or []) for x in lines] == [
        (x, x.quoted, x.evidence) for x in expected
    ]
    alone = p5_jax.infer(trained_run, tmp_path, prior=False, **options)[0].read_text().splitlines()
    assert not any(json.loads(line)["quoted"] for line in alone)


def test_no_internal_token_is_written(recommender, shop):
    trained = recommender.loaded
    records, template = trained.builder.sampler.plain(shop.rows("test")[:4]), trained.template("2-3")
    texts = trained.answerer().write(trained.builder.inputs(template, records)[0])
    assert {text.removeprefix("item_") for text in texts} <= set(shop.items["item_id"].to_pylist())


@pytest.mark.parametrize(
    ("question", "has", "lacks"),
    [
        ("I want a camping product for user_U0001", "Camping", None),
        ("Any good guitars for user_U0002?", "Guitar", None),
        ("a Brimwick product for someone who bought item_P0001", "Brimwick", None),
        ("I need something for painting", "Painting", None),
        ("Recommend something to user_U0001, but no coffee or camping", "", "Coffee"),
    ],
)
def test_a_request_in_words_gets_items_that_have_them(recommender, shop, question, has, lacks):
    titles = dict(zip(shop.items["item_id"].to_pylist(), shop.items["title"].to_pylist(), strict=True))
    answer = recommender.ask(question, k=20 if lacks else 2)
    assert answer["family"] == "request" and answer["scores"] == sorted(answer["scores"], reverse=True)
    assert answer["items"] and all(has in titles[item] for item in answer["items"])
    assert not any(lacks and lacks in titles[item] for item in answer["items"])


def test_requests_are_evaluated_beside_a_filter(trained_run, tmp_path):
    table = p5_jax.evaluate(trained_run, tmp_path, prompts=["W-1"])["tables"][0]
    rows = {row["system"]: {name: x["value"] for name, x in row["metrics"].items()} for row in table["rows"]}
    assert [rows[f"{name}, filtered"]["matching"] for name in ("2-3", "popularity")] == pytest.approx([1, 1])
    # Each category has under ten items, so a list that holds them all holds the target.
    assert [rows[name]["HR@10"] for name in ("W-1 + words", "2-3, filtered")] == pytest.approx([1, 1])
    assert rows["W-1 + words"]["NDCG@10"] >= rows["W-1"]["NDCG@10"]


def test_ask_explains_by_the_evidence_prompt_and_finds_a_title(recommender, shop):
    titles = shop.items["title"].to_pylist()
    row = next(row for row, title in enumerate(titles) if titles.count(title) == 1)
    item = shop.items["item_id"][row].as_py()
    answer = recommender.ask(f"Why did user_U0001 give {titles[row]} one star?")
    assert (answer["prompt"], answer["titled_items"]) == ("3-13", [item])
    assert answer["prediction"] == recommender.explain("U0001", item, rating=1)
    with pytest.raises(P5Error, match="like no prompt"):
        recommender.ask("What is your return policy?")
