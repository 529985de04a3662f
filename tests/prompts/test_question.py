"""Who and what a free question names, where IDs are small numbers."""

import pytest

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare import prepare
from p5_jax.errors import P5Error
from p5_jax.prompts.question import Question, _after_prefix


@pytest.fixture(scope="module")
def prompter(make_prompter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    rows = [f"{user},{(user + n) % 9},{1 + n}" for user in range(9) for n in range(5)]
    (folder / "log.csv").write_text("\n".join(["user,item,rating", *rows]))
    return make_prompter(Dataset(prepare(folder / "log.csv", folder / "data", split="none").path))


@pytest.mark.parametrize(
    ("text", "history", "candidates"),
    [
        ("Which item comes next for someone who bought item_1 and later item_6?", "16", ""),
        ("Which item comes next for someone who bought item_6 2 days ago?", "6", ""),
        ("Which item comes next for someone who bought item 6 2 days ago?", "6", ""),
        ("Which item comes next after items 6 2 3?", "623", ""),
        ("Which item comes next after Item_6,item_2, 3?", "623", ""),
        ("Pick the best from item_1, item_2, item_3 for someone who chose item_6, item_7", "67", "123"),
        ("Someone chose item_6, item_7. Pick the best from this list: item_1, item_2", "67", "12"),
        ("My list: item_6, item_7. Which of item_1, item_2 is best?", "67", "12"),
        ("Starting from item_6, item_7, pick the best of item_1, item_2", "67", "12"),
        ("Pick the best for someone who watched item_6, item_7 from item_1, item_2", "67", "12"),
        ("Pick the best from the following two fine films: item_1, item_2 after item_6", "6", "12"),
        ("Which User_friendly item comes next after item 6 2 3?", "623", ""),
        ("Which item comes next after item_6; 2; 3 for them?", "623", ""),
        ("What is User_0's next item?", "01234", ""),
    ],
)
def test_lists(prompter, text, history, candidates):
    question, ids = Question(prompter, text), prompter.data.items["item_id"].to_pylist()
    reading = question.read_as(question.nearest_template())
    found = ["".join(ids[item] for item in items) for items in (reading.history, reading.candidates)]
    assert found == [history, candidates]


def test_an_id_may_end_in_punctuation():
    assert _after_prefix("item", '"item_(x)?"')[:2] == ["(x", "(x)"]


def test_a_rating_is_no_item_and_is_spelt_as_the_scale_is(prompter):
    question = Question(prompter, "Yes or no: does user_1 give item_6 5 stars?")
    assert question.nearest_template().id == "1-3"
    template = prompter.templates["1-6"]
    assert question.read_as(template, "5.0").targets == question.read_as(template, "5").targets
    with pytest.raises(P5Error, match="off the scale, 1 to 5"):
        question.read_as(template, "50")
