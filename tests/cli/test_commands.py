import argparse
import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import pytest

from p5_jax.cli import settings
from p5_jax.cli.main import main
from p5_jax.cli.train import read_recipe
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.recipes import recipe
from p5_jax.serving.questions.intent import nearest_template
from p5_jax.serving.questions.question import Question

ROOT = Path(__file__).parents[2]
COMPACT = "--gin_file=runs/compact.gin"


@pytest.fixture
def p5(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return status, out + err

    return run


def recipe_of(*flags):
    parser = argparse.ArgumentParser()
    settings.add_gin_flags(parser)
    return read_recipe(parser.parse_args(["--gin=DATA_DIR=data", "--gin=MODEL_DIR=run", *flags]))


def test_shipped_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compact, small, base, paper = (
        recipe_of(f"--gin_file=runs/{n}.gin")[0] for n in ("compact", "small", "base", "paper")
    )
    assert [compact, small, base, paper] == list(map(recipe, ("compact", "small", "base", "paper")))
    assert [r.training.pretrained for r in (compact, small, base)] == [
        None,
        "google/flan-t5-small",
        "google/flan-t5-base",
    ]
    assert [r.training.feed for r in (compact, small, base, paper)] == ["direct", "seqio", "seqio", "seqio"]
    assert (paper.prompts.templates, paper.prompts.item_ids, paper.prompts.train_candidates) == (
        ("p5.tsv",),
        "digits",
        100,
    )
    assert not any(
        getattr(paper.model, name) for name in ("recency", "rating_prior", "item_text", "item_shortcuts")
    )


def test_a_field_that_a_macro_feeds_can_be_bound_by_name():
    found, _ = recipe_of(
        COMPACT, "--gin=TrainConfig.seed=7", "--gin_bindings=TrainConfig.learning_rate = 0.5"
    )
    assert found == recipe("compact", seed=7, learning_rate=0.5)


@pytest.mark.parametrize(
    "path", ["2024", "1e3", "a b/it's", "@run", "100%", "x\nTRAIN_STEPS = 1", "données # 1"]
)
def test_a_path_needs_no_quotes_and_stays_text(path):
    recipe, rest = recipe_of(
        COMPACT, f"--gin=MODEL_DIR={path}", "--gin=MESH=1,1,1", "--gin=PromptConfig.prompts=2-3,1-1"
    )
    assert rest["model_dir"] == path and recipe.training.steps is None
    assert (recipe.training.mesh, recipe.prompts.prompts) == ((1, 1, 1), ["2-3", "1-1"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {compact} --gin.DATA_DIR=absent --gin.MODEL_DIR=new", "absent is not a prepared data set"),
        ("train {compact} --gin.DATA_DIR={data}", "MODEL_DIR is required"),
        ("train --gin_file=runs/absent.gin {new}", "Unknown gin file 'runs/absent.gin'"),
        (
            "train {compact} {new} --gin.TRAIN_STEP=5",
            "Unknown gin macro 'TRAIN_STEP'. Did you mean TRAIN_STEPS",
        ),
        (
            "train {compact} {new} --gin.TrainConfig.step=5",
            "Unknown TrainConfig setting 'step'. Did you mean steps",
        ),
        ("train {compact} {new} --gin.train_steps=5", "Did you mean TRAIN_STEPS?"),
        ("train {compact} {new} --gin.RANDOM_SEED=1 --gin.TrainConfig.seed=2", "RANDOM_SEED has no effect"),
        ("train {compact} {new} --gin.x/TrainConfig.seed=1", "not a name that gin can read"),
        (
            "train {compact} {new} --gin.T5Config.heads=0",
            "heads is 0, but must be greater than or equal to 1",
        ),
        ("train {compact} {new} --gin.T5Config.vocab_size=50", "Unknown T5Config setting 'vocab_size'"),
        ("train {compact} {new} --gin.PromptConfig.word_dropout=20", "less than or equal to 1"),
        ("train {compact} {new} --gin.PromptConfig.vocabulary_size=10", "Raise PromptConfig.vocabulary_size"),
        ("infer --gin.MODEL_DIR={run} --gin.INFER_OUTPUT_DIR=new --gin.INPUT_FILE=", "INPUT_FILE is empty"),
        ("eval --gin.MODEL_DIR={run} --gin.PROMPTS=7", "Unknown prompt '7'"),
        ("train {compact} {new} --gin.TRAIN-STEPS=5", "Join words with underscores"),
        ("train {compact} {new} --gin.TRAIN_STEPS 5", "Unexpected '5'. Settings are written"),
        ("train {compact} {new} --gin.TrainConfig.prior=false", "must be a valid boolean"),
        ("train --gin-file=runs/compact.gin {new}", "Unknown flag '--gin-file'. Did you mean --gin_file"),
        ("train {compact} {new} --gin.USE_CACHED_TASKS=True", "use_cached has no effect without FEED=seqio"),
        (
            "train {compact} {new} --gin.ITEM_IDS=digits --gin.T5Config.item_scale=4",
            "item_scale has no effect",
        ),
        ("train {compact} {new} --gin.TRAIN_STEPS=9 --gin.TrainConfig.patience=5", "patience has no effect"),
        ("train --gin_file=runs/paper.gin {new} --gin.T5Config.width=128", "T5Config.width has no effect"),
        ("train {compact} {new} --gin.TASK_FEATURE_LENGTHS={{'inputs':64}}", "at least 2 items"),
        ("trian", "Did you mean train?"),
        ("prepare log.csv", "required: --out"),
        ("ask {run} Which item", "Put quotes round"),
        ("score {data} absent.jsonl", "absent.jsonl: No such file"),
        ("eval {compact} --gin.MODEL_DIR={run}", "is a recipe for `p5 train`"),
        ("train {compact} {new} --gin.Trainer.steps=5", "No configurable matching 'Trainer'"),
        (
            "train {compact} {new} --gin.TRAIN_STEPS=many",
            "TRAIN_STEPS is 'many', but must be a valid integer",
        ),
        ("train {compact} {new} --gin.ITEM_IDS=digit", "Did you mean digits"),
        ("train {compact} {new} --gin.PromptConfig.prompts=2-33", "Unknown prompt '2-33'. Did you mean 2-3"),
        ("train {compact} {new} --gin.TEMPLATE_FILES=absent.tsv", "absent.tsv"),
        ("train {compact} {new} --gin.BATCH_SIZE=6", "BATCH_SIZE must be a multiple of 4"),
        ("train {compact} --gin.DATA_DIR={data} --gin.MODEL_DIR={run}", "holds another run"),
        ("eval --gin.MODEL_DIR={data}", "is not a run's folder"),
        ("eval --gin.MODEL_DIR={run} --gin.PROMPTS=2-3,5-88", "Unknown prompt '5-88'"),
        ("eval --gin.MODEL_DIR={run} --gin.DATA_DIR=other", "was trained on other data"),
        ("eval --gin.MODEL_DIR={run} --gin.SPLIT=train", "Unknown held-out split 'train'"),
        ("eval --gin.MODEL_DIR={run} --gin.CHECKPOINT_PATH=7", "has no checkpoint 7"),
        ("eval --gin.MODEL_DIR={run} --gin.EVAL_USERS=some", "must be a valid integer or 'all'."),
        ("infer --gin.MODEL_DIR={run}", "INFER_OUTPUT_DIR is required"),
        ("infer --gin.MODEL_DIR={run} --gin.INFER_OUTPUT_DIR=new --gin.PROMPT=4-1", "needs --gin.SPLIT"),
        ("ask {run} user_nobody", "has no user 'nobody'"),
    ],
)
def test_a_mistake_gives_one_line_before_any_compiling(
    p5, shop, shop_files, trained_run, caplog, command, message
):
    if "=other" in command:
        prepare(shop_files[0], "other", split="none")
    names = {
        "compact": COMPACT,
        "data": shop.path,
        "run": trained_run,
        "new": f"--gin.DATA_DIR={shop.path} --gin.MODEL_DIR=new",
    }
    with jax.log_compiles():
        status, output = p5(*command.format(**names).split())
    assert status == 2 and message in output and len(output.splitlines()) == 1, output
    assert "Compiling" not in caplog.text and not Path("new").exists()


def test_an_unfinished_run_says_so(p5, shop, trained_run):
    question = f"Which item comes next for user_{shop.users['user_id'][0]}?"
    assert "unfinished" not in p5("ask", trained_run, question)[1]
    file = Path(shutil.copytree(trained_run, "copy"), "run.json")
    stored = json.loads(file.read_text())
    stored["recipe"]["training"]["steps"] = 1000
    file.write_text(json.dumps(stored))
    status, output = p5("ask", "copy", question)
    assert status == 0 and "copy is unfinished, at step 400 of 1,000." in output


def test_a_question_about_nobody_known_says_so(p5, trained_run):
    for question, prompt, refusal, warning in (
        ("Which item comes next for Ann?", "2-3", "needs a user", "names no user or item that the run knows"),
        ("How many stars will user_U0001 give item 999?", "1-1", "needs one item", "names no item"),
    ):
        status, output = p5("ask", trained_run, question)
        assert status == 2 and refusal in output
        status, output = p5("ask", trained_run, question, "--prompt", prompt)
        assert status == 0 and warning in output
    status, output = p5("ask", trained_run, "Which item comes next for user 9999?")
    assert status == 2 and "has no user '9999'" in output


def test_a_question_of_a_family_that_the_data_lacks_is_refused(make_builder, tmp_path):
    rows = [f"u{user},i{(user + n) % 9},{1 + n}" for user in range(9) for n in range(5)]
    (tmp_path / "log.csv").write_text("\n".join(["user,item,rating", *rows]))
    builder = make_builder(Dataset(prepare(tmp_path / "log.csv", tmp_path / "data").path))
    with pytest.raises(P5Error, match="learnt no review prompts"):
        nearest_template(builder, Question(builder, "Summarize this review: it broke"))
    assert nearest_template(builder, Question(builder, "How will user_u1 rate item_i2?")).family == "rating"


@pytest.mark.parametrize(("column", "recipe_file"), [("review", "small"), ("note", "compact")])
def test_prepare_ends_with_a_command_that_suits_the_data(p5, column, recipe_file):
    rows = [f"u{user},i{(user + n) % 9},The strap is good" for user in range(9) for n in range(5)]
    Path("log.csv").write_text("\n".join([f"user,item,{column}", *rows]))
    program, command, *flags = shlex.split(p5("prepare", "log.csv", "--out", "a b; $c")[1].splitlines()[-1])
    found, rest = recipe_of(*(flag.replace("--gin.", "--gin=") for flag in flags))
    assert (program, command, found, rest["data_dir"]) == ("p5", "train", recipe(recipe_file), "a b; $c")


@pytest.mark.slow
def test_the_demo_and_its_stored_settings(p5):
    sizes = {"width": 16, "heads": 1, "head_size": 16, "mlp_size": 16, "encoder_layers": 1}
    small = [f"--gin.T5Config.{name}={size}" for name, size in sizes.items()]
    small += ["--gin.TRAIN_STEPS=4", "--gin.MESH=1,1,1", "--gin.TrainConfig.validation_users=16"]
    status, output = p5("demo", "--out", "demo", *small)
    assert status == 0, output
    for text in (
        "RMSE",
        "sequential:",
        "ROUGE-L",
        "review:",
        "direct:",
        "popularity",
        "synthetic",
        "p5 prepare",
    ):
        assert text in output
    assert [line.split()[-2] for line in output.splitlines() if line.startswith("(decoded as")] == [
        "sequential",
        "rating",
        "explanation",
        "review",
    ]
    assert p5("train", "--gin_file=demo/run/config.gin")[0] == 0  # the same run, so nothing to refuse


def test_infer_and_ask_answer_in_the_users_own_ids(p5, shop, trained_run):
    run = shutil.copytree(trained_run, "copy")
    assert p5("infer", f"--gin.MODEL_DIR={run}", "--gin.INFER_OUTPUT_DIR=out")[0] == 0
    shard = "p5_sequential-predict.jsonl-00000-of-00001"
    assert sorted(path.name for path in Path("out").iterdir()) == [shard, f"{shard}.COMPLETED"]
    lines = [json.loads(line) for line in Path("out", shard).read_text().splitlines()]
    assert [line["user_id"] for line in lines] == shop.users["user_id"].to_pylist()
    catalogue, bought = set(shop.items["item_id"].to_pylist()), shop.column("item_id").to_numpy()
    for user, line in enumerate(lines):
        assert len(set(line["items"]) & catalogue - set(bought[shop.user == user])) == 10
        assert line["scores"] == sorted(line["scores"], reverse=True)

    user, history = lines[0]["user_id"], ", ".join(bought[shop.user == 0])
    for question in (
        f"Which item comes next for user_{user}? History:",
        f"Which item comes next for user {user}? History: {history}",
    ):
        answer = json.loads(p5("ask", run, question, "--json")[1])
        assert answer["items"] == lines[0]["items"] and answer["scores"] == pytest.approx(
            lines[0]["scores"], abs=1e-4
        )
    options = lines[0]["items"][2:5]
    answer = json.loads(
        p5("ask", run, f"Pick the best for user_{user} from this list: {' or '.join(options)}", "--json")[1]
    )
    assert sorted(answer["items"]) == sorted(options)


@pytest.mark.parametrize(
    ("question", "target"),
    [
        ("What should {user} buy next?", "item_number"),
        ("Recommend something to {user}", "item_number"),
        ("Which item comes next for someone who bought {item}, {other}?", "item_number"),
        ("Which item comes next for a keen camping fan?", "item_number"),
        ("How will {user} rate {item}?", "noisy_rating"),
        ("Will {user} like {item}?", "liked"),
        ("Explain why {user} would want {item}", "explanation"),
        ("Summarize this review: it broke next day and the history of this brand is 1 of 5", "summary"),
        ("What rating goes with this review? It broke.", "rating"),
    ],
)
def test_a_question_is_decoded_as_its_nearest_prompt(trained_run, shop, question, target):
    items = [f"item_{item}" for item in shop.items["item_id"].to_pylist()]
    text = question.format(user=f"user_{shop.users['user_id'][0]}", item=items[0], other=items[1])
    builder = LoadedRun(trained_run).builder
    assert nearest_template(builder, Question(builder, text)).answer_field == target


def test_inspect_shows_tasks_and_word_boundaries(p5, shop, trained_run):
    for source in (shop.path, trained_run):
        status, output = p5("inspect", source)
        (row,) = (line.split() for line in output.splitlines() if line.startswith("p5_rating"))
        assert status == 0 and row[1:4] == [
            f"{shop.manifest.counts[split]:,}" for split in ("train", "valid", "test")
        ]
        assert "p5_zeroshot" in output and "|user_" in output and "Leak audit" in output


def test_the_wheel_holds_the_tasks_and_gin_files(tmp_path):
    source = shutil.copytree(
        ROOT,
        tmp_path / "source",
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "out"),
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = (source / "dist").iterdir()
    names = set(zipfile.ZipFile(wheel).namelist())
    expected = {f"p5_jax/configs/{path.relative_to(ROOT / 'gin')}" for path in (ROOT / "gin").rglob("*.gin")}
    expected |= {f"p5_jax/tasks/{path.name}" for path in (ROOT / "tasks").glob("*.py")}
    assert names >= expected | {
        "p5_jax/prompts/p5.tsv",
        "p5_jax/evaluation/report.html",
        "p5_jax/data/explanation_words.txt",
    }
    assert {name.split("/")[0] for name in names} == {"p5_jax", wheel.name.split("-py3")[0] + ".dist-info"}
