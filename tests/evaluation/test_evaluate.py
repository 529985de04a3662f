import csv
import io
import json
import shutil

import numpy as np
import pytest

from p5_jax.api.evaluate import evaluate
from p5_jax.api.infer import infer
from p5_jax.api.score import score
from p5_jax.api.train import train
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.evaluation import compare, recbole
from p5_jax.evaluation.audit import audit, describe
from p5_jax.evaluation.eval_sets import PAPER_PROMPTS, default_prompts
from p5_jax.evaluation.transfer import Transfer
from p5_jax.runs.loaded import LoadedRun


def value(results, table, system, metric):
    (rows,) = (t["rows"] for t in results["tables"] if t["name"].endswith(table) and t["family"] != "request")
    (row,) = (row for row in rows if row["system"] == system)
    return row["metrics"][metric]["value"]


@pytest.fixture(scope="module")
def trained(trained_run):
    return LoadedRun(trained_run)


@pytest.fixture(scope="module")
def results(trained):
    return evaluate(trained)


def test_the_default_covers_the_papers_tables_with_baselines(results, trained):
    rows = [row for table in results["tables"] for row in table["rows"]]
    assert {row["system"].partition(" + ")[0] for row in rows if row["kind"] == "unseen prompt"} == {
        "1-10",
        "2-13",
        "3-12",
        "4-4",
        "5-8",
        "W-8",
        "W-9",
    }
    assert {row["system"] for row in rows} >= {
        *PAPER_PROMPTS,
        "rule B",
        "user and item biases",
        "review's first sentence",
    }
    assert list(results["headline"]) == ["rating", "sequential", "explanation", "review", "direct", "request"]
    assert json.loads((trained.run.path / "eval" / "metrics.json").read_text()) == json.loads(
        json.dumps(results)
    )
    page = (trained.run.path / "eval" / "report.html").read_text()
    assert f"{value(results, 'seen hidden', '2-3', 'NDCG@10'):.4f}" in page and "http" not in page
    assert not any(template.held_out for template in default_prompts(trained.builder, "valid"))


def test_a_narrower_evaluation_keeps_the_wider_one(results, trained, tmp_path):
    folder = shutil.copytree(trained.run.path / "eval", tmp_path / "eval")
    whole = {path.name: path.read_bytes() for path in folder.iterdir()}
    for prompts in (["1-6"], ["1-6"], ["1-6", "1-10"]):
        evaluate(trained, folder, prompts=prompts)
    (kept,) = folder.glob("earlier-*")
    assert {path.name: path.read_bytes() for path in kept.iterdir()} == whole
    assert len(json.loads((folder / "metrics.json").read_text())["tables"]) == 1


def test_the_model_finds_the_planted_tastes(results):
    assert results["hide_seen"]
    assert value(results, "seen hidden", "2-3", "NDCG@10") > 1.3 * value(
        results, "seen hidden", "popularity", "NDCG@10"
    )
    assert value(results, "rating", "1-6", "RMSE") < value(results, "rating", "mean", "RMSE")


def test_scoring_the_runs_own_output_gives_its_evaluation(results, trained, shop, tmp_path):
    infer(trained, tmp_path / "lists", split="test", count=30, hide_seen=False, prior=False)
    scored = score(shop.path, tmp_path / "lists")
    for table in ("seen hidden", "seen kept"):
        for metric in ("NDCG@10", "HR@1", "coverage"):
            assert value(scored, table, "given", metric) == pytest.approx(
                value(results, table, "2-3", metric)
            )
    for prompt, field, table, metric in (
        ("1-6" + " + prior" * ("rating" in results["prior"]), "rating", "rating", "RMSE"),
        (results["headline"]["review"]["prompt"], "summary", "summary", "ROUGE-L"),
    ):
        scored = score(
            shop.path,
            infer(trained, tmp_path / field, split="test", prompt=prompt.split()[0])[0],
            field=field,
        )
        assert value(scored, table, "given", metric) == pytest.approx(
            value(results, table, prompt, metric), abs=1e-3
        )


def test_missing_unknown_and_tied_predictions_count_as_wrong(shop, tmp_path):
    users, items = (shop.column(name).take(shop.rows("test")).to_pylist() for name in ("user_id", "item_id"))
    lines = [
        {"user_id": users[0], "items": [items[0]]},
        {"user_id": users[1], "items": ["no such item", items[1]]},
        {"user_id": users[2], "items": [items[2], "x", "y"], "scores": [1, 1, 1]},
    ]
    path = tmp_path / "theirs.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    scored = score(shop.path, path)
    assert value(scored, "seen kept", "given", "NDCG@10") == pytest.approx(
        (1 + 1 / np.log2(3) + 1 / 2) / len(users)
    )
    assert scored["notes"][0].startswith(f"{len(users) - 3} of {len(users)} records have no usable items")
    path.write_text(json.dumps({"user_id": users[0], "items": []}))
    assert score(shop.path, path)["notes"][-1].startswith("No list holds")
    path.write_text('{"user_id": "u", "items": []}\nuser,item\n')
    with pytest.raises(P5Error, match=r"theirs\.jsonl, line 2: .* JSON Lines"):
        score(shop.path, path)


