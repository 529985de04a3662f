"""A small made-up shop with planted tastes, for the demo and for tests."""

import csv
import dataclasses
import json
import random
from pathlib import Path

# Category -> what it sells, and what its reviews talk about.
_SHELVES = {
    "Coffee": (("Grinder", "Kettle", "Espresso Cup", "Filter"), ("aroma", "handle", "lid")),
    "Camping": (("Tent", "Lantern", "Stove", "Backpack"), ("zipper", "fabric", "weight")),
    "Guitar": (("Tuner", "Capo", "Pedal", "Amplifier"), ("tone", "cable", "knob")),
    "Garden": (("Trowel", "Hose", "Planter", "Rake"), ("grip", "nozzle", "blade")),
    "Running": (("Shoes", "Jacket", "Watch", "Socks"), ("cushion", "fit", "strap")),
    "Painting": (("Brush", "Easel", "Canvas", "Palette"), ("colour", "texture", "frame")),
}
_BRANDS = ("Alderfen", "Brimwick", "Corvello", "Dunmarrow", "Eskerly")
_STYLES = ("Classic", "Compact", "Deluxe", "Everyday", "Pro", "Travel", "Studio", "Junior")
_FIRST = ("Ada", "Bram", "Cleo", "Dev", "Edda", "Finn", "Gita", "Hugo", "Ines", "Jun", "Kofi", "Lena")
_LAST = ("Ashgrove", "Birchall", "Cindermoor", "Dewhollow", "Elmsworth", "Fernleigh", "Glenmarsh", "Hazelby")
# For one to five stars: opinions, and a closing remark.
_VERDICTS = (
    (("terrible", "awful"), "I sent it back."),
    (("poor", "disappointing"), "I would not buy it again."),
    (("okay", "adequate"), "It does the job."),
    (("good", "nice"), "I am happy with it."),
    (("excellent", "wonderful"), "I love it."),
)
_FOLLOWS = 0.55  # how often an item leads to its follow-up
_START, _DAY = 1_600_000_000, 86_400


@dataclasses.dataclass(frozen=True)
class _Item:
    id: str
    category: str
    brand: str
    noun: str
    title: str
    feature: str
    price: str
    quality: float  # its mean rating


def write_shop(folder: str | Path, *, users: int = 600, items: int = 120, seed: int = 0) -> tuple[Path, Path]:
    """Writes reviews as Amazon's JSON Lines and a CSV of items, and returns their paths.

    Each user favours two categories and a brand, and each item often leads to one other of its category.
    """
    rng = random.Random(seed)
    stock = [_make_item(number, rng) for number in range(items)]
    follow_up: dict[_Item, _Item] = {}
    for category in _SHELVES:
        shelf = [item for item in stock if item.category == category]
        rng.shuffle(shelf)
        follow_up.update(zip(shelf, shelf[1:] + shelf[:1], strict=True))

    Path(folder).mkdir(parents=True, exist_ok=True)
    reviews_path, items_path = Path(folder) / "reviews.jsonl", Path(folder) / "items.csv"
    with reviews_path.open("w", encoding="utf-8") as out:
        for number in range(users):
            name, leniency = f"{rng.choice(_FIRST)} {rng.choice(_LAST)}", rng.gauss(0, 0.35)
            time = _START + rng.randrange(200 * _DAY)
            written: set[str] = set()
            for item in _history(stock, follow_up, rng):
                time += rng.randrange(_DAY, 20 * _DAY)
                stars = min(5, max(1, round(item.quality + leniency + rng.gauss(0, 0.3))))
                review = _review(item, stars, written, rng)
                who = {"reviewerID": f"U{number:04d}", "reviewerName": name, "asin": item.id}
                out.write(json.dumps(who | {"unixReviewTime": time} | review) + "\n")
    with items_path.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(("asin", "title", "brand", "price", "categories"))
        writer.writerows((item.id, item.title, item.brand, item.price, item.category) for item in stock)
    return reviews_path, items_path


def _make_item(number: int, rng: random.Random) -> _Item:
    category = list(_SHELVES)[number % len(_SHELVES)]
    nouns, features = _SHELVES[category]
    brand, noun = rng.choice(_BRANDS), rng.choice(nouns)
    title = f"{brand} {rng.choice(_STYLES)} {category} {noun}"
    price, quality = f"{rng.randrange(5, 90)}.99", rng.triangular(0.8, 5.4, 4.4)
    return _Item(f"P{number:04d}", category, brand, noun.lower(), title, rng.choice(features), price, quality)


def _history(stock: list[_Item], follow_up: dict[_Item, _Item], rng: random.Random) -> list[_Item]:
    main, second = rng.sample(list(_SHELVES), 2)
    brand = rng.choice(_BRANDS)
    appeal = {
        item: {main: 40, second: 12}.get(item.category, 1) * (4 if item.brand == brand else 1)
        for item in stock
    }
    history: list[_Item] = []
    for _ in range(min(rng.randint(5, 14), len(stock))):
        if history and follow_up[history[-1]] in appeal and rng.random() < _FOLLOWS:
            item = follow_up[history[-1]]
        else:
            [item] = rng.choices(list(appeal), list(appeal.values()))
        del appeal[item]
        history.append(item)
    return history


def _review(item: _Item, stars: int, written: set[str], rng: random.Random) -> dict[str, object]:
    """`written` is the user's texts so far. One that was repeated would count as a copied review."""
    opinions, remark = _VERDICTS[stars - 1]
    opinion = rng.choice(opinions)
    feature = item.feature if rng.random() < 0.8 else rng.choice(_SHELVES[item.category][1])
    explanation = f"the {feature} is {opinion}"
    text = f"I got this {item.noun} for {item.category.lower()} and {explanation}. {remark}"
    while text in written:
        text = text.removesuffix(".") + "!"
    written.add(text)
    return {
        "overall": float(stars),
        "reviewText": text,
        "summary": f"{opinion.capitalize()} {item.noun}",
        "explanation": explanation,
        "feature": feature,
    }
