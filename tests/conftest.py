import dataclasses
import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

from p5_jax.answers.answerer import Answerer
from p5_jax.api.train import train
from p5_jax.counts.neighbours import neighbours_of
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.data.synthetic import write_shop
from p5_jax.decoding.predictor import Predictor
from p5_jax.model.config import T5Config
from p5_jax.model.weights import AbstractModel
from p5_jax.offline import quiet_tensorflow
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.templates import SHIPPED_FILES
from p5_jax.runs.config import Recipe, TrainConfig
from p5_jax.training.setup import starting_model

# Compiling is most of the tests' time, and their models are too small for optimised code to repay it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if jax.__version_info__ < (0, 11):  # later ones abort at this flag
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# Most of the rest is tracing, which is slowed by noting each operation's source and by searching for garbage.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000)
quiet_tensorflow()
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

TINY = T5Config(width=32, heads=2, head_size=16, mlp_size=64, encoder_layers=1, decoder_layers=1)
ADDED = {"recency": True, "item_text": True, "item_shortcuts": True, "item_leads": True, "rating_prior": True}


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Shared by this session's workers and the commands that they start, and by nothing else."""
    own = tmp_path_factory.getbasetemp()
    session = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(session / "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture
def compilations():
    """Gains an entry for each program that is compiled or read from the cache during the test."""
    found = []

    def note(event, duration_secs, **_):
        if event.endswith("backend_compile_duration"):
            found.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield found
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parent.parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the published data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def shop_files(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"), users=80, items=40)


@pytest.fixture(scope="session")
def shop(shop_files, tmp_path_factory):
    reviews, items = shop_files
    return Dataset(prepare(reviews, tmp_path_factory.mktemp("data") / "shop", items=items).path)


@pytest.fixture(scope="session")
def make_recipe():
    """A tiny recipe. Each keyword goes to the config that has such a field."""

    def make(**changes):
        parts = {
            "model": dataclasses.replace(TINY, **ADDED),
            "prompts": PromptConfig(
                templates=SHIPPED_FILES,
                item_ids="tokens",
                lengths={"inputs": 128, "targets": 24},
                train_candidates=5,
                separators=(),
                rating_noise=False,
                every_prefix=True,
                vocabulary_size=700,
            ),
            "training": TrainConfig(
                steps=6, batch_size=8, eval_period=3, log_period=1, mesh=(1, 1, 1), validation_users=16
            ),
        }
        return Recipe(**parts).changed(**changes)

    return make


@pytest.fixture(scope="session")
def make_builder(shop, make_recipe):
    return lambda data=shop, **changes: ExampleBuilder.build(data, make_recipe(**changes).prompts)


@pytest.fixture(scope="session")
def make_model(make_recipe):
    """A model with every weight random, those that start at zero too, so that every part matters."""

    def make(builder, **changes):
        config, given = starting_model(recipe := make_recipe(**changes), builder)
        # The repeat terms are tested even where no user repeats.
        config = dataclasses.replace(config, item_repeats=recipe.model.item_repeats)
        abstract_model, rng = AbstractModel(config), np.random.default_rng(0)
        weights = {
            name: rng.normal(0, 0.2, shape.shape).astype(np.float32)
            for name, shape in abstract_model.shapes.items()
        }
        weights |= {name: value + 1 for name, value in weights.items() if name.endswith("norm.scale")}
        return abstract_model.model(jax.device_put(weights | given))

    return make


@pytest.fixture(scope="session")
def make_answerer(make_model):
    def make(builder, calibration=None, **changes):
        predictor = Predictor(make_model(builder, **changes))
        return Answerer(builder, predictor, lambda: neighbours_of(builder.data), calibration)

    return make


@pytest.fixture(scope="session")
def trained_run(shop, make_recipe, tmp_path_factory):
    recipe = make_recipe(steps=400, eval_period=200, log_period=20, learning_rate=5e-3, prior=True)
    return train(shop.path, tmp_path_factory.mktemp("runs") / "run", recipe).path


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled program holds memory maps, of which Linux gives a process 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 50_000:
        jax.clear_caches()
        gc.collect()
