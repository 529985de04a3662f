"""Which column is which, and which published format a table is in."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

TEXTS = ("review", "summary", "explanation", "feature")
EVENT_FIELDS = ("event", "quantity", "basket", "session", "status")


def _ids(nouns: str) -> str:
    return " ".join(f"{noun}id {noun}no {noun}number {noun}code" for noun in nouns.split())


_USER_NOUNS = "user customer reviewer client member visitor shopper buyer account"
_ITEM_NOUNS = "item product movie business article book track song game video"
_MORE_USER_NOUNS = "person reader listener player subscriber student household"
_MORE_ITEM_NOUNS = "content news"
_BASKET_NOUNS = "order invoice basket transaction receipt bill"
_TITLES = "itemtitle producttitle movietitle booktitle itemname productname"
# Usual names in lower case without punctuation, the likeliest first.
VISITORS = ("visitorid", "userpseudoid", "anonymousid")  # a browser, whether or not anyone has logged in
_SESSIONS = "sessionid usersession gasessionid visitid session"
_USUAL = {
    "user": f"{_ids(_USER_NOUNS)} uid {_USER_NOUNS} {_ids(_MORE_USER_NOUNS)} username "
    f"email customeremail useremail {' '.join(VISITORS)} {_SESSIONS}",
    "item": f"parentasin {_ids(_ITEM_NOUNS)} asin sku stockcode isbn iid {_ITEM_NOUNS} "
    f"{_ids(_MORE_ITEM_NOUNS)} lineitemsku productsku itemsku items products lineitems itemids productids",
    "time": "timestamp unixreviewtime datetime eventtime eventtimestamp time date ts createdat orderdate "
    "purchasedate",
    "event": "eventtype eventname event actiontype action behaviortype behaviourtype behavior behaviour "
    "interactiontype interaction activitytype activity feedbacktype transactiontype type",
    "quantity": "quantity qty lineitemquantity itemquantity productquantity quantityordered orderqty units",
    "basket": f"{_ids(_BASKET_NOUNS)} invoice basket order",
    "session": _SESSIONS,
    "status": "financialstatus orderstatus status cancelledat canceledat refundedat returnedat "
    "iscancelled iscanceled isrefunded isreturned cancelled canceled refunded returned",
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
ITEMS = {
    "item": [*LOG["item"], "id"],
    "title": [*LOG["title"], "name"],
    "brand": [*LOG["brand"], "store"],
    "price": LOG["price"],
    "categories": [*LOG["categories"], "class"],
}
DESCRIPTIONS = ("description", "productdescription", "itemdescription")  # the title, if short and alone
USERS = {"user": [*LOG["user"], "id"], "name": ["name", *LOG["name"], "fullname", "firstname"]}
_ATOMIC_TYPE = re.compile(r":(token|float)(_seq)?\s*$", re.I)  # as in RecBole's `rating:float`
SIDES = {"item": ITEMS, "user": USERS}
# The names that no other column may take, in every prepared table and in each.
_RESERVED = {*LOG, "user_id", "item_id", "position", "split", "timestamp", "given_id", "negatives"}
_RESERVED -= set(EVENT_FIELDS)
_RESERVED_IN = {
    "row": {*_RESERVED, "event", "quantity", "target", "visit", "is_return", "undone"},
    "item": _RESERVED,
    "user": {*_RESERVED, "guest"},
}


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of log. A published one is split as papers split it, and gives only the standard fields."""

    name: str
    words: tuple[str, str, str] = ("item", "items", "chose")
    published: bool = True
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    logged_items_only: bool = False  # its metadata covers far more than the log, and papers rank no more


_PRODUCTS, _MOVIES = ("product", "products", "bought"), ("movie", "movies", "watched")
AMAZON = Format("Amazon reviews", _PRODUCTS, logged_items_only=True)
AMAZON_2023 = Format("Amazon 2023 reviews", _PRODUCTS, columns={"summary": "title"}, logged_items_only=True)
YELP = Format("Yelp reviews", ("business", "businesses", "visited"), logged_items_only=True)
MOVIELENS = Format("MovieLens", _MOVIES)
RECBOLE = Format("RecBole atomic files")
SHOPIFY = Format(
    "Shopify orders",
    _PRODUCTS,
    published=False,
    columns={"basket": "Name", "title": "Lineitem name", "price": "Lineitem price", "brand": "Vendor"},
)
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
    if {"name", "lineitemname", "lineitemquantity"} <= keys:
        return SHOPIFY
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


def other_names(header: Sequence[str], used: Collection[str], prefix: str) -> dict[str, str]:
    """Snake-case name -> column, for the unmatched columns. A name already taken gets the prefix."""
    names: dict[str, str] = {}
    for column in header:
        if column not in used:
            name = snake_case(column) or "column"
            while name in _RESERVED_IN[prefix] or name in names:
                name = f"{prefix}_{name}"
            names[name] = column
    return dict(sorted(names.items()))
