"""Related items, rules, reasons, today's events and a live catalogue, from Python and from the batch job."""

import datetime
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import p5_jax
from p5_jax.answers.calibration import MODES, Calibration
from p5_jax.data.dataset import Dataset
from p5_jax.decoding import online
from p5_jax.errors import P5Error
from p5_jax.evaluation.related import related_tables
from p5_jax.model.weights import weights_of
from p5_jax.runs.checkpoints import UNTRAINED, Checkpoint, Checkpoints
from p5_jax.runs.live import LiveRun
from p5_jax.runs.run import Run
from p5_jax.serving.requests import Request, ResolvedRequests

KINDS = ("shampoo", "lipstick", "candle", "kettle", "pillow", "marker")
SCENTS = ("mint", "rose", "lime", "pine", "plum", "sage")
ITEMS = [
    {
        "item_id": f"i{n}",
        "title": f"{SCENTS[n // 6]} {KINDS[n % 6]}",
        "brand": f"maker{n % 5}",
        "category": KINDS[n % 6],
        "stock": n % 4,
    }
    for n in range(36)
]
MATE = {f"i{n}": f"i{(n + 7 - 14 * (n % 2)) % 36}" for n in range(36)}  # of another kind, and mutual
START, DAY = 1_700_000_000, 86_400
RULES = {
    "where": {"stock": {"gt": 0}},
    "boost": {"where": {"brand": "maker1"}, "by": 5},
    "cap": {"category": 2},
}


