import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p5_jax.answers.kind import Kind
from p5_jax.answers.kinds import kind_of
from p5_jax.api.infer import infer
from p5_jax.api.score import score
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun


@pytest.fixture(scope="module")
def trained(trained_run):
    return LoadedRun(trained_run)


def read(paths):
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def write(path, lines):
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def test_three_shards_equal_one_and_parquet_equals_jsonl(trained, shop, tmp_path):
    whole = read(infer(trained, tmp_path))
    assert [line["user_id"] for line in whole] == shop.users["user_id"].to_pylist()
    parts = [infer(trained, tmp_path, shards=3, shard=shard)[0] for shard in (2, 0, 1)]
    assert read(sorted(parts)) == whole and all(read([part]) for part in parts)
    assert {path.name.split("-of-")[1] for path in tmp_path.iterdir()} == {"00003", "00003.COMPLETED"}
    assert pq.read_table(infer(trained, tmp_path, output_format="parquet")[0]).to_pylist() == whole


def test_a_finished_shard_is_skipped_only_for_the_same_job(trained, trained_run, shop, tmp_path, monkeypatch):
    calls, answers = [], Kind.serve
    monkeypatch.setattr(Kind, "serve", lambda *a: calls.append(1) or answers(*a))
    user, item = shop.users["user_id"][0].as_py(), shop.items["item_id"][0].as_py()
    file, out = write(tmp_path / "in.jsonl", [{"user_id": user}]), tmp_path / "out"

    def runs(model=trained, **options):
        calls.clear()
        infer(model, out, input_file=file, **options)
        return bool(calls)

    assert runs() and not runs()
    assert runs(count=3) and runs()
    assert runs(excluded_file=write(tmp_path / "no.txt", [item])) and runs()
    write(file, [{"user_id": user, "exclude": [item]}])
    assert runs() and not runs(LoadedRun(shutil.copytree(trained_run, tmp_path / "copy")))
    next(out.glob("*.COMPLETED")).unlink()
    assert runs()
    other = LoadedRun(trained_run)
    other.checkpoint.progress["seconds"] = 0
    assert runs(other)


