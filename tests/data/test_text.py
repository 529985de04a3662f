"""Cleaning, item and user tables, and explanations."""

import pytest

from p5_jax.data.explanations import extract, learn_features
from p5_jax.data.prepare.text import strip_markup


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("L&#39;Or&eacute;al &amp;amp; co", "L'Oréal & co"),
        ('one<br />two <a href="x">li</a>nk', "one two link"),
        *((text, text) for text in ("</s> <item_7> {title}", "a <b and c> d <3", "rock&reggae &notes; R&D")),
    ],
)
def test_markup_goes_and_text_stays(raw, clean):
    assert strip_markup(raw) == clean


def test_text_in_any_script_survives_and_empty_text_is_null(bench):
    data = bench.log('user,item,review\nu,a,"很好 &amp;\n  مرحبا 🎸"\nu,b,<br>\n')
    assert data.history("u", "review") == ["很好 & مرحبا 🎸", None]


def test_item_and_user_tables(bench):
    items = bench.write(
        "items.csv", 'ID;Name;Price;Colour\na;"Tea &amp; pot";9,99;red\na;Later;1;\nz;Unsold;1;\n'
    )
    users = bench.write("users.csv", "customer_id,Full Name,Age\nu,Ada,36\n")
    data = bench.log("user,item\nu,a\nu,b\nv,a\n", items=items, users=users)
    assert sorted(data.items.to_pylist(), key=lambda row: row["item_id"]) == [
        {"item_id": "a", "title": "Tea & pot", "price": "9.99", "colour": "red"},
        {"item_id": "b", "title": None, "price": None, "colour": None},
        {"item_id": "z", "title": "Unsold", "price": "1", "colour": None},
    ]
    assert data.facts("user", "name") == {"u": "Ada", "v": None}
    assert data.facts("user", "age")["u"] == "36"
    assert data.summary.titled_items == 2
    assert "2 used, 1 repeat an ID" in data.notes


def test_a_log_can_describe_its_own_items(bench):
    data = bench.log("user,item,product_name\nu,a,Tea\nv,a,Tea\nw,a,A typo\n")
    assert data.facts("item", "title") == {"a": "Tea"}
    unclear = "user,item,title,review\nu,a,Lovely,I like it\n"
    assert "--column summary=title" in bench.refusal(unclear)
    assert bench.log(unclear, columns={"summary": "title"}).history("u", "summary") == ["Lovely"]


def test_features_are_nouns_that_reviews_judge():
    reviews = [
        "The strap is very comfortable. It is great.",
        "Well, the strap feels cheap.",
        "The dog is asleep.",
    ]
    assert learn_features(reviews * 2) == {"strap"}


@pytest.mark.parametrize(
    ("review", "found"),
    [
        (
            "It came on Monday, but the strap is not very sturdy. Nice tone.",
            ("strap", "the strap is not very sturdy"),
        ),
        ("I play daily. It has a warm tone for $9.50!", ("tone", "It has a warm tone for $9.50")),
        ("I wish the strap was better.", None),
        ("The strap is in the box.", None),
        ("The strap is great " + "and so on " * 10, None),
    ],
)
def test_extraction(review, found):
    assert extract(review, {"strap", "tone"}) == found


def test_a_price_that_is_a_plain_number_has_one_spelling(bench):
    same = ["1200.25", "1200,25", "1.200,25", "1,200.25", "1 200,25"]
    prices = dict.fromkeys(same, "1200.25") | {"1 200": "1200", "1,200": "1,200", "$1,200.25": "$1,200.25"}
    data = bench.log("user;item;price\n" + "".join(f"u;i{n};{price}\n" for n, price in enumerate(prices)))
    assert data.facts("item", "price") == {f"i{n}": read for n, read in enumerate(prices.values())}