def log():
    """A visit looks at three items of one kind, and buys the last, most often with its mate."""
    rng = random.Random(0)
    for user in range(60):
        for day in range(5):
            *seen, bought = (one["item_id"] for one in rng.sample(ITEMS[(user + day // 3) % 6 :: 6], 3))
            events = [*((item, "view") for item in [*seen, bought]), (bought, "purchase")]
            events += [(MATE[bought], "purchase")] if rng.random() < 0.7 else []
            for minute, (item, event) in enumerate(events):
                row = {"user_id": f"u{user}", "item_id": item, "event": event, "session_id": f"{user}-{day}"}
                yield row | {"timestamp": START + day * DAY + minute * 60}


LOG = list(log())


@pytest.fixture(scope="module")
def run(make_recipe, make_builder, make_model, tmp_path_factory):
    """With random weights, so that every part of a request matters and nothing needs training."""
    folder = tmp_path_factory.mktemp("storefront")
    data = p5_jax.prepare(pa.Table.from_pylist(LOG), folder / "data", items=pa.Table.from_pylist(ITEMS))
    settings = {"prompts": ["2-3", "2-14"], "share_prefixes": True, "times": True, "prior": True}
    builder = make_builder(Dataset(data.path), **settings)
    model = make_model(builder, **settings)
    made = Run.create(folder / "run", make_recipe(**settings), model.spec, builder, "")
    prior = {mode: {"model": 0.1, "text": 2.0, "transitions": 0.5, "trend": 0.1} for mode in MODES[:3]}
    with Checkpoints(made, writing=True) as checkpoints:
        checkpoint = Checkpoint(UNTRAINED, Calibration(False, prior, list(prior)))
        checkpoints.save({"weights": weights_of(model)}, checkpoint)
    return made.path


@pytest.fixture(scope="module", autouse=True)
def one_shape():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(online, "shapes", lambda usual, longest: ({64: [1]}, {}))
        patch.setattr(online, "_BULK", 10_000)
        yield


@pytest.fixture(scope="module")
def recommender(run):
    return p5_jax.Recommender(run)


def read(paths):
    return [json.loads(line) for line in paths[0].read_text().splitlines()]


def kind(item):
    return KINDS[int(item[1:]) % 6]


def test_similar_gives_the_same_kind_and_together_the_mate(recommender):
    ids = list(MATE)
    for item, found in zip(ids, recommender.similar(ids, k=5), strict=True):
        assert item not in found.items and set(map(kind, found.items)) == {kind(item)}
    assert [one.items[0] for one in recommender.together([[item] for item in ids])] == list(MATE.values())
    basket = recommender.together(["i0", "i2", "gone"], k=2, because=True)
    assert dict(zip(basket.items, basket.because, strict=True)) == {MATE["i0"]: ["i0"], MATE["i2"]: ["i2"]}
    assert basket.unknown_items == ["gone"] and recommender.together("gone").fallback == "popularity"
    with pytest.raises(P5Error, match="no item 'gone'"):
        recommender.similar("gone")


def test_a_run_without_a_prior_has_them_too(run, tmp_path):
    earlier = LiveRun(run)
    made = Run.create(
        tmp_path / "run", earlier.run.recipe.changed(prior=False), earlier.run.spec, earlier.builder, ""
    )
    with Checkpoints(made, writing=True) as checkpoints:
        checkpoints.save({"weights": earlier.weights}, Checkpoint(UNTRAINED))
    assert p5_jax.Recommender(made.path).together("i0").items[0] == MATE["i0"]


def test_they_are_graded_beside_pair_counts_and_text(recommender):
    together, _, similar = related_tables(recommender.loaded.answerer(), "test")
    hits = {row["system"]: row["metrics"]["HR@1"]["value"] for row in together["rows"]}
    assert hits["together"] == hits["pair counts"] == pytest.approx(1) and hits["text similarity"] < 0.2
    last = [row for row in LOG if row["session_id"].endswith("-4") and row["event"] == "purchase"]
    assert together["records"] == len(last) - 60  # the orders with two lines
    assert similar["rows"][0]["metrics"]["same category"]["value"] == pytest.approx(0.5)


def test_a_list_is_short_only_if_too_few_items_qualify(recommender):
    wanted = {one["item_id"] for one in ITEMS if one["stock"] == 3}
    rules = {"k": 20, "where": {"stock": 3}}
    assert set(recommender.recommend("u1", hide_seen=False, **rules).items) == wanted
    assert set(recommender.recommend("stranger", **rules).items) == wanted
    assert set(recommender.rank("u1", list(MATE), **rules).items) == wanted
    assert (
        set(recommender.similar("i0", **rules).items)
        == set(recommender.together("i0", **rules).items)
        == wanted
    )
    assert recommender.recommend("u1", where={"stock": 9}).items == []
    for who in ("u1", "stranger"):
        capped = recommender.recommend(who, hide_seen=False, cap={"category": 1})
        assert sorted(map(kind, capped.items)) == sorted(KINDS)
    last = recommender.recommend("u1", k=36, hide_seen=False).items[-1]
    boost = {"where": {"item_id": last}, "by": 1e6}
    assert recommender.recommend("u1", k=1, hide_seen=False, boost=boost).items == [last]
    with pytest.raises(P5Error, match="Did you mean where"):
        recommender.recommend("u1", were={})


def test_the_first_reason_is_the_item_that_the_score_needs_most(recommender):
    history = ["i0", "i3", "i8", "i16"]
    found = recommender.recommend(history=history, k=4, hide_seen=True, because=True)
    for item, score, because in zip(found.items, found.scores, found.because, strict=True):
        others = [[one for one in history if one != gone] for gone in history]
        without = recommender.recommend(history=others, allowed=[item], hide_seen=True)
        drops = [score - one.scores[0] for one in without]
        assert because[:1] == ([history[np.argmax(drops)]] if max(drops) >= 0.01 else [])
    assert any(found.because)


def test_a_request_can_spell_out_a_stored_history_and_add_to_it(recommender):
    builder, own = recommender.loaded.builder, [row for row in LOG if row["user_id"] == "u3"]
    events = [
        {"item_id": row["item_id"], "event": row["event"].title(), "time": row["timestamp"]} for row in own
    ]
    today = {"item_id": "i5", "event": "view", "time": "2023-11-20T00:13:20+02:00"}
    given = (
        {"user_id": "u3", "events": [{"item_id": "gone"}, today]},
        {"user_id": "u3", "history": [{**today, "time": START + 5 * DAY}, *reversed(events)]},
    )
    records = ResolvedRequests(builder, list(map(Request.of, given))).records(
        builder.templates["2-3"], np.arange(2)
    )
    for column in (records.history, records.events, records.times):
        assert column.tolist()[0] == column.tolist()[1]
    assert records.times.row(0).tolist() == [*(row["timestamp"] for row in own), START + 5 * DAY]

    moment = datetime.datetime.fromtimestamp(START + 9 * DAY, datetime.UTC)
    bare = moment.replace(tzinfo=None)
    forms = (moment, bare, bare.isoformat(), np.datetime64(bare, "ns"), pd.Timestamp(moment), START + 9 * DAY)
    timed = [recommender.recommend("u3", time=time) for time in forms]
    assert all(one == timed[0] for one in timed) and timed[0] != recommender.recommend("u3")
    assert "i5" not in recommender.recommend("u3", k=36, events=["i5"], hide_seen=True).items
    for arguments, message in (
        ({"events": [{"item_id": "i5", "event": "veiw"}]}, "Did you mean view"),
        ({"events": [{"item_id": "i5", "when": 1}]}, "Unknown key in events"),
        ({"time": 1000 * START}, "not milliseconds"),
        ({"time": "01/02/2026"}, "such as 2026-11-30"),
    ):
        with pytest.raises(P5Error, match=message):
            recommender.recommend("u3", **arguments)


def test_the_batch_job_gives_pythons_lists(recommender, run, tmp_path):
    loaded = recommender.loaded
    for related, key, call in (
        (None, "user_id", recommender.recommend),
        ("similar", "item_id", recommender.similar),
        ("together", "item_id", recommender.together),
    ):
        lines = read(p5_jax.infer(loaded, tmp_path, related=related, count=5, because=True, **RULES))
        assert len(lines) == (36 if related else 60)
        for line in lines[:6]:
            found = call(line[key], k=5, because=True, **RULES)
            assert (found.items, found.because) == (line["items"], line["because"])
    plain = read(p5_jax.infer(loaded, tmp_path, related="similar", count=5, because=True))
    assert [line["items"] for line in plain] != [line["items"] for line in lines]
    table = pq.read_table(
        p5_jax.infer(loaded, tmp_path, related="similar", count=5, because=True, output_format="parquet")[0]
    )
    assert table.to_pylist() == plain

    asked = [{"items": ["i0"], "k": 3, **RULES}, {"items": ["i0"]}, {"items": ["i0"], "user_id": "u1"}, {}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, asked)))
    ruled, free, *refused = read(
        p5_jax.infer(loaded, tmp_path, related="together", input_file=tmp_path / "in.jsonl")
    )
    assert ruled["items"] == recommender.together("i0", k=3, **RULES).items
    assert free["items"] == recommender.together("i0").items
    assert "user_id has no effect" in refused[0]["error"] and "needs items" in refused[1]["error"]
    with pytest.raises(P5Error, match="No item meets WHERE"):
        p5_jax.infer(loaded, tmp_path, where={"stock": 9})


def test_a_file_of_items_amends_a_batch_job(recommender, tmp_path):
    (tmp_path / "stock.csv").write_text(
        "SKU;Stock;Title\ni0;77;mint shampoo\nnew;77;herbal shampoo\nbare;77;\n"
    )
    settings = {"items_file": tmp_path / "stock.csv", "where": {"stock": 77}, "related": "similar"}
    lines = {
        line["item_id"]: line["items"]
        for line in read(p5_jax.infer(recommender.loaded, tmp_path, **settings))
    }
    assert lines["new"] == ["i0"] and sorted(lines["i1"]) == ["i0", "new"]


def test_items_come_from_many_threads_and_compile_nothing(run, compilations):
    live = p5_jax.Recommender(run)
    live.recommend(history=["i0"], because=True)
    before = len(compilations)

    def add(number):
        live.add_items({"item_id": f"new{number}", "title": "Herbal Shampoo", "stock": 50})
        live.add_items({"item_id": f"i{number}", "stock": 50, "on sale": "yes"})
        return live.recommend(history=[f"new{number}"], k=5, hide_seen=True, prior=True).items

    with ThreadPoolExecutor(8) as threads:
        for items in threads.map(add, range(8)):
            assert sum(item.startswith("new") or kind(item) == "shampoo" for item in items) >= 3
    assert len(live.recommend(history=["i20"], k=30, where={"stock": 50}).items) == 16
    assert len(live.similar("new0", k=30, where={"on_sale": True}).items) == 8
    assert len(compilations) == before

    live.add_items({"item_id": "i1", "title": "Herbal Shampoo", "category": None})
    assert "i1" in live.similar("new0", k=14).items
    with pytest.raises(P5Error, match="'late' is new, so it needs its title"):
        live.add_items([{"item_id": "i2", "stock": 1}, {"item_id": "late", "stock": 1}])
    assert "i2" in live.similar("i0", k=30, where={"stock": 50}).items
    live.add_items([{"item_id": f"many{n}", "title": "Pine Kettle"} for n in range(300)])  # beyond its room
    assert len(live.recommend(history=["i21"], k=1000, hide_seen=True).items) == 36 + 8 + 300 - 1
