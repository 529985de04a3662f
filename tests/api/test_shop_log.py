"""A shop's log of views, purchases, returns and guests, from training to lists and reports.

What is expected is worked out from the log's own rows, in plain Python.
"""

import collections
import contextlib
import io
import json
import math
import random

import pyarrow as pa
import pytest

import p5_jax
from p5_jax.answers.all_items import AllItems
from p5_jax.answers.baselines import Baselines
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training.log import read_log

DAY, START, VISITS = 86_400, 1_700_000_000, 8
KINDS = ("green tea", "dog food", "bath soap", "wool sock", "wax candle")
USERS, ITEMS = [f"u{n}" for n in range(40)], [f"i{n}" for n in range(30)]
CATALOGUE = pa.Table.from_pylist(
    [{"item_id": item, "title": f"{KINDS[n % 5]} no{n}"} for n, item in enumerate([*ITEMS, "cold"])]
)


def event(user, item, kind, day, minute=0, quantity=1):
    names = ("user_id", "item_id", "event", "timestamp", "session_id", "quantity")
    values = user, item, kind, START + day * DAY + minute * 60, f"{user}-{day}", quantity
    return dict(zip(names, values, strict=True))


def shop_log():
    """Each user keeps to one kind of item. Everyone returns their favourite in the end: u0 only a part."""
    rng, rows = random.Random(0), []
    for number, user in enumerate(USERS):
        own = rng.sample(ITEMS[number % 5 :: 5], 4)
        for day in range(VISITS):
            rows.append(event(user, rng.choice(ITEMS), "view", day))
            rows.append(event(user, rng.choice(own[1:]), "purchase", day, 1))
            if day < VISITS - 2:
                rows.append(event(user, own[0], "purchase", day, 2, quantity=2))
        rows.append(event(user, own[0], "return", VISITS - 3, 3, quantity=1 if user == "u0" else 2))
    return rows + [event(None, ITEMS[day], "purchase", day) for day in range(5)]


LOG = shop_log()
RETURNED = {row["user_id"]: row["item_id"] for row in LOG if row["event"] == "return"}


def prepared(rows, folder, **settings):
    return p5_jax.prepare(pa.Table.from_pylist(rows), folder, items=CATALOGUE, **settings).path


def lists_in(paths):
    return {line["user_id"]: line["items"] for line in map(json.loads, paths[0].read_text().splitlines())}


def figure(table, system, metric="NDCG@10"):
    (row,) = (row for row in table["rows"] if row["system"] == system)
    return row["metrics"][metric]["value"]


def ndcg(lists, wanted):
    ranks = [lists[user].index(item) + 1 if item in lists[user] else math.inf for user, item in wanted]
    return sum(1 / math.log2(rank + 1) for rank in ranks) / len(ranks)


@pytest.fixture(scope="module")
def recipe(make_recipe):
    settings = {"steps": 60, "eval_period": 60, "log_period": 60, "learning_rate": 5e-3, "prior": True}
    return make_recipe(families=("sequential",), prompts=["2-3"], validation_users=40, **settings)


@pytest.fixture(scope="module")
def training(recipe, tmp_path_factory):
    """The run, and the lines that it printed."""
    folder = tmp_path_factory.mktemp("events")
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        path = p5_jax.train(prepared(LOG, folder / "data"), folder / "run", recipe).path
    return path, printed.getvalue().splitlines()


@pytest.fixture(scope="module")
def run(training):
    return LoadedRun(training[0])


def test_the_model_tells_one_kind_of_event_from_another(run, tmp_path):
    """The two logs hold the same items in the same order, and neither event is a target."""

    def scores(kind):
        data = prepared([*LOG, event("u1", "i7", kind, VISITS)], tmp_path / kind)
        (path,) = p5_jax.infer(run, tmp_path / f"{kind}-out", data_dir=data, prior=False)
        return {line["user_id"]: line["scores"] for line in map(json.loads, path.read_text().splitlines())}

    viewed, liked = scores("view"), scores("like")
    assert [user for user in USERS if viewed[user] != pytest.approx(liked[user], abs=1e-4)] == ["u1"]


@pytest.mark.parametrize("prior", [False, True])
def test_guests_get_no_list_and_no_list_holds_what_its_owner_returned(run, tmp_path, prior):
    lists = lists_in(p5_jax.infer(run, tmp_path, count=len(CATALOGUE), hide_seen=False, prior=prior))
    assert sorted(lists) == sorted(USERS)
    missing = {user: set(ITEMS) - set(items) for user, items in lists.items()}
    assert missing == {user: {item} for user, item in RETURNED.items()} | {"u0": set()}


def test_an_item_that_is_bought_again_after_its_return_is_listed_again(run, tmp_path):
    data = prepared([*LOG, event("u1", RETURNED["u1"], "purchase", VISITS)], tmp_path / "data")
    lists = lists_in(p5_jax.infer(run, tmp_path / "out", data_dir=data, count=len(CATALOGUE)))
    assert RETURNED["u1"] in lists["u1"] and RETURNED["u2"] not in lists["u2"]


