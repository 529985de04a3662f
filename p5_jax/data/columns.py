"""Which column is which, and which published format a table is in."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from p5_jax.errors import P5Error

TEXTS = ("review", "summary", "explanation", "feature")
ITEM_FIELDS = ("title", "brand", "price", "categories")


def _ids(nouns: str) -> str:
    return " ".join(f"{noun}id {noun}no {noun}number {noun}code" for noun in nouns.split())


_USER_NOUNS = "user customer reviewer client member visitor shopper buyer account"
_ITEM_NOUNS = "item product movie business article book track song game video"
_TITLES = "itemtitle producttitle movietitle booktitle itemname productname"
# Usual names in lower case without punctuation, the likeliest first.
_USUAL = {
    "user": f"{_ids(_USER_NOUNS)} uid {_USER_NOUNS} sessionid username",
    "item": f"parentasin {_ids(_ITEM_NOUNS)} asin sku stockcode isbn iid {_ITEM_NOUNS}",
    "time": "timestamp unixreviewtime datetime eventtime time date ts createdat orderdate purchasedate",
    "rating": "rating overall stars starrating userrating bookrating score",
    "review": "review reviewtext reviewbody text comment",
    "summary": "summary reviewsummary reviewtitle reviewheadline headline",
    "explanation": "explanation",
    "feature": "feature",
    "name": "reviewername username customername displayname profilename",
    "title": f"{_TITLES} title",
    "brand": "brand brandname manufacturer",
    "price": "price unitprice",
    "categories": "categories category productcategory genres genre moviegenres",
}
LOG = {field: names.split() for field, names in _USUAL.items()}
ITEMS = {field: LOG[field] for field in ("item", *ITEM_FIELDS)}
ITEMS |= {
    "item": [*LOG["item"], "id"],
    "title": [*LOG["title"], "name"],
    "brand": [*LOG["brand"], "store"],
    "categories": [*LOG["categories"], "class"],
}
USERS = {"user": [*LOG["user"], "id"], "name": ["name", *LOG["name"], "fullname", "firstname"]}
_ATOMIC_TYPE = re.compile(r":(token|float)(_seq)?\s*$", re.I)  # as in RecBole's `rating:float`
_DATED = re.compile(r"((^|_)(date|time|timestamp|datetime)|ed_at|ed_on)($|_)")
_OTHER_DATES = re.compile(
    "birth|signup|join|regist|release|publish|expir|zone|watchtime|playtime|dwell|spent"
)
SIDES = {"item": ITEMS, "user": USERS}
RESERVED = {*LOG, "user_id", "item_id", "position", "split", "timestamp", "given_id", "negatives"}


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of log. A published one is split as papers split it, and gives only the standard fields."""

    name: str
    words: tuple[str, str, str] = ("item", "items", "chose")
    published: bool = True
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)


_PRODUCTS, _MOVIES = ("product", "products", "bought"), ("movie", "movies", "watched")
AMAZON = Format("Amazon reviews", _PRODUCTS)
AMAZON_2023 = Format("Amazon 2023 reviews", _PRODUCTS, columns={"summary": "title"})
YELP = Format("Yelp reviews", ("business", "businesses", "visited"))
MOVIELENS = Format("MovieLens", _MOVIES)
RECBOLE = Format("RecBole atomic files")
TABLE = Format("table", published=False)


def key(name: str) -> str:
    """A header as it is matched: `User ID`, `userId` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r"[\W_]", "", snake_case(name)) or name


def snake_case(name: str) -> str:
    name = _ATOMIC_TYPE.sub("", name)
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").lower()


def recognise(header: Collection[str]) -> Format:
    keys = {key(name) for name in header}
    if {"reviewerid", "asin"} <= keys:
        return AMAZON
    if {"userid", "parentasin"} <= keys:
        return AMAZON_2023 if "title" in keys else AMAZON
    if {"userid", "businessid", "stars"} <= keys:
        return YELP
    if keys == {"userid", "movieid", "rating", "timestamp"}:
        return MOVIELENS
    if all(_ATOMIC_TYPE.search(name) for name in header):
        return RECBOLE
    return dataclasses.replace(TABLE, words=_MOVIES) if "movieid" in keys else TABLE


def match(header: Sequence[str], usual: Mapping[str, list[str]], named: Mapping[str, str]) -> dict[str, str]:
    """Field -> column. What the user named comes first, and a column fills one field at most."""
    free = {key(name): name for name in header}
    fields = {
        field: free.pop(key(named[field]))
        for field in usual
        if key(named.get(field, "")) in free.keys() - {""}
    }
    for field, names in usual.items():
        name = next((name for name in names if name in free), None)
        if name and field not in fields and named.get(field) != "":
            fields[field] = free.pop(name)
    return {field: fields[field] for field in usual if field in fields}


def match_log(header: Sequence[str], kind: Format, named: Mapping[str, str]) -> dict[str, str]:
    """As `match`, with the guesses that only a log needs."""
    fields = match(header, LOG, {**kind.columns, **named})
    if (
        "explanation" not in fields
    ):  # then the feature word is extracted too, and this column is another thing
        fields.pop("feature", None)
    if "time" not in fields and "time" not in named:
        rest = [name for name in header if name not in fields.values()]
        dated = [n for n in rest if _DATED.search(snake_case(n)) and not _OTHER_DATES.search(key(n))]
        if len(dated) > 1:
            raise P5Error(f"The time could be {' or '.join(dated)}. Choose with --column time=NAME.")
        if dated:
            fields["time"] = dated[0]
    if "time" not in named and (date := key(fields.get("time", ""))).endswith("date"):
        clock = date.removesuffix("date") + "time"  # which the log then joins to its date
        fields["time"] = next((name for name in header if key(name) == clock), fields["time"])
    unsure = key(fields.get("title", "")) == "title" and "title" not in named
    if unsure and "review" in fields and "summary" not in fields:
        name = fields["title"]
        raise P5Error(
            f"Column {name} could head the review or name the item. "
            f"Pass --column summary={name} or --column title={name}."
        )
    return fields


def other_names(header: Sequence[str], used: Collection[str], prefix: str) -> dict[str, str]:
    """Snake-case name -> column, for the unmatched columns. A name already taken gets the prefix."""
    names: dict[str, str] = {}
    for column in header:
        if column not in used:
            name = snake_case(column) or "column"
            while name in RESERVED or name in names:
                name = f"{prefix}_{name}"
            names[name] = column
    return dict(sorted(names.items()))
