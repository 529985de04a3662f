"""A real server on loopback, and its page in a real browser. One file, so that they share a server."""

import asyncio
import dataclasses
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import p5_jax
from p5_jax.cli.main import main
from p5_jax.server.batcher import Batcher, Overloaded
from p5_jax.server.calls import CALLS

USER, ITEM, OTHER = "U0001", "P0001", "P0002"
IN_STOCK = {"where": {"stock": {"gt": 0}}}
RULES = {**IN_STOCK, "boost": [{"where": {"categories": "Coffee"}, "by": 3}], "cap": {"brand": 2}}
MARKUP = '<svg onload="window.ran = true"></svg><script>window.ran = true</script>'


def test_no_first_call_of_any_kind_compiles(client, shop, compilations):
    ids, compiled = shop.items["item_id"].to_pylist(), client.metric("p5_compilations_total")
    review = shop.column("review")[0].as_py()
    asked = [("/recommend", {"user_id": f"U{n:04d}"}) for n in range(40)]
    asked += [("/recommend", {"history": ids * n, "k": 1000, "because": True, **RULES}) for n in (1, 20)]
    asked += [("/rank", {"user_id": USER, "candidates": ids[:n], "prior": False}) for n in (1, 40)]
    asked += [("/similar", {"item_id": ITEM}), ("/together", {"items": ids[:3]})]
    asked += [
        (path, {"user_id": USER, "item_id": item}) for path in ("/rate", "/explain") for item in ids[:9]
    ]
    asked += [("/summarize", {"review": review * n}) for n in (1, 50)]
    questions = [
        "I want a coffee grinder",
        f"Will user_{USER} like item_{ITEM}?",
        f"Summarize this: {review * 3}",
    ]
    asked += [("/ask", {"question": question}) for question in questions]
    asked += [
        ("/items", {"items": [{"item_id": "cup", "title": "Coffee Cup"}]}),
        ("/recommend", {"history": ["cup"]}),
    ]
    with ThreadPoolExecutor(16) as threads:
        assert [
            answer for status, answer in threads.map(lambda x: client.send(*x), asked) if status != 200
        ] == []
    assert not compilations and client.metric("p5_compilations_total") == compiled > 0
    assert client.metric("p5_batch_size_sum") > client.metric("p5_batch_size_count")


