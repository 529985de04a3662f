"""Baselines and the audit on published data, against figures measured apart from this code."""

import pytest

from p5_jax.answers.baselines import Baselines
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare
from p5_jax.evaluation.audit import audit, describe
from p5_jax.evaluation.eval_sets import eval_sets


def graded(builder, prompt):
    (one,) = eval_sets(builder, [builder.templates[prompt]], builder.data.rows("test"), "test", "all")
    return {name: outcomes[0].measure() for name, outcomes in one.baselines(Baselines(builder)).items()}


@pytest.fixture(scope="module")
def beauty(shared, tmp_path_factory):
    folder = shared / "p5" / "beauty"
    return Dataset(
        prepare(folder, tmp_path_factory.mktemp("beauty") / "data", items=folder / "items.csv").path
    )


@pytest.mark.slow
def test_the_rules_on_beauty(beauty, make_builder):
    found = {name: metrics["NDCG@10"] for name, metrics in graded(make_builder(beauty), "2-3").items()}
    assert found == pytest.approx({"popularity": 0.005, "rule A": 0.0529, "rule B": 0.0665}, abs=0.002)


@pytest.mark.slow
def test_the_audit_finds_the_leak_in_given_ids_and_none_in_digits(beauty, make_builder):
    given, digits = (audit(make_builder(beauty, item_ids=scheme)) for scheme in ("given", "digits"))
    assert given["number_arithmetic"]["NDCG@10"]["value"] == pytest.approx(0.0278, abs=0.0005)
    assert describe(given)[0].startswith("LEAKING") and describe(given)[1].endswith(": a leak.")
    assert describe(digits)[0].endswith(": no leak.")
    assert digits["held_out_pairs_in_training"] == {"sequential": 0, "direct": 0, "request": 0}
    assert digits["tied_in_time"] == pytest.approx(9719 / 22363)


@pytest.mark.slow
def test_rating_baselines_on_musical_instruments(shared, tmp_path, make_builder):
    data = Dataset(
        prepare(shared / "amazon2014" / "reviews_Musical_Instruments_5.json.gz", tmp_path / "data").path
    )
    found = {name: metrics["RMSE"] for name, metrics in graded(make_builder(data), "4-2").items()}
    assert found.pop("ridge on TF-IDF") < 0.833 + 0.005
    assert found == pytest.approx({"mean": 0.990, "user and item biases": 0.961}, abs=0.002)
