"""Top-20 lists and greedy text. Prompts are filled and sorted by length before the peers' clocks start."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers

import p5_jax
from benchmarks.speed.bench import Bench, forward_flops, seconds
from p5_jax.answers.all_items import BEAMS
from p5_jax.answers.answerer import Answerer
from p5_jax.counts.neighbours import neighbours_of
from p5_jax.data.dataset import Dataset
from p5_jax.decoding.predictor import Predictor
from p5_jax.model.weights import AbstractModel
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.tokenizer import EOS
from p5_jax.ragged import Ragged
from p5_jax.runs.config import Recipe
from p5_jax.training import setup


def top(bench: Bench, data: str, model: str, run: str | None) -> None:
    count = bench.count(256)
    answerer, prompts = _ours(data, p5_jax.recipe("paper", pretrained=model), "2-3", count)
    ours = bench.ours(lambda: _top(answerer, prompts), count)
    ids, inputs = answerer.builder.vocabulary.bare_items, prompts["inputs"]
    children: dict[tuple[int, ...], set[int]] = {}
    for tokens in ids.tolist():
        for place, token in enumerate([*tokens, EOS]):
            children.setdefault(tuple(tokens[:place]), set()).add(token)
    allowed = {prefix: sorted(tokens) for prefix, tokens in children.items()}
    options = {
        "num_beams": BEAMS,
        "num_return_sequences": BEAMS,
        "max_new_tokens": int(ids.lengths.max()) + 1,
    }
    options["prefix_allowed_tokens_fn"] = lambda _, sent: allowed.get(tuple(sent[1:].tolist()), [0])
    some = inputs.take(
        np.argsort(inputs.lengths)[:: max(count // 256, 8) if count >= 64 else 1]
    )  # it is too slow for all
    peers = bench.with_onednn(
        "transformers with a trie",
        lambda: _transformers(bench, model, some, 64 if bench.gpu else 4, options, {}),
    )
    # With no trie, untuned weights would write on and on, so they stop where the usual ID would.
    free = {
        "beam_size": BEAMS,
        "num_hypotheses": BEAMS,
        "max_decoding_length": int(np.median(ids.lengths)) + 1,
    }
    translated = (
        {} if bench.gpu else _ctranslate2(bench, model, answerer, inputs, free, ("float32", "int8"), 8)
    )
    levels = answerer.trie("item_number").levels
    beams = [1] + [min(BEAMS, len(level.token)) for level in levels[:-1]]
    logits = sum(beam * len(level.vocabulary) for beam, level in zip(beams, levels, strict=True))
    flops = forward_flops(
        answerer.predictor.model.spec, inputs.lengths, np.array(sum(beams)), np.array(logits)
    )
    bench.show(f"Top 20, digits, {inputs.lengths.mean():.0f} input tokens", ours, peers | translated, flops)

    answerer, prompts = _ours(data, p5_jax.recipe("small", pretrained=model, dtype="auto"), "2-3", count)
    ours, lengths = (
        bench.ours(lambda: _top(answerer, prompts), count),
        prompts["inputs"].lengths,
    )
    flops = forward_flops(answerer.predictor.model.spec, lengths, np.array(1), np.array(len(ids)))
    bench.show(f"Top 20, tokens, {lengths.mean():.0f} input tokens", ours, translated or peers, flops)
    if run:
        with tempfile.TemporaryDirectory() as out:
            command = [
                Path(sys.executable).with_name("p5"),
                "infer",
                f"--gin.MODEL_DIR={run}",
                f"--gin.INFER_OUTPUT_DIR={out}",
            ]
            taken = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
        bench.show("p5 infer, as a whole process", Dataset(Path(run) / "data").num_users / taken, translated)


def greedy(bench: Bench, data: str, recipe: Recipe, prompt: str) -> None:
    """Beside a recipe that rounds to bfloat16, the peer is tried in that too."""
    model, mixed = str(recipe.training.pretrained), recipe.model.dtype == "mixed"
    answerer, prompts = _ours(data, recipe.changed(word_embeddings="off"), prompt, bench.count(256))
    inputs, length = prompts["inputs"], answerer.builder.config.lengths["targets"]
    ours, answers = (
        bench.ours(lambda: answerer.predictor.generate(prompts, length), len(inputs)),
        answerer.predictor.generate(prompts, length),
    )
    rows, theirs = 2048 if bench.gpu else 64, {}
    peers = bench.with_onednn(
        "transformers", lambda: _transformers(bench, model, inputs, rows, {"max_new_tokens": length}, theirs)
    )
    if mixed and not bench.gpu:
        peers["transformers, in bfloat16 on oneDNN"] = _transformers(
            bench, model, inputs, rows, {"max_new_tokens": length}, {}, True
        )
    if not bench.gpu:
        options = {"beam_size": 1, "max_decoding_length": length}
        peers |= _ctranslate2(bench, model, answerer, inputs, options, ("float32",), 64)
    written = np.minimum([len(answer) + 1 for answer in answers], length)
    flops = forward_flops(
        answerer.predictor.model.spec,
        inputs.lengths,
        written,
        written * answerer.predictor.model.spec.vocab_size,
    )
    same = np.mean([answer == theirs[index] for index, answer in enumerate(answers)])
    bench.show(
        f"Greedy, {model}, {written.mean():.0f} tokens written, {same:.0%} as transformers writes",
        ours,
        peers,
        flops,
        mixed,
    )


def _top(answerer: Predictor, prompts: Examples) -> None:
    answerer.predictor.search(
        prompts, answerer.trie("item_number"), BEAMS, [Ragged.repeat([], len(prompts["inputs"]))]
    )


def _ours(data: str, recipe: Recipe, prompt: str, count: int) -> tuple[Answerer, Examples]:
    builder = setup.new_builder(Dataset(data), recipe)
    config, weights = setup.starting_model(recipe, builder)
    abstract_model, template, rows = (
        AbstractModel(config),
        builder.templates[prompt],
        builder.data.rows("test"),
    )
    predictor = Predictor(
        abstract_model.model(jax.jit(lambda given: abstract_model.initial(0) | given)(weights))
    )
    records = builder.sampler.plain(np.resize(rows[builder.mixture.suits(template, rows, "test")], count))
    return Answerer(builder, predictor, lambda: neighbours_of(builder.data)), builder.inputs(
        template, records
    )[0]


def _transformers(
    bench: Bench,
    name: str,
    inputs: Ragged,
    rows: int,
    options: dict[str, Any],
    answers: dict[int, list[int]],
    bfloat16: bool = False,
) -> float:
    """The rate. What it writes goes into `answers`, by the input's number."""
    model = transformers.T5ForConditionalGeneration.from_pretrained(
        name, dtype=torch.bfloat16 if bench.gpu or bfloat16 else torch.float32
    )
    model, order = model.to(bench.device).eval(), np.argsort(inputs.lengths)

    def generate(order: np.ndarray) -> None:
        for part in np.array_split(order, -(-len(order) // rows)):
            tokens = torch.from_numpy(inputs.take(part).padded()).long().to(bench.device)
            with torch.inference_mode():
                found = model.generate(tokens, attention_mask=tokens > 0, **options).cpu().numpy()
            answers.update(zip(part, (row[row > EOS].tolist() for row in found), strict=False))

    return bench.peer(lambda: generate(order), len(order), lambda: generate(order[:1]))


def _ctranslate2(
    bench: Bench,
    name: str,
    answerer: Answerer,
    inputs: Ragged,
    options: dict[str, Any],
    types: tuple[str, ...],
    rows: int,
) -> dict[str, float]:
    import ctranslate2

    spellings, rates = answerer.builder.vocabulary.tokenizer.spellings, {}
    texts = [[spellings[token] for token in row] for row in inputs.tolist()]
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        for kind in types:
            translator = ctranslate2.Translator(folder, compute_type=kind, intra_threads=bench.cores)

            def work(count: int, translator: Any = translator) -> Callable[[], Any]:
                return lambda: translator.translate_batch(texts[:count], max_batch_size=rows, **options)

            rates[f"CTranslate2 {kind}"] = bench.peer(work(len(texts)), len(texts), work(1))
    return rates
