"""What validation decides, from outcomes that the test sets."""

import itertools

import numpy as np
import pytest

from p5_jax.answers.calibration import Calibration
from p5_jax.answers.metrics import Outcomes
from p5_jax.runs.loaded import LoadedRun
from p5_jax.training import validation
from p5_jax.training.calibrate import Calibrator, trial
from p5_jax.training.log import read_log


@pytest.fixture
def calibrate(make_builder, make_answerer, shop, monkeypatch):
    """The calibration of a run with one prompt, whose systems get these metrics in turn."""

    def run(prompt, *metrics):
        turns, rows = itertools.cycle(metrics), shop.rows("valid")[:8]
        monkeypatch.setattr(Outcomes, "measure", lambda _: next(turns))
        builder = make_builder(prompts=[prompt])
        return Calibrator(make_answerer(builder, trial(builder, True)), rows, rows).calibrate()

    return run


def test_the_prior_is_on_only_where_it_gains(calibrate):
    calibration = calibrate("2-3", *({"NDCG@10": x} for x in (0.1, 0.09, 0.08, 0.2)))
    assert (list(calibration.prior_weights), list(calibration.prior)) == (["hidden", "kept"], ["kept"])
    assert calibration.hide_seen  # no target is a repeat, so keeping seen items gained by noise alone
    assert [list(calibrate("1-6", {"RMSE": 1}, {"RMSE": x}).prior) for x in (0.9, 1.1)] == [["rating"], []]


@pytest.mark.parametrize(
    ("rouge", "distinct", "is_own"), [(20, 0.7, True), (9, 0.9, False), (20, 0.05, False)]
)
def test_rouge_alone_does_not_beat_quoting(calibrate, rouge, distinct, is_own):
    calibration = calibrate("4-1", {"ROUGE-L": rouge, "distinct": distinct}, {"ROUGE-L": 10, "distinct": 0.9})
    assert calibration.own_text == {"summary": is_own}


def test_a_checkpoint_holds_its_calibration_and_the_log_shows_it(trained_run):
    loaded = LoadedRun(trained_run)
    (line,) = (line for line in read_log(trained_run) if line["step"] == loaded.step)
    weights = loaded.checkpoint.calibration.prior_weights
    assert set(weights) == {"hidden", "kept", "listed", "blind", "rating"}
    assert all(line[f"prior/{mode}/{term}"] == x for mode in weights for term, x in weights[mode].items())


def test_families_weigh_by_their_targets_and_not_by_their_windows(make_builder, make_model, monkeypatch):
    builder = make_builder(prompts=["2-3", "4-2"], share_prefixes=True, rates={"sequential": 2})
    monkeypatch.setattr(validation, "_loss", lambda _, batch, item_slots: batch["inputs_segments"].sum())
    figures, _ = validation.Validation(builder, 16, False, Calibration())(
        make_model(builder), losses_only=True
    )
    rows, losses = builder.data.rows("train"), [figures[f"valid/loss/{x}"] for x in ("sequential", "review")]
    targets = [2 * (len(rows) - builder.data.num_users), builder.mixture.rates["review"]]
    assert builder.mixture.rates["sequential"] < targets[0] / 2 and losses[0] != losses[1]
    assert figures["valid/loss"] == pytest.approx(np.average(losses, weights=targets))