def test_http_python_and_the_batch_job_agree(client, sources, tmp_path):
    python = p5_jax.Recommender(sources.run)
    python.add_items([{"item_id": f"P{n:04d}", "stock": n % 3} for n in range(40)])
    client("/items", item_id="cup", title="Coffee Cup")
    python.add_items({"item_id": "cup", "title": "Coffee Cup"})
    asked = {"events": [ITEM], "k": 6, "because": True, **RULES}
    (tmp_path / "in.jsonl").write_text(json.dumps({"user_id": USER, **asked}))
    (shard,) = p5_jax.infer(sources.run, tmp_path, input_file=tmp_path / "in.jsonl", items_file=sources.items)
    served, expected = client("/recommend", user_id=USER, **asked), python.recommend(USER, **asked)
    assert served["items"] == expected.items == json.loads(shard.read_text())["items"]
    assert served["because"] == expected.because and served["scores"] == pytest.approx(
        expected.scores, abs=1e-4
    )
    assert client("/similar", item_id=ITEM, **RULES)["items"] == python.similar(ITEM, **RULES).items
    assert client("/together", items=[ITEM, OTHER])["items"] == python.together([ITEM, OTHER]).items
    ids = [f"P{n:04d}" for n in range(30)]
    assert client("/rank", user=USER, candidates=ids)["items"] == python.rank(USER, ids).items
    assert client("/rate", user_id=USER, item_id=ITEM)["prediction"] == python.rate(USER, ITEM)
    assert client("/explain", user_id=USER, item_id=ITEM, rating=5)["prediction"] == python.explain(
        USER, ITEM, rating=5
    )
    question = f"I want a camping tent for user_{USER}"
    assert client("/ask", question=question, **IN_STOCK) == python.ask(question, **IN_STOCK)


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/recommend", "{", 400, "not JSON"),
        ("/recommend", b"\xff\xfe\xfd", 400, "not JSON"),
        ("/recommend", "[" * 100_000, 400, "not JSON"),
        ("/recommend", [USER], 400, "one JSON object"),
        ("/recommend", {}, 422, "needs a user_id or a history"),
        ("/recommend", {"user_id": USER, "were": {}}, 422, "Did you mean where"),
        ("/recommend", {"user_id": USER, "k": 0}, 422, "from 1 to 1,000"),
        ("/recommend", {"user_id": USER, "k": "5"}, 422, "whole number"),
        (
            "/recommend",
            {"user_id": USER, "candidates": [ITEM]},
            422,
            "candidates has no effect on /recommend",
        ),
        ("/recommend", {"user_id": USER, "where": {"colour": "red"}}, 422, "Unknown item column 'colour'"),
        ("/recommend", {"user_id": "\ud800"}, 422, "surrogate"),
        ("/recommend", {"history": ITEM}, 422, "must be a list"),
        ("/recommend", {"history": [1] * 100_001}, 422, "at most 100,000"),
        ("/recommend", {"history": [{"item_id": ITEM, "event": "view"}]}, 422, "no types of event"),
        ("/similar", {"item_id": "gone"}, 422, "no item 'gone'"),
        ("/together", {}, 422, "needs items"),
        ("/ask", {"question": "What is the weather?"}, 422, "like no prompt"),
        ("/items", {"items": [{"stock": 1}]}, 422, "needs an item_id"),
        ("/items", [7], 422, "must map columns"),
        ("/reload", {"run": "other"}, 422, "takes no fields"),
        ("/lookup", {"text": 7}, 422, "must be text"),
        ("/recommend", None, 405, "/docs lists"),
        ("/nothing", None, 404, "/docs lists"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_with_its_cause(client, path, body, status, message):
    found, answer = client.send(path, body)
    assert found == status and message in answer["error"]


def test_who_may_ask_and_how_much(client, serve, sources, capsys):
    asked, token = {"user_id": USER}, "a-token-for-this-test"
    assert client.send("/recommend", "", {"Content-Length": str(2 << 20)})[0] == 413
    assert client.send("/recommend", asked, {"Origin": "https://shop.example"})[0] == 403
    assert client.send("/recommend", asked, {"Host": "shop.example"})[0] == 403
    with serve(sources, token) as guarded:
        for path, body in (("/recommend", asked), ("/lookup", asked), ("/items", []), ("/metrics", None)):
            tries = ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {token}"})
            assert [guarded.send(path, body, headers)[0] for headers in tries] == [401, 401, 200]
    taken = client.url.rpartition(":")[2]
    for flags, message in ((["--host", "0.0.0.0"], "needs a token"), (["--port", taken], "Cannot listen")):
        assert main(["serve", str(sources.run), *flags]) == 2 and message in capsys.readouterr().err


def test_the_api_is_described(client):
    paths, page = client.send("/openapi.json")[1]["paths"], client.send("/docs")[1]
    for name, call in CALLS.items():
        schema = paths[f"/{name}"]["post"]["requestBody"]["content"]["application/json"]["schema"]
        assert call.example.keys() <= schema["properties"].keys() and f"POST /{name}" in page
    assert "//" not in page


def test_swaps_drop_no_request_and_a_bad_one_changes_nothing(client, serve, sources, tmp_path):
    link, stock = tmp_path / "current", tmp_path / "stock.csv"
    link.symlink_to(sources.run.resolve())
    shutil.copytree(sources.run, tmp_path / "second")

    def point_at(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(link)

    def in_stock():
        return set(own("/similar", item_id="P0030", k=50, **IN_STOCK)["items"])

    def load():
        while not done.is_set():
            statuses.append(own.send("/recommend", {"user_id": USER})[0])
            time.sleep(0.02)

    stock.write_text(f"item_id,stock\n{ITEM},1\n")
    statuses, done = [], threading.Event()
    with (
        serve(dataclasses.replace(sources, run=link, items=stock), watch=0.1) as own,
        ThreadPoolExecutor() as threads,
    ):
        loading = threads.submit(load)
        try:
            assert own("/items", items=[{"item_id": "tent", "title": "Tent", "stock": 1}]) == {
                "added": 1,
                "updated": 0,
            }
            stock.write_text(f"item_id,stock\n{ITEM},0\n{OTHER},25\nunlisted,1\n")
            own("/reload")
            assert in_stock() == {OTHER, "tent"}
            point_at("missing")
            status, answer = own.send("/reload", {})
            assert status == 422 and "not a run's folder" in answer["error"]
            assert "not a run's folder" in own.send("/info")[1]["last_error"] and in_stock() == {
                OTHER,
                "tent",
            }
            point_at("second")
            for _ in range(600):  # for the watcher
                if (info := own.send("/info")[1])["run"] == "second" and not info["last_error"]:
                    break
                time.sleep(0.1)
            assert info["run"] == "second" and in_stock() == {OTHER, "tent"}
            assert own("/reload") == {"swapped": False}
        finally:
            done.set()
            loading.result()
    assert set(statuses) == {200}


def test_a_full_queue_refuses_at_once_and_a_fault_fails_one_request():
    batches, free = [], threading.Event()

    def halves(numbers):
        free.wait()
        batches.append(len(numbers))
        return [1 / number for number in numbers]

    async def ask():
        batcher = Batcher(halves, batch=4, queue=6)
        waiting = [asyncio.create_task(batcher.submit(number)) for number in range(7)]
        with pytest.raises(Overloaded):
            await waiting.pop()
        free.set()
        return await asyncio.gather(*waiting, return_exceptions=True)

    failed, *others = asyncio.run(ask())
    assert isinstance(failed, ZeroDivisionError) and others == [1 / number for number in range(1, 6)]
    assert batches == [4, 1, 1, 1, 1, 2]


def test_the_page_in_a_browser(client):
    if not (
        browser := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        pytest.skip("neither Chromium nor Chrome is installed")
    from playwright.sync_api import expect, sync_playwright

    client("/items", item_id=MARKUP, title=f"Zebra {MARKUP} Tent", stock=99)
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page, fetched, faults = playwright.chromium.launch(executable_path=browser).new_page(), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", faults.append)
        page.goto(client.url)
        listed = page.locator("#list > li")
        expect(listed).to_have_count(8)

        def shows(items):
            expect(listed).to_contain_text(items)
            expect(listed).to_have_count(len(items))

        page.fill("#find", USER)
        page.locator("#users").get_by_role("button", name=USER).click()
        expect(page.locator("#history > li")).to_have_count(len(client("/lookup", user_id=USER)["history"]))
        shows(client("/recommend", user_id=USER, k=8)["items"])
        expect(page.locator("#list .because").first).to_contain_text("because of")

        page.fill("#where", "stock > 0")
        page.press("#where", "Enter")
        expect(page.get_by_role("alert")).to_contain_text("where is not JSON")
        page.fill("#where", '{"stock": 99}')
        page.press("#where", "Enter")
        shows([f"Zebra {MARKUP} Tent"])

        page.fill("#where", "")
        page.fill("#find", "zebra tent")
        expect(page.locator("#found > li")).to_have_count(1)
        page.locator("#found").get_by_role("button", name="similar").click()
        expect(page.locator("#list-title")).to_have_text(f"Similar to Zebra {MARKUP} Tent")
        shows(client("/similar", item_id=MARKUP, k=8)["items"])

        page.fill("#question", question := f"Why would user_{USER} like item_{ITEM}?")
        page.press("#question", "Enter")
        expect(page.locator("#said")).to_contain_text(client("/ask", question=question)["prediction"])
        assert page.locator("main svg, main script").count() == 0 and page.evaluate("window.ran") is None
    assert not faults and all(url.startswith(client.url) for url in fetched)