def test_compare_pairs_records_and_averages_seeds(shop, make_recipe, trained, tmp_path):
    runs = [
        trained,
        *(LoadedRun(train(shop.path, tmp_path / f"=s_{n}", make_recipe(seed=n)).path) for n in (0, 1)),
    ]
    folders = [tmp_path / name for name in ("a", "b", "c")]
    rmse = [
        value(evaluate(run, folder, prompts=["1-6"]), "rating", "1-6", "RMSE")
        for run, folder in zip(runs, folders, strict=True)
    ]
    first, second = (c for c in compare.compare(folders) if c.is_main)
    assert (first.seeds, first.difference, second.seeds) == (1, None, 2)
    assert second.difference["value"] == pytest.approx(np.mean(rmse[1:]) - rmse[0])
    assert second.seed_deviation == pytest.approx(np.std(rmse[1:], ddof=1))
    itself = compare.compare([folders[0], shutil.copytree(folders[0], tmp_path / "copy")])[-1]
    assert itself.difference == {"value": 0, "low": 0, "high": 0} and itself.mean["low"] < itself.mean["high"]

    named = [compare.Comparison(**vars(second) | {"system": "=a_b & c"})]
    assert next(csv.DictReader(io.StringIO(compare.as_csv(named))))["runs"] == "'=a_b & c"
    assert r"=a\_b \& c" in compare.as_latex(named)
    evaluate(trained, folders[1], prompts=["1-6"], users=10)
    with pytest.raises(P5Error, match="different records"):
        compare.compare(folders[:2])


def test_transfer_asks_about_shared_users_and_new_items_and_reads_none_of_their_ratings(
    trained, shop, tmp_path
):
    users, known = shop.users["user_id"].to_pylist()[:6], shop.items["item_id"][0].as_py()

    def domain(name, rating):
        rows = [
            f"{user},{item},{rating},<b>Kite {item}"
            for user in [*users, "stranger"]
            for item in ("n1", "n2", known)
        ]
        (tmp_path / "log.csv").write_text("\n".join(["user,item,rating,title", *rows]))
        return prepare(tmp_path / "log.csv", tmp_path / name).path

    liked, disliked = (evaluate(trained, tmp_path / "out", transfer_dir=domain(f"d{n}", n)) for n in (5, 1))
    assert {table["records"] for table in liked["tables"]} == {12}
    assert [
        value(r, "like or dislike", "always like", "accuracy") for r in (liked, disliked)
    ] == pytest.approx([1, 0])
    assert sum(value(r, "zeroshot: rating", "Z-3", "MAE") for r in (liked, disliked)) == pytest.approx(
        4
    )  # the same answers
    means = [shop.rating[(shop.user == user) & (shop.split == 0)].mean() for user in range(6)]
    assert value(liked, "zeroshot: rating", "user's mean", "MAE") == pytest.approx(5 - np.mean(means))
    assert liked["samples"]["Z-1"][0]["input"].startswith(
        "Will user_1 like or dislike this new item ? Kite n"
    )
    with pytest.raises(P5Error, match="no record of this run's users with an item that is new"):
        Transfer(trained.builder, shop, [])


def test_a_users_own_family_reaches_the_report(make_recipe, tmp_path):
    rows = [f"u{user},i{(user + step) % 9},{step},{1 + user % 5}" for user in range(20) for step in range(5)]
    (tmp_path / "log.csv").write_text("\n".join(["user,item,timestamp,rating", *rows]))
    (tmp_path / "users.csv").write_text("user,age\n" + "".join(f"u{n},{20 + n} < {{x}}\n" for n in range(20)))
    (tmp_path / "mine.tsv").write_text(
        "id\tfamily\tinput\ttarget\nA-1\tage\t<script> Aged {user.age} , rate {item}\t{rating}\n"
    )
    data = prepare(tmp_path / "log.csv", tmp_path / "data", users=tmp_path / "users.csv").path
    run = train(data, tmp_path / "run", make_recipe(families=("age",)), [str(tmp_path / "mine.tsv")]).path
    (tmp_path / "mine.tsv").write_text("id\tfamily\tinput\ttarget\n\nA-1\tage\t{user.height}\t{rating}\n")
    with pytest.raises(P5Error, match=r"mine\.tsv, line 3: the data has no user column 'height'"):
        train(data, tmp_path / "other", make_recipe(), [str(tmp_path / "mine.tsv")])
    shutil.rmtree(data)
    results = evaluate(LoadedRun(run))
    assert list(results["headline"]) == ["age"] and "< {x} , rate" in results["samples"]["A-1"][0]["input"]
    page = (run / "eval" / "report.html").read_text()
    assert "&lt;script&gt; Aged" in page and "<script" not in page


def test_the_random_split_is_labelled_and_has_no_histories(shop_files, make_builder, tmp_path):
    data = Dataset(prepare(shop_files[0], tmp_path / "data", split="random").path)
    assert np.bincount(data.split) / len(data.split) == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert (np.diff(data.user * 3 + data.split) >= 0).all()
    assert [len(set(x[data.split == 0])) for x in (data.user, data.item)] == [data.num_users, data.num_items]
    builder = make_builder(data)
    assert "sequential" not in builder.mixture.rates and describe(audit(builder))[0].startswith(
        "RANDOM SPLIT"
    )


def test_the_recbole_export_holds_the_same_split(shop, tmp_path):
    recbole.export(shop, tmp_path / "shop")
    with (tmp_path / "shop" / "shop.sequence-test.inter").open() as file:
        first, *rest = csv.DictReader(file, delimiter="\t")
    *history, target = map(str, shop.item[: shop.offsets[1]])
    assert first == {
        "user_id:token": "0",
        "item_id:token": target,
        "item_id_list:token_seq": " ".join(history),
    }
    assert len(rest) + 1 == shop.num_users
    assert (
        len((tmp_path / "shop" / "shop.train.inter").read_text().splitlines())
        == 1 + shop.manifest.counts["train"]
    )
