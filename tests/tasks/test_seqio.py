import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.errors import P5Error
from p5_jax.feeds.feed import Feed
from p5_jax.model.config import ModelSpec
from p5_jax.prompts import examples
from p5_jax.runs.config import TrainConfig
from p5_jax.runs.run import Run
from p5_jax.tasks import P5FeatureConverter, add_token_features, register
from p5_jax.tasks.sources import TaskSource, task_sources

import seqio  # isort: skip  (after p5_jax.tasks, which keeps it off the network)
import tensorflow as tf  # isort: skip

LENGTHS = {"inputs": 128, "targets": 24}
FEATURES = ("inputs", *examples.beside_inputs(), "targets")


def as_tuples(block):
    return list(zip(*(map(tuple, block[name].tolist()) for name in FEATURES), strict=True))


def read(name, count=-1, **options):
    dataset = seqio.get_mixture_or_task(name).get_dataset(LENGTHS, seed=0, **options).take(count)
    return [tuple(tuple(example[name]) for name in FEATURES) for example in dataset.as_numpy_iterator()]


@pytest.fixture
def builder(make_builder):
    builder = make_builder(rates={"rating": 3})
    register(builder, seed=5)
    return builder


def seqio_feed(builder, name="p5", seed=5, cache_dir=None):
    config = TrainConfig(seed=seed, mixture=name, use_cached=cache_dir is not None)
    return Feed(builder, seed, task_sources(builder, config, [str(cache_dir)] if cache_dir else []))


@pytest.mark.parametrize("family", ["rating", "sequential", "explanation", "review", "direct", "request"])
def test_the_feed_has_the_examples_that_seqio_get_dataset_gives(make_builder, family):
    """Over two epochs, in another order."""
    builder = make_builder(families=(family,))
    fed = seqio_feed(builder).examples(0, 2 * len(builder.mixture.records(family, "train")))
    dataset = seqio.get_dataset("p5", LENGTHS, P5FeatureConverter(pack=False), "train", num_epochs=2, seed=0)
    names = [
        "encoder_input_tokens",
        "encoder_word_ids",
        "encoder_recency",
        "encoder_leaning",
        "decoder_target_tokens",
    ]
    theirs = [tuple(tuple(x[name][x[name] > 0]) for name in names) for x in dataset.as_numpy_iterator()]
    assert sorted(as_tuples(fed)) == sorted(theirs)


def test_our_mixture_gives_the_same_batches_with_and_without_seqio(builder):
    np.testing.assert_equal(seqio_feed(builder).batch(8, 3), Feed(builder, 5).batch(8, 3))


def test_the_feed_hides_the_gpus_unless_tensorflow_has_started(make_builder, monkeypatch):
    def refuse(*arguments):
        calls.append(arguments)
        raise RuntimeError("Visible devices cannot be modified after being initialized")

    calls = []
    monkeypatch.setattr(tf.config, "set_visible_devices", refuse)
    seqio_feed(make_builder(families=("rating",)))
    assert calls == [([], "GPU")]


@pytest.fixture
def cache_dir(tmp_path):
    yield tmp_path / "cache"
    seqio.set_global_cache_dirs([])


def write_cache(name, folder):
    """The training files of cache_tasks_main, without Beam: two shards, out of order."""
    task = seqio.get_mixture_or_task(name)
    records = list(task.preprocess_precache(task.source.get_dataset("train", seed=1)))
    (folder := folder / name).mkdir(parents=True)
    for shard in range(2):
        with tf.io.TFRecordWriter(f"{folder}/train.tfrecord-{shard:05d}-of-00002") as writer:
            for record in records[shard::2]:
                writer.write(seqio.dict_to_tfexample(record).SerializeToString())
    features = {name: {"shape": [], "dtype": "int64"} for name in records[0]}
    info = {"features": features, "num_shards": 2, "seqio_version": seqio.__version__}
    (folder / "info.train.json").write_text(json.dumps(info))
    (folder / "stats.train.json").write_text(json.dumps({"examples": len(records)}))
    (folder / "COMPLETED").touch()


