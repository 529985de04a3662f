"""Published formats, from small files made here and from the real ones where they are at hand."""

import gzip
import json
import pickle

import numpy as np
import pytest

from p5_jax.data.synthetic import write_shop
from p5_jax.errors import P5Error

USER, ITEMS = "A1USER", ["B000000001", "B000000002", "B000000003", "B000000004"]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_amazon_2014_metadata_is_parsed_and_never_run(bench):
    log = lines({"reviewerID": "A", "asin": "01", "overall": 5.0, "unixReviewTime": 9, "reviewerName": "Bo"})
    meta = (
        """{'asin': '01', 'title': "Bo's &quot;T&quot;", 'price': 3.5, 'categories': [['a', 'b'], ['c']]}\n"""
    )
    data = bench.log(log, "r.json", items=bench.write("meta.json", meta))
    assert data.items.to_pylist() == [
        {"item_id": "01", "title": 'Bo\'s "T"', "price": "3.5", "categories": "a > b | c"}
    ]
    assert data.facts("user", "name") == {"A": "Bo"}
    assert (data.manifest.split, data.manifest.words["verb"]) == ("leave-one-out", "bought")
    mark = bench.folder / "ran"
    code = bench.write("code.json", meta + f"{{'asin': open({str(mark)!r}, 'w')}}\n")
    assert "code.json, line 2" in bench.refusal(log, "r.json", items=code)
    assert not mark.exists()


def test_amazon_2023(bench):
    review = {"user_id": "u", "asin": "red", "parent_asin": "p", "title": "Fine", "timestamp": 1549866158332}
    meta = bench.write(
        "meta.jsonl", lines({"parent_asin": "p", "title": "Mug", "store": "Clay", "categories": []})
    )
    data = bench.log(lines(review), "r.jsonl", items=meta)
    assert data.history("u", "summary") == ["Fine"]
    assert data.history("u", "timestamp") == [1549866158332 * 10**6]
    assert data.items.to_pylist() == [{"item_id": "p", "title": "Mug", "brand": "Clay"}]


def test_yelp_folder(bench):
    review = {"review_id": "r", "user_id": "u", "business_id": "b", "stars": 4, "date": "2019-01-02 03:04:05"}
    bench.write("yelp/yelp_academic_dataset_review.json", lines(review | {"text": "Good"}))
    bench.write(
        "yelp/yelp_academic_dataset_business.json", lines({"business_id": "b", "name": "Bar", "city": "Reno"})
    )
    bench.write("yelp/yelp_academic_dataset_user.json", lines({"user_id": "u", "name": "Al"}))
    data = bench.prepare(bench.folder / "yelp")
    assert data.manifest.words == {"item": "business", "items": "businesses", "verb": "visited"}
    assert data.items.to_pylist() == [{"item_id": "b", "title": "Bar", "city": "Reno"}]
    assert (data.facts("user", "name"), data.history("u", "review")) == ({"u": "Al"}, ["Good"])


def test_movielens_1m_folder(bench):
    bench.write("ml/ratings.dat", "1::20::4.5::978300760\n1::10::3::978300760\n")
    bench.write("ml/movies.dat", '10::"Up": A Film (1995)::Comedy\n')
    data = bench.prepare(bench.folder / "ml")
    assert (data.history("1"), data.history("1", "rating")) == (["20", "10"], [4.5, 3])
    assert data.facts("item", "title")["10"] == '"Up": A Film (1995)'
    assert data.manifest.words["item"] == "movie"


def test_recbole_folder(bench):
    bench.write("rb/x.inter", "user_id:token\titem_id:token\ttimestamp:float\n1\tb\t9.0\n1\ta\t8.0\n")
    bench.write("rb/x.item", "item_id:token\tmovie_title:token_seq\tclass:token_seq\na\tUp\tComedy Drama\n")
    data = bench.prepare(bench.folder / "rb")
    assert (data.history("1"), data.manifest.split) == (["a", "b"], "leave-one-out")
    assert data.facts("item", "title") == {"a": "Up", "b": None}


@pytest.fixture
def p5_folder(bench):
    def review(item, time, stars):
        return {
            "reviewerID": USER,
            "asin": item,
            "unixReviewTime": time,
            "overall": stars,
            "reviewText": f"{stars} stars",
        }

    reviews = [review(ITEMS[1], 5, 1.0), review(ITEMS[0], 5, 2.0), review(ITEMS[1], 7, 3.0)]
    maps = {"id2user": {"1": USER, "2": "A2USER"}, "id2item": dict(zip("1234", ITEMS, strict=True))}
    splits = {"train": reviews[2:], "val": reviews[:1], "test": reviews[1:2], "train_indices": [np.int64(2)]}
    explained = {
        "train": [reviews[2] | {"explanation": "good grip", "feature": "grip"}],
        "val": [],
        "test": [],
    }
    bench.write("p5/sequential_data.txt", "1 2 1 2\r\n2 3 4\r\n")
    bench.write("p5/negative_samples.txt", "1 4 3\n2 1 2\n")
    bench.write("p5/datamaps.json", json.dumps(maps))
    bench.write("p5/meta.json.gz", gzip.compress(repr({"asin": ITEMS[0], "title": "Comb"}).encode()))
    for name, content in (
        ("review_splits", splits),
        ("exp_splits", explained),
        ("user_id2name", {"1": "Bo"}),
    ):
        bench.write(f"p5/{name}.pkl", pickle.dumps(content, pickle.HIGHEST_PROTOCOL))
    return bench.folder / "p5"


