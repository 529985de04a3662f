"""Lowers the jitted programs for a TPU and for a GPU, from shapes alone. Nothing is compiled or run."""

import functools
import re
import sys

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from p5_jax.decoding.predictor import Predictor
from p5_jax.feeds.sources import family_sources
from p5_jax.gin_files import recipe_names
from p5_jax.model.sharding import make_mesh
from p5_jax.ragged import Ragged
from p5_jax.runs.recipes import recipe
from p5_jax.training.job import TrainingJob

BACKENDS = {"tpu": "tpu", "cuda": "gpu"}
Jitted = type(jax.jit(abs))
platform_context = jax.make_user_context()  # keeps what is traced here apart from what a CPU runs


class Lowerer:
    """Takes a jitted function's place. A call lowers it for the platform, and returns zeros."""

    def __init__(self, jitted, platform, programs):
        self._jitted, self._platform, self._programs = jitted, platform, programs

    def lower(self, *args, **kwargs):
        return self._lowered(self._jitted.trace(*args, **kwargs))

    def __call__(self, *args, **kwargs):
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((args, kwargs))):
            return self._jitted(*args, **kwargs)
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.lower(*args, **kwargs).out_info)

    def _lowered(self, traced):
        lowered = traced.lower(lowering_platforms=(self._platform,))
        self._programs.setdefault(traced.fun_name, set()).add(lowered.as_text())
        return lowered


def put_shapes_too(device_put, tree, sharding=None):
    """jax.device_put takes only arrays."""

    def put(x):
        return x.update(sharding=sharding) if isinstance(x, jax.ShapeDtypeStruct) else device_put(x, sharding)

    return jax.tree.map(put, tree)


@pytest.fixture
def lower_all(shop, tmp_path, monkeypatch):
    """Gives the texts of a recipe's programs, by function."""

    def lower(platform, name, **changes):
        # No weights are needed, and a second layer would only repeat the first.
        sizes = {"encoder_layers": 1, "decoder_layers": 1, "pretrained": None, "vocabulary_size": 700}
        flan = {"gated": True, "tied_head": False} if "flan" in str(recipe(name).training.pretrained) else {}
        settings = recipe(name, **sizes, **flan, validation_users=4, **changes)
        sources = functools.partial(family_sources, seed=0)
        job = TrainingJob(shop, tmp_path / "run", settings, None, make_mesh(settings.training.mesh), sources)
        programs, jit = {}, jax.jit
        lowerer = functools.partial(Lowerer, platform=platform, programs=programs)
        for module in [x for name, x in sys.modules.items() if name.startswith("p5_jax.")]:
            for attribute in [name for name, x in vars(module).items() if isinstance(x, Jitted)]:
                monkeypatch.setattr(module, attribute, lowerer(getattr(module, attribute)))
        monkeypatch.setattr(jax, "jit", lambda *args, **kwargs: lowerer(jit(*args, **kwargs)))
        monkeypatch.setattr(jax, "device_put", functools.partial(put_shapes_too, jax.device_put))
        monkeypatch.setattr(jax, "default_backend", lambda: BACKENDS[platform])
        with platform_context(platform):
            job.create_or_check("")
            trainer = job.trainer()
            trainer.lower(job.length.rows, job.feed.widths)
            model = trainer.abstract_model.model(trainer.abstract_model.shapes)
            job.validation(model)
            examples = job.builder.fill("rating", np.arange(2), 0, 0, "valid").examples
            prompts = {name: x for name, x in examples.items() if name.startswith("inputs")}
            predictor = Predictor(model)
            predictor.generate(prompts, 32)
            predictor.likelihoods(prompts, Ragged.from_matrix(np.full((2, 3), 5), np.ones((2, 3), bool)))
        assert {"_updated", "summed_loss", "search", "greedy", "row_losses"} <= programs.keys()
        return {name: "\n".join(texts) for name, texts in programs.items()}

    return lower


def products(text):
    return re.findall(r"stablehlo\.dot_general.*", text)


def test_the_recipes_below_stand_for_all():
    """The others differ from one of these only in their sizes and their length of training."""
    assert sorted(recipe_names()) == ["base", "compact", "demo", "paper", "small"]
    for name, like in (("base", "small"), ("demo", "compact")):
        assert (recipe(name).model, recipe(name).prompts) == (recipe(like).model, recipe(like).prompts)


@pytest.mark.parametrize("platform", BACKENDS)
@pytest.mark.parametrize("name", ["compact", "small", "paper"])
def test_a_recipe_lowers_and_multiplies_in_bfloat16(lower_all, name, platform):
    programs = lower_all(platform, name)
    for function in ("_updated", "search", "greedy"):
        assert any("xbf16>, " in product for product in products(programs[function])), function
    assert not any(re.search("callback|xf64>", text) for text in programs.values())


def test_float32_is_never_multiplied_in_less(lower_all):
    changes = {"item_ids": "codes", "mesh": (1, 2, 2), "microbatches": 2}
    for function, text in lower_all("tpu", "compact", dtype="float32", **changes).items():
        assert "bf16" not in text
        assert not [x for x in products(text) if "[HIGHEST, HIGHEST]" not in x], function
        assert products(text) or function not in ("_updated", "search", "greedy")


def test_fused_attention_suits_cudnn(lower_all, monkeypatch):
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", lambda wanted: wanted == "9.0")
    # On several devices, the kernel is chosen only as the program is partitioned.
    assert "__cudnn$fmha" in lower_all("cuda", "compact", fused_attention=True, mesh=(1, 1, 1))["_updated"]
