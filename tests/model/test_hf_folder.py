"""What `p5 convert --to hf` writes, loaded by transformers. The weights are random."""

import dataclasses
import json
import re

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

from p5_jax.answers.calibration import Calibration
from p5_jax.api.convert import to_run
from p5_jax.cli.main import main
from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.formats import hf_folder, hf_tokenizer
from p5_jax.model.loss import summed_loss
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.model.weights import weights_of
from p5_jax.prompts import examples
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.item_ids import Codes
from p5_jax.runs.checkpoints import Checkpoint, Checkpoints
from p5_jax.runs.loaded import LoadedRun
from p5_jax.runs.run import Run

torch = pytest.importorskip("torch")
import transformers  # noqa: E402

NO_ADDITIONS = {"item_ids": "digits", "recency": False, "rating_prior": False, "separators": (",",)}
CAUSAL = {"share_prefixes": True, "item_repeats": True}
RUNS = {
    "plain": NO_ADDITIONS | {"word_embeddings": "off"},
    "digits": {"item_ids": "digits", "separators": (",",), "tied_head": False, "gated": True},
    "tokens": {"item_ids": "tokens", "item_leads": True, "item_width": 32},
    "codes": {"item_ids": "codes", "tied_head": False, "item_width": 40} | CAUSAL,
    "causal": CAUSAL | {"item_ids": "tokens", "times": True, "item_width": 48},
}


@pytest.fixture(autouse=True)
def copied_code_stays_here(tmp_path_factory, monkeypatch):
    cache = str(tmp_path_factory.getbasetemp() / "modules")
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", cache)


def batch_of(builder):
    block = examples.stack([builder.fill(f, np.arange(6), 0, 0).examples for f in builder.mixture.rates])
    batch = {name: feature.padded() for name, feature in block.items() if "prefixes" not in name}
    if "inputs_wait" in batch:  # the export takes no request's time
        batch["inputs_wait"] = np.sign(batch["inputs_wait"])
    return batch | {f"{side}_segments": np.sign(batch[side]) for side in ("inputs", "targets")}


def run_card(folder):
    (code,) = re.findall(r"```python\n(.*?)\n```", (folder / "README.md").read_text(), re.DOTALL)
    exec(code.replace('"FOLDER"', repr(str(folder))), found := {})
    return found