def test_a_whole_p5_folder(bench, p5_folder):
    data = bench.prepare(p5_folder)
    assert data.history(USER) == [ITEMS[1], ITEMS[0], ITEMS[1]]
    assert data.history(USER, "rating") == [1, 2, 3]
    assert data.history(USER, "explanation") == [None, None, "good grip"]
    assert data.facts("item", "given_id") == dict(zip(ITEMS, (1, 2, 3, 4), strict=True))
    assert data.facts("item", "title")[ITEMS[0]] == "Comb"
    assert data.facts("user", "name")[USER] == "Bo"
    assert data.items["item_id"].take(data.facts("user", "negatives")[USER]).to_pylist() == [
        ITEMS[3],
        ITEMS[2],
    ]
    assert data.users["negatives"].type.value_type == "int32"
    assert data.manifest.words["item"] == "product"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("exp_splits.pkl", b"cos\ngetcwd\n(tR.", "refers to os.getcwd"),
        ("exp_splits.pkl", pickle.dumps([1]), "not laid out as in P5's release"),
        ("datamaps.json", "{", "not laid out as in P5's release"),
        ("sequential_data.txt", "1 2 9\n", "line 1: item 9 is not in datamaps.json"),
        ("timestamps.txt", "1 5 5\n", "3 items, but"),
    ],
)
def test_a_damaged_p5_folder(bench, p5_folder, name, content, cause):
    bench.write(f"p5/{name}", content)
    with pytest.raises(P5Error, match=cause):
        bench.prepare(p5_folder)


@pytest.mark.parametrize(("users", "items"), [(60, 30), (600, 120)])
def test_the_synthetic_shop(bench, users, items):
    reviews, table = write_shop(bench.folder / "a", users=users, items=items)
    assert reviews.read_bytes() == write_shop(bench.folder / "b", users=users, items=items)[0].read_bytes()
    data = bench.prepare(reviews, items=table)
    assert (data.num_users, data.num_items, data.summary.titled_items) == (users, items, items)
    assert set(np.diff(data.offsets)) == set(range(5, 15)) and not data.ties_previous.any()
    assert len(set(zip(data.user, data.item, strict=True))) == len(data.user)
    follows = np.zeros((items, items))
    np.add.at(follows, (data.item[:-1], data.item[1:]), np.diff(data.user) == 0)
    assert follows.max(1).sum() / follows.sum() > 0.35
    means = np.bincount(data.item, data.rating) / np.bincount(data.item)
    assert np.std(data.rating - means[data.item]) < 0.65 * np.std(data.rating)


@pytest.mark.parametrize(
    ("log", "items", "counts"),  # users, items, rows, titles
    [
        ("p5/beauty", "p5/beauty/items.csv", (22_363, 12_101, 198_502, 12_094)),
        ("p5/sports", "p5/sports/items.csv", (35_598, 18_357, 296_337, 0)),
        ("openp5/Beauty", None, (22_363, 12_101, 198_502, 0)),
        ("amazon2014/reviews_Musical_Instruments_5.json.gz", None, (1429, 900, 10_261, 0)),
        ("amazon2018/Gift_Cards_5.json.gz", "amazon2018/meta_Gift_Cards.json.gz", (458, 148, 2972, 148)),
        ("amazon2023/Gift_Cards_sample.jsonl", "amazon2023/meta_Gift_Cards.jsonl.gz", (8, 6, 10, 6)),
        ("movielens/ratings.csv", "movielens/movies.csv", (610, 9742, 100_836, 9742)),
        ("movielens", None, (610, 9724, 100_836, 9724)),
    ],
)
def test_real_sets_have_their_published_sizes(bench, shared, log, items, counts):
    data = bench.prepare(shared / log, items=items and shared / items)
    assert (data.num_users, data.num_items, len(data.user), data.summary.titled_items) == counts
    assert data.manifest.split == "leave-one-out" and not data.summary.dropped


def test_p5_beauty_keeps_the_papers_sequences(bench, shared):
    data = bench.prepare(shared / "p5/beauty")
    numbers = data.items["given_id"].to_numpy()[data.item]
    histories = zip(data.users["given_id"].to_pylist(), np.split(numbers, data.offsets[1:-1]), strict=True)
    expected = (shared / "p5/beauty/sequential_data.txt").read_text().splitlines()
    assert {" ".join(map(str, [user, *items])) for user, items in histories} == {
        line.strip() for line in expected
    }