def assert_cached_as_fresh(builder, seed, name, folder):
    fresh, cached = (seqio_feed(builder, name, seed, x).examples(0, 999) for x in (None, folder))
    assert as_tuples(cached) == as_tuples(fresh)
    options = {"shuffle": False, "num_epochs": 2, "shard_info": seqio.ShardInfo(1, 2)}
    found = read(name, use_cached=True, **options)
    assert found == read(name, **options) and found[: len(found) // 2] != found[len(found) // 2 :]


def test_the_cache_gives_the_same_examples_and_a_stale_one_is_refused(
    builder, make_builder, shop_files, cache_dir, tmp_path
):
    with pytest.raises(P5Error, match="no folder in --seqio_additional_cache_dirs holds p5_review"):
        seqio_feed(builder, "p5_review", 5, cache_dir)
    write_cache("p5_review", cache_dir)
    assert_cached_as_fresh(builder, 5, "p5_review", cache_dir)
    other = Dataset(prepare(shop_files[0], tmp_path / "data").path)  # as many records, but no titles
    with pytest.raises(P5Error, match=r"The cache of p5_review in .* is stale"):
        seqio_feed(make_builder(other), "p5_review", 5, cache_dir)


@pytest.mark.skipif(not importlib.util.find_spec("apache_beam"), reason="cache_tasks_main needs apache-beam")
def test_seqios_own_cache_job_works(builder, make_recipe, cache_dir, tmp_path):
    recipe = make_recipe(rates={"rating": 3})
    run = Run.create(tmp_path / "run", recipe, ModelSpec.of(recipe.model), builder, "")
    command = [sys.executable, "-m", "seqio.scripts.cache_tasks_main", "--module_import=p5_jax.tasks"]
    command += [
        f"--output_cache_dir={cache_dir}",
        "--min_shards=2",
        "--pipeline_options=--runner=FnApiRunner",
    ]
    environment = os.environ | {"P5_MODEL_DIR": str(run.path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert len(list(cache_dir.glob("p5_*/COMPLETED"))) == 6
    assert_cached_as_fresh(builder, 0, "p5_sequential", cache_dir)


def test_shards_are_disjoint_and_complete_in_every_epoch(builder):
    shards = [read("p5_review", num_epochs=2, shard_info=seqio.ShardInfo(index, 3)) for index in range(3)]
    assert sorted(example for shard in shards for example in shard) == sorted(read("p5_review", num_epochs=2))


def test_the_mixture_has_the_set_rates_and_no_zero_shot_task(builder):
    mixture, records = seqio.get_mixture_or_task("p5"), len(builder.data.rows("train"))
    rates = {task.name: mixture.get_rate(task) for task in mixture.tasks}
    assert len(rates) == 6 and (rates["p5_rating"], rates["p5_review"]) == (3 * records, records)
    assert set(seqio.get_mixture_or_task("p5_zeroshot").splits) == {"validation", "test"}


@pytest.mark.parametrize("pack", [True, False])
def test_the_converter_keeps_word_ids_beside_their_tokens(builder, pack):
    dataset = seqio.get_dataset("p5", LENGTHS, P5FeatureConverter(pack=pack), "train", seed=0, batch_size=20)
    batch = next(dataset.as_numpy_iterator())
    segments = batch["encoder_segment_ids"] if pack else np.sign(batch["encoder_input_tokens"])
    assert (segments.max() > 2) == pack
    for tokens, words, row in zip(
        batch["encoder_input_tokens"], batch["encoder_word_ids"], segments, strict=True
    ):
        for segment in range(1, row.max() + 1):
            assert (
                words[row == segment].tolist()
                == builder.vocabulary.starts_word(tokens[row == segment]).cumsum().tolist()
            )


def test_postprocessors_and_metrics_count_an_unparsable_answer_as_wrong(builder):
    task = seqio.get_mixture_or_task("p5_review")
    found = list(task.get_dataset(LENGTHS, "test", shuffle=False).as_numpy_iterator())
    vocabulary = task.output_features["targets"].vocabulary
    targets = [task.postprocess_fn(x["targets_pretokenized"], example=x, is_target=True) for x in found]
    perfect = [task.postprocess_fn(vocabulary.decode(x["targets"]), example=x) for x in found]
    (metric,) = task.predict_metric_fns
    scores = metric(targets, perfect)
    assert scores["rating/RMSE"] == 0 and scores["text/ROUGE-L"] == pytest.approx(100)
    assert metric(targets, [task.postprocess_fn("many", example=x) for x in found])["rating/MAE"] >= 2


def test_the_feed_takes_a_users_own_task_beside_ours(builder):
    def add_task(name, features, *more):
        seqio.TaskRegistry.add(
            name,
            seqio.FunctionDataSource(
                lambda split, shuffle_files, seed=None: tf.data.Dataset.from_tensors(
                    {"inputs": "what is next", "targets": "yes no"}
                ),
                ["train"],
            ),
            features,
            preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim, *more],
        )

    add_task("own", seqio.get_mixture_or_task("p5").output_features, add_token_features)
    seqio.MixtureRegistry.add("both", [("own", 1), ("p5_review", 3)])
    feed = seqio_feed(builder, "both")
    block = feed.examples(0, 4000)
    own = [
        i
        for i, tokens in enumerate(block["targets"].tolist())
        if builder.vocabulary.decode(tokens) == "yes no"
    ]
    assert len(own) / len(block["targets"]) == pytest.approx(0.25, abs=0.02)
    assert block["inputs_word_ids"].row(own[0]).tolist() == list(read("own")[0][1])
    assert block["inputs_word_ids"].row(own[0])[-1] == 4

    add_task("bytes", {side: seqio.Feature(seqio.ByteVocabulary()) for side in LENGTHS})
    with pytest.raises(P5Error, match="own SentencePiece vocabulary"):
        seqio_feed(builder, "bytes")
    with pytest.raises(P5Error, match="Did you mean p5_review"):
        seqio_feed(builder, "p5_reveiw")


def test_a_users_task_is_read_the_same_from_any_place(builder):
    texts = [f"number {n}" for n in range(3000)]
    task = seqio.Task(
        "numbers",
        seqio.FunctionDataSource(
            lambda split, shuffle_files, seed=None: tf.data.Dataset.from_tensor_slices(
                {"inputs": texts, "targets": texts}
            ),
            ["train"],
        ),
        {side: seqio.get_mixture_or_task("p5").output_features[side] for side in LENGTHS},
        preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
    )
    whole, source = (
        as_tuples(TaskSource(builder, task, TrainConfig()).between(0, 9000)),
        TaskSource(builder, task, TrainConfig()),
    )
    assert len(set(whole)) == 3000
    for start, stop in ((10, 20), (20, 2100), (7000, 9000), (2500, 2600)):
        assert as_tuples(source.between(start, stop)) == whole[start:stop]


@pytest.mark.parametrize("variable", ["P5_DATA_DIR", pytest.param("P5_MODEL_DIR", marks=pytest.mark.slow)])
def test_seqios_own_inspector_works(shop, trained_run, variable):
    command = [sys.executable, "-m", "seqio.scripts.inspect_tasks_main", "--module_import=p5_jax.tasks"]
    command += [
        "--noinspect_task_examples",
        "--print_length_statistics",
        "--length_example_count=20",
    ]
    environment = os.environ | {variable: str(shop.path if variable == "P5_DATA_DIR" else trained_run)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-2000:]
    for name in (
        "p5",
        "p5_rating",
        "p5_sequential",
        "p5_explanation",
        "p5_review",
        "p5_direct",
        "p5_zeroshot",
    ):
        assert f"* {name} Length Statistics *" in done.stdout