@pytest.mark.parametrize("name", RUNS)
def test_logits_agree_and_the_card_generates(name, make_builder, make_model, tmp_path):
    builder = make_builder(**RUNS[name])
    if name == "codes":  # so few items would make one group
        clusters = np.random.default_rng(0).choice([0, 3, 31, 64, 65, 100], builder.data.num_items)
        ids = Codes(builder.data, number=builder.vocabulary.item_ids.numbers, cluster=clusters)
        vocabulary = dataclasses.replace(builder.vocabulary, item_ids=ids)
        builder = ExampleBuilder(builder.data, vocabulary, builder.templates, builder.config)
    model, batch = make_model(builder, **RUNS[name]), batch_of(builder)
    hf_folder.write(tmp_path, model, builder, builder.templates["2-14"], 0, [], False)
    card = run_card(tmp_path)
    theirs, real = card["model"], batch["targets"] > 0
    assert (type(theirs) is transformers.T5ForConditionalGeneration) == (name == "plain")
    assert (tmp_path / "modeling_p5.py").exists() == (name != "plain")

    @jax.jit
    def ours(model):
        hidden = model(batch, model.item_vectors(), Dropout())
        return model.t5.logits(hidden), summed_loss(model, batch, 1)

    logits, loss = ours(model)
    arguments = {"input_ids": batch["inputs"], "attention_mask": batch["inputs_segments"]}
    if name != "plain":
        arguments |= {
            x: batch[f"inputs_{x}"] for x in ("recency", "leaning", "delay") if f"inputs_{x}" in batch
        }
    labels = torch.tensor(np.where(real, batch["targets"], -100)).long()
    found = theirs(**{k: torch.tensor(x).long() for k, x in arguments.items()}, labels=labels).logits.detach()
    text = model.item_marker  # the marker's logit is shared out among the items
    np.testing.assert_allclose(found[..., :text][real], logits[..., :text][real], atol=2e-4)
    np.testing.assert_allclose(found[..., text:].logsumexp(-1)[real], logits[..., text][real], atol=2e-4)
    their_losses = torch.nn.functional.cross_entropy(found.transpose(1, 2), labels, reduction="none")
    assert (their_losses.sum(1).numpy() / real.sum(1)).sum() == pytest.approx(float(loss), rel=1e-5)

    # With a cache and beams, `generate` scores its answers as one pass over them does.
    inputs, first = card["inputs"], model.spec.vocab_size
    allowed = list(range(first, first + 20) if model.item_head else range(3, 23))
    beams = theirs.generate(
        **inputs,
        num_beams=3,
        num_return_sequences=3,
        max_new_tokens=3,
        length_penalty=0.0,
        prefix_allowed_tokens_fn=lambda *_: allowed,
        return_dict_in_generate=True,
        output_scores=True,
    )
    answers = beams.sequences[:, 1:].contiguous()
    again = theirs(**{k: x.expand(3, -1) for k, x in inputs.items()}, labels=answers).logits.detach()
    scores = again.log_softmax(-1).gather(2, answers[..., None]).sum((1, 2))
    np.testing.assert_allclose(beams.sequences_scores, scores, rtol=1e-4)
    assert len(card["answers"]) == 5

    exact = theirs(**inputs, labels=answers[:1]).logits.softmax(-1)
    for dtype in (torch.bfloat16, torch.float16):
        half = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            tmp_path, trust_remote_code=True, dtype=dtype
        )
        rough = half(**inputs, labels=answers[:1]).logits.float().softmax(-1)
        assert (rough - exact).abs().sum(-1).max() < 0.2


@pytest.mark.parametrize("name", ["digits", "causal"])
def test_prompts_are_encoded_as_in_training(name, make_builder, make_model, shop, tmp_path):
    builder = make_builder(**RUNS[name], max_history=3)
    hf_folder.write(
        tmp_path, make_model(builder, **RUNS[name]), builder, builder.templates["2-14"], 0, [], True
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path, trust_remote_code=True)
    items, users = (pq.read_table(tmp_path / f"{table}.parquet").to_pydict() for table in ("items", "users"))
    assert items["item_id"] == shop.items["item_id"].to_pylist()
    texts = json.loads((tmp_path / "prompts.json").read_text())
    records = builder.sampler.plain(shop.rows("test")[:20])
    histories = [[items["item_number"][item] for item in history] for history in records.history.tolist()]
    pairs = list(zip(records.user, records.item, strict=True))
    leanings = [users["leaning"][user] + items["leaning"][item] for user, item in pairs]
    for prompt, given in (
        ("2-3", {"histories": histories, "times": records.times.tolist()}),
        ("1-1", {"leanings": leanings}),
    ):
        fields = [{"user": users["user"][user], "item": items["item"][item]} for user, item in pairs]
        filled = [texts[prompt]["input"].format(**x, history="{history}") for x in fields]
        found = model.encode_prompts(tokenizer, filled, **given)
        expected = builder.inputs(builder.template(prompt), records)[0]
        np.testing.assert_array_equal(found["input_ids"], expected["inputs"].padded())
        for feature in ("recency", "leaning", "delay")[: 2 + builder.vocabulary.has_times]:
            np.testing.assert_array_equal(found[feature], expected[f"inputs_{feature}"].padded())


