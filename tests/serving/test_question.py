"""Who and what a free question names, where IDs are small numbers."""

import pytest

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.serving.questions.intent import nearest_template
from p5_jax.serving.questions.question import Question, _after_prefix
from p5_jax.serving.questions.reading import read_as


@pytest.fixture(scope="module")
def builder(make_builder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbers")
    rows = [f"{user},{(user + n) % 9},{1 + n}" for user in range(9) for n in range(5)]
    (folder / "log.csv").write_text("\n".join(["user,item,rating", *rows]))
    return make_builder(Dataset(prepare(folder / "log.csv", folder / "data", split="none").path))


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
def test_lists(builder, text, history, candidates):
    question, ids = Question(builder, text), builder.data.items["item_id"].to_pylist()
    reading = read_as(builder, question, nearest_template(builder, question))
    found = [
        "".join(ids[item] for item in x.flat()) for x in (reading.record.history, reading.record.candidates)
    ]
    assert found == [history, candidates]


def test_an_id_may_end_in_punctuation():
    assert _after_prefix("item", '"item_(x)?"')[:2] == ["(x", "(x)"]


def test_a_rating_is_no_item_and_is_spelt_as_the_scale_is(builder):
    question = Question(builder, "Yes or no: does user_1 give item_6 5 stars?")
    assert nearest_template(builder, question).id == "1-3"
    template = builder.templates["1-6"]
    assert (
        read_as(builder, question, template, "5.0").targets
        == read_as(builder, question, template, "5").targets
    )
    with pytest.raises(P5Error, match="off the scale, 1 to 5"):
        read_as(builder, question, template, "50")


FILMS = {
    "1": ("Toy Story (1995)", "Animation|Children"),
    "2": ("Toy Story 2 (1999)", "Animation|Children"),
    "3": ("Matrix, The (1999)", "Sci-Fi"),
    "4": ("Heat (1995)", "Crime"),
    "5": ("Heat (1972)", "Drama"),
    "6": ("Next (2007)", "Sci-Fi"),
    "7": ("Western (1997)", "Comedy"),
    "8": ("Return of the Policy Man, The (1966)", "Western"),
    "9": ("Safe Tonight (2012)", "Horror"),
}


@pytest.fixture(scope="module")
def films(make_builder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    rows = [
        f"{user},{(user + n) % 9 + 1},{1 + n},The plot is good.,Good,the plot is good,plot"
        for user in range(9)
        for n in range(5)
    ]
    header = "userId,movieId,rating,review,summary,explanation,feature"
    (folder / "log.csv").write_text("\n".join([header, *rows]))
    listed = [f'{item},"{title}",{genres}' for item, (title, genres) in FILMS.items()]
    (folder / "items.csv").write_text("\n".join(["movieId,title,genres", *listed]))
    data = prepare(folder / "log.csv", folder / "data", items=folder / "items.csv", split="none")
    return make_builder(Dataset(data.path))


def read(builder, text):
    question = Question(builder, text)
    template = nearest_template(builder, question)
    return template, read_as(builder, question, template)


@pytest.mark.parametrize(
    ("text", "history"),
    [
        ("What comes next after Toy Story?", "1"),
        ("What comes next for someone who watched Toy Story 2, The Matrix and Heat (1995)?", "234"),
        ("what comes next after toy story and the matrix", "13"),
        ('Which movie comes next after "Next" and item_1?', "61"),
        ("Recommend something to someone who liked 'policy man'", "8"),
        ("Which Movie Comes Next After item_4?", "4"),
        ("I want a Western for someone who watched Matrix", "3"),
    ],
)
def test_titles(films, text, history):
    ids = films.data.items["item_id"].to_pylist()
    assert "".join(ids[item] for item in read(films, text)[1].record.history.flat()) == history


@pytest.mark.parametrize(
    ("text", "keywords", "without"),
    [
        ("I want a western movie for user_7", "western", ""),
        ("user_7 is in the mood for comedies", "comedy", ""),
        ("Could you suggest some good sci-fi to user_7 tonight?", "sci fi", ""),
        ("Which western comes next for user_7?", "western", ""),
        ("Something with toys for user_7", "toy", ""),
        ("Recommend a drama to user_7, but no crime or horror", "drama", "crime horror"),
        ("Give me an animated film for user_7", "animation", ""),
        ("user_7 would love a drama", "drama", ""),
        ("Return what user_7 will watch next", "", ""),
        ("Give me a few recommendations for user_7", "", ""),
        ("Toy movies for user_7", "toy", ""),
        ("Recommend a drama to a man who is like user_7", "drama", ""),
        ("Top 10 for user_7", "", ""),
        ("Do you have a western?", "western", ""),
        ("What should user_7 watch tonight?", "", ""),
        ("Recommend a good movie to user_7", "", ""),
    ],
)
def test_requests(films, text, keywords, without):
    template, reading = read(films, text)
    found = [" ".join(reading.understood.get(name, [])) for name in ("keywords", "without")]
    assert found == [keywords, without] and template.family == ("request" if keywords else "sequential")
    assert reading.record.history.lengths[0] == 5 * ("user_7" in text)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("How many stars will user_1 give Toy Story?", "noisy_rating"),
        ("Rate item_3 for user_1", "noisy_rating"),
        ("What rating would user_1 give item_3?", "noisy_rating"),
        ("Will user_1 like The Matrix?", "liked"),
        ("Should we offer item_3 to user_1?", "is_item"),
        ("Why would user_1 like The Matrix?", "explanation"),
        ("Explain what user_1 thinks of the plot of item_3", "explanation"),
        ("Summarize this review: Toy Story was a western. I want my money back.", "summary"),
        ("Summarize It caught fire and I want my money back", "summary"),
        ("What rating goes with this review? It caught fire.", "rating"),
        ("Summarize this review: item_3 broke", "summary"),
        ("Rate this review: It caught fire.", "rating"),
        ("Something like The Matrix", "item_number"),
        ("How many stars is this: Terrible. It caught fire.", "rating"),
    ],
)
def test_kinds_of_question(films, text, answer):
    assert read(films, text)[0].answer_field == answer


def test_an_explanation_reads_the_rating_and_the_feature(films):
    template, reading = read(films, "Explain why user_1 did not like the plot of item_3")
    assert (template.id, reading.record.rating[0], reading.record.texts["feature"][0]) == ("3-14", 1, "plot")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("What is your return policy?", "like no prompt"),
        ("Do you have a return policy?", "like no prompt"),
        ("Is this safe for children?", "like no prompt"),
        ("Is item_3 safe for children?", "like no prompt"),
        ("Does item_3 give user_1 nightmares?", "like no prompt"),
        ("What is the weather like where user_1 lives?", "like no prompt"),
        ("I want to speak to a man", "No item has|like no prompt"),
        ("Who directed Toy Story?", "like no prompt"),
        ("Which item comes next?", "needs a user"),
        ("How many stars will user_1 give it?", "needs one item"),
        ("Summarize this review:", "needs a review"),
        ("Recommend a zorblax movie to user_1", "No item has 'zorblax'"),
        ("What comes next after Heat?", r"2 items have a title like Heat: .*item_5 is Heat \(1972\)"),
        ('What comes next after "Zorblax"?', "No item has a title like"),
    ],
)
def test_refusals(films, text, message):
    with pytest.raises(P5Error, match=message):
        read(films, text)