def test_every_line_of_a_file_gets_an_answer_or_a_reason(trained, shop, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.warning", lambda _, text: caplog.records.append(text))
    user, items = shop.users["user_id"][0].as_py(), shop.items["item_id"].to_pylist()
    own = [items[item] for item in shop.item[: shop.offsets[1]]]
    requests = [
        {"user_id": user},
        {"User ID": user, "history": [*own, "gone"], "id": 7},
        "",
        {"history": items[:3], "candidates": [items[9], items[5], "gone", items[5]]},
        {"user_id": "nobody", "exclude": [items[shop.popularity.argmax()]]},
        "not json",
        {"user_id": user, "exlude": [], "id": "k"},
        {"inputs": f"How many stars will user_{user} give item_{items[0]}?"},
        {"history": "P0001"},
    ]
    file = write(tmp_path / "in.jsonl", requests)
    lines = read(infer(trained, tmp_path / "out", input_file=file))
    assert [line["line"] for line in lines] == [1, 2, 4, 5, 6, 7, 8, 9]
    known, given, listed, stranger, broken, misspelt, free, no_list = lines
    assert known["items"] == given["items"] == read(infer(trained, tmp_path / "all"))[0]["items"]
    assert (given["id"], given["unknown_items"]) == ("7", ["gone"])
    assert sorted(listed["items"]) == sorted([items[5], items[9]])
    assert (stranger["unknown_user"], stranger["fallback"]) == (True, "popularity")
    counts = shop.popularity[[items.index(item) for item in stranger["items"]]]
    assert counts.tolist() == sorted(shop.popularity)[-2:-12:-1]
    assert "not JSON" in broken["error"] and "Did you mean exclude" in misspelt["error"]
    assert misspelt["id"] == "k"
    assert 1 <= free["prediction"] <= 5 and "must be a list" in no_list["error"]
    assert any("3 of 8 lines could not be answered" in text for text in caplog.records)
    table = pq.read_table(infer(trained, tmp_path / "out", input_file=file, output_format="parquet")[0])
    assert table["error"].to_pylist() == [line.get("error") for line in lines]
    pq.write_table(pa.table({"user_id": [user], "history": [own]}), tmp_path / "in.parquet")
    assert (
        read(infer(trained, tmp_path / "out", input_file=tmp_path / "in.parquet"))[0]["items"]
        == known["items"]
    )


@pytest.mark.parametrize(
    "text", ["{0}\n{1}\n\n{2}\nother\n", "\ufeffIn stock\r\nTitle;SKU\r\na;{0}\r\n;\r\nb;{1}\r\nc;{2}\r\n"]
)
def test_lists_of_allowed_and_excluded_items(trained, shop, tmp_path, text):
    items = shop.items["item_id"].to_pylist()[:3]
    allowed, excluded = write(tmp_path / "a.csv", [text.format(*items)]), write(tmp_path / "e.txt", items[2:])
    lines = read(infer(trained, tmp_path, allowed_file=allowed, excluded_file=excluded, hide_seen=False))
    assert {frozenset(line["items"]) for line in lines} == {frozenset(items[:2])}
    with pytest.raises(P5Error, match="leave none"):
        infer(trained, tmp_path, allowed_file=excluded, excluded_file=excluded)


def test_requests_with_nothing_to_rank_or_no_text_spoil_no_other(trained, shop, tmp_path):
    user = shop.users["user_id"][0].as_py()
    requests = [{"user_id": who, "candidates": items} for who in (user, "nobody") for items in ([], ["gone"])]
    file = write(tmp_path / "in.jsonl", [*requests, {"user_id": "\ud83d"}])
    for prompt in (None, "5-1"):
        *empty, broken = read(infer(trained, tmp_path, input_file=file, prompt=prompt))
        assert [line["items"] for line in empty] == [[]] * 4 and "surrogate" in broken["error"]


def test_a_huge_rating_spoils_only_its_own_line(trained, shop, tmp_path):
    start = f'{{"user_id": "{shop.users["user_id"][0]}", "rating": '
    file = write(tmp_path / "in.jsonl", [f"{start}{'5' * digits}}}" for digits in (400, 5000, 1)])
    long, longer, plain = read(infer(trained, tmp_path, input_file=file))
    assert "too large" in long["error"] and longer["error"] and plain["items"]


def test_score_mode_gives_the_targets_log_probability(trained, shop, tmp_path):
    review = {"user_id": shop.users["user_id"][0].as_py(), "review": shop.column("review")[0].as_py()}
    file = write(tmp_path / "in.jsonl", [review | {"rating": stars} for stars in range(1, 6)] + [review])
    *scored, lacking = read(infer(trained, tmp_path, input_file=file, prompt="4-2", mode="score"))
    chances = np.exp([line["score"] for line in scored])
    assert 0.8 < chances.sum() < 1 and lacking["error"] == "Prompt 4-2 needs rating."
    predicted = read(infer(trained, tmp_path, input_file=file, prompt="4-2"))[-1]["prediction"]
    assert predicted == pytest.approx(chances @ np.arange(1, 6) / chances.sum(), abs=0.05)


def test_a_user_beside_a_free_prompt_is_not_ignored(trained, shop, tmp_path):
    request = {"user_id": shop.users["user_id"][0].as_py(), "inputs": "Which item comes next?"}
    file, nothing = write(tmp_path / "in.jsonl", [request]), write(tmp_path / "none.txt", [])
    (line,) = read(infer(trained, tmp_path, input_file=file, excluded_file=nothing))
    assert "needs a user, as user_ID" in line["error"]
    write(file, [request | {"inputs": f"Which item comes next for user_{shop.users['user_id'][1]}?"}])
    assert "names its own user" in read(infer(trained, tmp_path, input_file=file))[0]["error"]


@pytest.mark.parametrize(
    ("options", "split", "message"),
    [
        ({"split": "test", "prompt": "5-9"}, "test", "ranks listed candidates"),
        ({"split": "test"}, "valid", "not answer for the valid split"),
        ({}, "test", "not answer for the test split"),
    ],
)
def test_answers_to_an_easier_question_are_not_scored(trained, shop, tmp_path, options, split, message):
    infer(trained, tmp_path, **options)
    with pytest.raises(P5Error, match=message):
        score(shop.path, tmp_path, split)


def test_a_seqio_task_is_decoded_and_scored(trained, shop, tmp_path):
    predicted, scored = (
        read(infer(trained, tmp_path, task="p5_rating", mode=mode, shards=2)) for mode in ("predict", "score")
    )
    assert [line["inputs"] for line in predicted] == [line["inputs"] for line in scored]
    assert len(scored) == shop.num_users
    right = [a["prediction"] == a["inputs"]["targets_pretokenized"] for a in predicted]
    assert any(right) and all(
        ok for ok, line in zip(right, scored, strict=True) if line["score"] > np.log(0.5)
    )


@pytest.mark.parametrize(
    ("options", "setting"),
    [
        ({"task": "p5_rating", "count": 10}, "TOP_K"),
        ({"task": "p5_rating", "prompt": "1-1"}, "PROMPT"),
        ({"split": "test", "mode": "score", "hide_seen": False}, "HIDE_SEEN"),
        ({"split": "test", "prompt": "1-6", "excluded_file": "any.txt"}, "EXCLUDED_ITEMS_FILE"),
        ({"split": "test", "prompt": "5-5", "hide_seen": True}, "HIDE_SEEN"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(trained, tmp_path, options, setting):
    with pytest.raises(P5Error, match=f"{setting} has no effect"):
        infer(trained, tmp_path, **options)


def test_what_is_served_is_what_is_graded(trained, tmp_path):
    """For each kind of answer, on the same records."""
    for prompt in ("2-3", "5-9", "1-6", "1-4", "4-1"):
        kind = kind_of(trained.builder, trained.template(prompt))
        rows = trained.builder.data.rows("test")
        records = kind.held_out(rows[trained.builder.mixture.suits(kind.template, rows, "test")], "test")
        graded = kind.lines(kind.measure(trained.answerer(), records)[0].served)
        served = read(infer(trained, tmp_path, split="test", prompt=prompt))
        for one, other in zip(graded, served, strict=True):
            assert one.get("items", [])[:10] == other.get("items", [])
            assert one.get("prediction") == pytest.approx(other.get("prediction"), abs=1e-3)
