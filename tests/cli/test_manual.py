"""Runs the manual's commands and examples, on a few made-up MovieLens rows and a shrunken model."""

import argparse
import functools
import importlib
import random
import re
import shlex
from pathlib import Path

import pytest

import p5_jax
from p5_jax.cli.main import main
from p5_jax.gin_files import Bindings
from p5_jax.runs import recipes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SHRUNKEN = {"width": 16, "heads": 1, "head_size": 16, "mlp_size": 16, "encoder_layers": 1}


def blocks(page, language=""):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for kind, text in found if kind == language]


def commands(page):
    lines = "".join(blocks(page)).replace("\\\n", " ").splitlines()
    return [
        shlex.split(re.sub(r" \[--.*?\]", "", line), comments=True)[1:]
        for line in lines
        if line.strip().startswith("p5 ")
    ]


@pytest.fixture
def movielens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, genres = random.Random(0), ("Comedy", "Animation|Comedy", "Drama")
    Path("movies.csv").write_text(
        "movieId,title,genres\n" + "".join(f"{n},Story {n} (1995),{genres[n % 3]}\n" for n in range(1, 81))
    )
    rows = [
        f"{user},{movie},{rng.randint(1, 5)},{10**9 + day * 86400}\n"
        for user in range(1, 21)
        for day, movie in enumerate(
            rng.sample(range(4 * user - 3, 4 * user + 1), 4) + rng.sample(range(1, 81), 2)
        )
    ]
    Path("ratings.csv").write_text("userId,movieId,rating,timestamp\n" + "".join(rows))


def test_the_readme_and_the_pages_on_decoding_and_python(movielens, monkeypatch, capsys):
    small = [f"--gin.T5Config.{name}={size}" for name, size in SHRUNKEN.items()] + [
        "--gin.TRAIN_STEPS=2",
        "--gin.MESH=1,1,1",
    ]
    extra = {"train": small, "eval": ["--gin.PROMPTS=2-3"]}
    names = {
        "RUN": "out/run",
        "DATA": "out/data",
        "user_c17": "user_1",
        "item_sku-4": "item_4",
        "item_sku-90": "item_9",
    }
    listed = [
        command
        for page in (PAGES[0], ROOT / "docs/decoding.md", ROOT / "docs/requests.md")
        for command in commands(page)
    ]
    assert len(listed) > 10
    for command in listed:
        words = [re.sub(r"(?<![\w.])[\w-]+", lambda word: names.get(word[0], word[0]), x) for x in command]
        if "review" not in " ".join(words) and words[0] != "serve":  # MovieLens has none; serve never ends
            assert main(words + extra.get(words[0], [])) == 0, capsys.readouterr().err

    Path("out").rename("earlier")
    shrunken = functools.partial(recipes.recipe, **SHRUNKEN, steps=2, mesh=(1, 1, 1))
    monkeypatch.setattr(p5_jax, "recipe", shrunken)
    scope = {}
    for block in blocks(ROOT / "docs/python.md", "python"):
        exec(block, scope)
    assert scope["results"]["headline"]["sequential"]["metric"] == "NDCG@10"
    assert scope["recommender"].rank("1", ["new"]).items == ["new"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_macro_and_link_exists(page):
    macros = Bindings("".join(x.read_text() for x in (ROOT / "gin").glob("*.gin"))).used_macros
    for name, *words in commands(page):
        parser = argparse.ArgumentParser(allow_abbrev=False)
        importlib.import_module(f"p5_jax.cli.{name}").add_arguments(parser)
        args = parser.parse_args([re.sub(r"^--gin\.", "--gin=", word) for word in words if word != "..."])
        assert {
            flag.split("=")[0] for flag in getattr(args, "gin", []) if "." not in flag.split("=")[0]
        } <= macros
        assert all((ROOT / "gin" / file).is_file() for file in getattr(args, "gin_file", []))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], anchor
