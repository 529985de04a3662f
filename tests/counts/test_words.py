"""Items' words, in scripts with no spaces and in languages that join their nouns."""

import random

import numpy as np
import pyarrow as pa
import pytest

from p5_jax.counts.item_text import ItemWords, words_of_item
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.additions import with_items
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.prompts.keywords import Keywords
from p5_jax.prompts.tokenizer import UNK
from p5_jax.serving.questions.intent import nearest_template
from p5_jax.serving.questions.question import Question
from p5_jax.serving.questions.reading import read_as

CHINESE = [
    "海飞丝去屑洗发水",
    "清扬男士洗发水500ml",
    "西湖龙井绿茶",
    "云南普洱茶饼",
    "进口成犬狗粮",
    "幼犬天然狗粮",
]
JAPANESE = [
    "無添加シャンプー詰替",
    "薬用シャンプー男性用",
    "静岡県産緑茶",
    "宇治緑茶ティーバッグ",
    "国産ドッグフード",
    "子犬用ドッグフード",
]
GERMAN = [
    "Kräutershampoo",
    "Kindershampoo",
    "Pfefferminztee",
    "Kamillentee",
    "Hundetrockenfutter",
    "Welpenfutter",
]
HINDI = ["हर्बल शैम्पू", "बच्चों का शैम्पू", "हरी चाय", "मसाला चाय", "कुत्ते का खाना", "पिल्ले का खाना"]


@pytest.fixture
def catalogue(tmp_path):
    def make(titles, **columns):
        ids = [f"i{n}" for n in range(len(titles))]
        log = pa.table({"user": [f"u{n // 6}" for n in range(len(ids))], "item": ids})
        items = pa.table({"item": ids, "title": titles, **columns})
        return Dataset(prepare(log, tmp_path / "data", items=items, split="none").path)

    return make


def numbers(data):
    """The data's number for each title, in the order given."""
    return np.argsort([int(name[1:]) for name in data.items["item_id"].to_pylist()])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Olay™ Crème à 50ml", ["olay", "crème", "50ml"]),
        ("洗发水500ml 茶", ["洗发", "发水", "500ml", "茶"]),
        ("ｼｬﾝﾌﾟｰ", ["シャ", "ャン", "ンプ", "プー"]),
        ("Крем для рук", ["крем", "для", "рук"]),
        ("हरी चाय", ["हरी", "चाय"]),
    ],
)
def test_words(text, words):
    assert words_of_item(text) == words


@pytest.mark.parametrize("titles", [CHINESE, JAPANESE, GERMAN, HINDI], ids=["zh", "ja", "de", "hi"])
def test_each_item_is_most_like_the_other_of_its_kind(catalogue, titles):
    data = catalogue(titles)
    rows = ItemWords(data, min_items=2).rows.toarray()[numbers(data)]
    similar = rows @ rows.T * (1 - np.eye(len(titles)))
    found = [int(row.argmax()) if row.any() else None for row in similar]
    # Green tea and pu'er share one character, and no pair.
    assert found == ([1, 0, None, None, 5, 4] if titles is CHINESE else [1, 0, 3, 2, 5, 4])


@pytest.mark.parametrize(("title", "word"), [("Kräutershampoo", "shampoo"), ("Teekanne groß", "kanne")])
def test_a_new_compound_gets_the_known_word_in_it(catalogue, title, word):
    data = catalogue(["Shampoo mild", "Shampoo Duft", "Kanne blau", "Kanne rot"])
    words, newer = ItemWords(data, 2), with_items(data, {"new": {"title": title}})
    row = words.rows_of(newer, np.arange(5) == 4)[[4]]
    assert [words.words[number] for number in row.indices] == [word]


@pytest.mark.parametrize(
    ("file", "column"), [("p5/beauty/items.csv", "item_id"), ("movielens/movies.csv", "movieId")]
)
def test_english_titles_are_not_cut_into_parts(shared, tmp_path, file, column):
    first = (shared / file).read_text("utf-8").splitlines()[1].split(",")[0]
    log = pa.table({"user": ["u"], column: [first]})
    data = Dataset(prepare(log, tmp_path / "data", items=shared / file).path)
    assert data.num_items > 9000 and not [word for word in ItemWords(data).words if "-" in word]


def test_1500_chinese_titles_fit_the_vocabulary_and_lose_nothing(catalogue, make_builder):
    rng = random.Random(0)
    titles = ["".join(chr(0x4E00 + rng.randrange(5000)) for _ in range(12)) for _ in range(1500)]
    tokenizer = make_builder(catalogue(titles)).vocabulary.tokenizer
    tokens = tokenizer.encode(titles)
    assert UNK not in tokens.flat() and [tokenizer.decode(row) for row in tokens.tolist()] == titles


@pytest.mark.parametrize(
    ("titles", "wanted", "found"),
    [
        (CHINESE, "洗发水", [0, 1]),
        (CHINESE, "茶", [2, 3]),
        (JAPANESE, "ﾄﾞｯｸﾞﾌｰﾄﾞ", [4, 5]),
        (HINDI, "चाय", [2, 3]),
    ],
)
def test_a_request_finds_its_words_inside_titles(catalogue, make_builder, titles, wanted, found):
    builder = make_builder(catalogue(titles))
    question = Question(builder, f"I want some {wanted}")
    keywords = read_as(builder, question, nearest_template(builder, question)).record.keywords
    matching = builder.sampler.keywords.matching(keywords)[0]
    assert np.flatnonzero(matching[numbers(builder.data)]).tolist() == found


def test_training_requests_use_words_that_items_share(catalogue):
    data = catalogue(CHINESE, categories=["个护＞洗发水"] * 2 + ["茶叶"] * 2 + ["狗粮"] * 2)  # noqa: RUF001
    keywords, items = Keywords(data), numbers(data)[:1].repeat(50)
    drawn = {
        field: {
            " ".join(keywords.words[n] for n in row) for row in keywords.draw(field, items, keys).tolist()
        }
        for field, keys in dict.fromkeys(("category", "keywords"), np.arange(50, dtype=np.uint64)).items()
    }
    assert drawn["category"] == {"个护", "洗发 发水"}
    assert set(" ".join(drawn["keywords"]).split()) == {"个护", "洗发", "发水"}