def test_an_item_with_no_events_is_listed_for_those_who_buy_its_kind(run, tmp_path):
    lists = lists_in(p5_jax.infer(run, tmp_path, hide_seen=True, prior=False, count=5))
    assert {user for user in USERS if "cold" in lists[user]} == set(USERS[::5])


def test_buy_again_is_a_users_commonest_items_and_then_the_popular_ones(run):
    bought = [row for row in LOG if row["event"] == "purchase"]
    popular = collections.Counter(x["item_id"] for x in bought if x["timestamp"] < START + (VISITS - 2) * DAY)
    builder, data = run.builder, run.builder.data
    records, kind = builder.sampler.plain(data.rows("test")), AllItems(builder, builder.templates["2-3"])
    _, kept = kind.baselines(Baselines(builder), records)["buy again"]
    for user, items in zip(data.users["user_id"].take(records.user).to_pylist(), kept.items, strict=True):
        earlier = [x for x in bought if x["user_id"] == user and x["timestamp"] < START + (VISITS - 1) * DAY]
        counts = collections.Counter(row["item_id"] for row in earlier)
        possible = [item for item in ITEMS if item != RETURNED[user] or user == "u0"]
        listed = data.items["item_id"].take(items).to_pylist()
        merits = {item: (counts[item], popular[item]) for item in possible}
        assert [merits[item] for item in listed] == sorted(merits.values(), reverse=True)[: len(listed)]


def test_the_progress_line_shows_the_figure_of_what_is_served(training, run):
    (line,) = (line for line in training[1] if "on validation" in line)
    (logged,) = (line for line in read_log(run.run.path) if "valid/loss" in line)
    served = logged["valid/ndcg/kept+prior" if "kept" in run.calibration.prior else "valid/ndcg/kept"]
    assert not run.hide_seen and served > 2 * logged["valid/ndcg/hidden"]
    assert f"NDCG@10 {served:.4f} (seen items kept" in line


def test_later_data_grades_the_nightly_lists_on_later_purchases(run, tmp_path):
    rng = random.Random(1)
    wanted = [(user, item) for user in USERS[:30] for item in rng.sample(ITEMS, 2)] + [("u35", "brand new")]
    later = [event(user, item, "purchase", VISITS + 1) for user, item in wanted]
    later += [event(user, "i0", "purchase", VISITS + 1) for user in ("newcomer", None)]
    later += [event(user, "i1", "view", VISITS + 1) for user in USERS]
    lists = lists_in(p5_jax.infer(run, tmp_path / "lists"))
    # It makes no difference whether the newer data repeats the older.
    for name, rows in (("all", LOG + later), ("new", later)):
        results = p5_jax.evaluate(run, later_dir=prepared(rows, tmp_path / name, split="none"))
        table = results["tables"][0]
        assert results["headline"]["sequential"]["value"] == pytest.approx(ndcg(lists, wanted))
        assert table["records"] == len(wanted) and figure(table, "buy again") > 0
        counts = [results["later"][key] for key in ("targets", "of_users_without_a_list", "of_new_items")]
        assert counts == [len(wanted) + 2, 2, 1]
        assert "what users did after" in (run.run.path / f"eval/later-{name}/report.html").read_text()


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (LOG, {}, "has no target after 2023-11-21"),
        ([event("stranger", "i0", "purchase", 99)], {}, "No later row .* is by one of the run's users"),
        ([{"user_id": "u0", "item_id": "i0"}], {}, "needs times"),
        ([event("u0", "i0", "purchase", 99)], {"split": "valid"}, "Give only one"),
    ],
)
def test_later_data_that_can_grade_nothing_is_refused(run, tmp_path, rows, settings, message):
    with pytest.raises(P5Error, match=message):
        p5_jax.evaluate(run, later_dir=prepared(rows, tmp_path / "data"), **settings)


def test_replacing_the_test_visits_changes_nothing_learnt(run, recipe, tmp_path):
    rng, rows = random.Random(2), [row for row in LOG if row["timestamp"] < START + (VISITS - 1) * DAY]
    for user in USERS:
        earlier = next(row["item_id"] for row in rows if (row["user_id"], row["event"]) == (user, "purchase"))
        rows += [
            event(user, rng.choice(ITEMS), "wishlist", VISITS),
            event(user, earlier, "return", VISITS, 1),
        ]
        rows += [event(user, rng.choice([*ITEMS, "cold"]), "purchase", VISITS, minute) for minute in (2, 3)]
    data = prepared(rows, tmp_path / "data")
    assert Dataset(data).manifest.counts["test"] == 2 * run.builder.data.manifest.counts["test"]
    other = LoadedRun(p5_jax.train(data, tmp_path / "run", recipe).path)
    assert all((other.weights[name] == weight).all() for name, weight in run.weights.items())
    assert other.calibration == run.calibration
    first, second = (p5_jax.infer(x, tmp_path / f"out{n}", split="test") for n, x in enumerate((run, other)))
    assert first[0].read_text() == second[0].read_text()