@pytest.mark.parametrize("learnt", [True, False])
def test_the_tokenizer_agrees(learnt, shop, make_recipe, tmp_path):
    given = None if learnt else Pretrained(T5_SMALL).tokenizer()
    vocabulary = ExampleBuilder.build(shop, make_recipe().prompts, given).vocabulary
    (tmp_path / "tokenizer.json").write_text(json.dumps(hf_tokenizer.description(vocabulary)))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(hf_tokenizer.settings(vocabulary)))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    texts = [
        *filter(None, shop.column("review").to_pylist()),
        " Crème  brûlée, 4.5\tstars ﬁ 很好 🙂 ",
        "user_1207",
    ]
    assert theirs(texts)["input_ids"] == examples.with_end([vocabulary.tokenizer.encode(texts)]).tolist()
    assert theirs.decode(theirs.encode(texts[0]), skip_special_tokens=True) == texts[0]
    item = vocabulary.tokenizer.size + 3
    assert theirs.encode(vocabulary.decode([item])) == [item, 1] and len(theirs) == item - 3 + shop.num_items


def save_run(folder, recipe, model, builder, **calibration):
    run = Run.create(folder, recipe, model.spec, builder, "")
    with Checkpoints(run, writing=True) as checkpoints:
        checkpoints.save(
            {"weights": weights_of(model)}, Checkpoint({"step": 7, "examples": 0}, Calibration(**calibration))
        )


def test_whole_words_come_back_and_are_all_that_plain_t5_lacks(
    make_recipe, make_builder, make_model, shop, tmp_path
):
    builder = make_builder(**NO_ADDITIONS)
    model, batch = make_model(builder, **NO_ADDITIONS), batch_of(builder)
    hf_folder.write(tmp_path, model, builder, builder.templates["2-14"], 0, [], False)
    _, report = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"]
    assert set(report["unexpected_keys"]) == {"encoder.whole_word_embeddings.weight", "encoder.starts_word"}
    (tmp_path / "spiece.model").unlink()  # as with T5X, the vocabulary then comes from a run
    save_run(tmp_path / "first", make_recipe(**NO_ADDITIONS), model, builder)
    back = LoadedRun(
        to_run(tmp_path, shop.path, tmp_path / "run", initial_run_dir=tmp_path / "first").path
    ).model()
    logits = jax.jit(lambda model: model.t5.logits(model(batch, None, Dropout())))
    np.testing.assert_allclose(
        logits(back)[batch["targets"] > 0], logits(model)[batch["targets"] > 0], atol=2e-4
    )


def test_the_command_says_what_is_left_out_and_keeps_users_out(
    make_recipe, make_builder, make_model, shop, tmp_path, capsys
):
    wording = "``` <script>x</script> [a](b) '\\ {history}"
    (tmp_path / "own.tsv").write_text(f"id\tfamily\tinput\ttarget\n# a\tmine\t{wording}\t{{item_number}}\n")
    changes = {"templates": (str(tmp_path / "own.tsv"),)}
    builder = make_builder(**changes)
    figures = {"prior_weights": {"hidden": {"model": 1.0}}, "prior_modes": ["hidden"]}
    save_run(tmp_path / "run", make_recipe(**changes), make_model(builder), builder, **figures)
    command, out = ["convert", str(tmp_path / "run"), "--to=hf", f"--out={tmp_path / 'hf'}"], tmp_path / "hf"
    assert main(command) == 0 and "The prior" in capsys.readouterr().out
    card = (out / "README.md").read_text()
    assert "The prior" in card and "step 7" in card
    assert "<script>" not in MarkdownIt().render(card) and run_card(out)["text"] == wording
    private = [*shop.users["user_id"].to_pylist(), shop.column("review").drop_null()[0].as_py()]
    for path in out.iterdir():
        content = (
            str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()
        )
        assert not any(text.encode() in content for text in private), path.name

    with pytest.raises(P5Error, match="Use its run instead"):
        Pretrained(str(out)).spec(T5Config())
    for flags, cause in (
        ([], "already exists"),
        (["--checkpoint=3"], "no checkpoint 3"),
        (["--gin.X=1"], "--to run"),
    ):
        assert main([*command, *flags]) == 2 and cause in capsys.readouterr().err
