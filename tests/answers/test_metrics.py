import numpy as np
import pytest
import sacrebleu
from rouge_score import rouge_scorer

from p5_jax.answers.metrics import Outcomes, ranks, rating_errors, text_columns
from p5_jax.decoding.predictor import Ranking


@pytest.mark.parametrize("seed", range(3))
def test_ranking_metrics_agree_with_trec_eval(seed):
    pytrec_eval = pytest.importorskip("pytrec_eval")  # it has no wheel for Linux on ARM
    rng = np.random.default_rng(seed)
    items = np.argsort(rng.random((300, 40)))[:, :25]
    scores, targets = rng.normal(size=items.shape), rng.integers(40, size=300)
    ours = Outcomes(np.arange(300), {"rank": ranks(Ranking(items, scores), targets)}).measure()
    relevant = {str(user): {str(target): 1} for user, target in enumerate(targets)}
    run = {
        str(user): dict(zip(map(str, items[user]), scores[user].tolist(), strict=True)) for user in range(300)
    }
    theirs = (
        pytrec_eval.RelevanceEvaluator(relevant, {"ndcg_cut.1,5,10", "success.1,5,10"}).evaluate(run).values()
    )
    for k in (1, 5, 10):
        assert ours[f"NDCG@{k}"] == pytest.approx(np.mean([user[f"ndcg_cut_{k}"] for user in theirs]))
        assert ours[f"HR@{k}"] == pytest.approx(np.mean([user[f"success_{k}"] for user in theirs]))


def test_ties_and_scores_that_are_no_numbers_count_against_the_target():
    scores = np.array([[1, 1, 1, 0], [np.nan, 2, 1, 0], [2, np.nan, 1, 0], [-np.inf, 2, 1, 0]])
    assert ranks(Ranking(np.tile(np.arange(4), (4, 1)), scores), np.zeros(4, int)).tolist() == [3, 0, 2, 0]


def test_an_unparsable_rating_is_as_wrong_as_the_scale_allows():
    errors = rating_errors(np.array([4.5, np.nan, np.nan]), np.array([5.0, 5, 2]), (1, 2, 3, 4, 5))
    assert errors.tolist() == [-0.5, -4, 3]
    assert Outcomes(np.arange(3), {"error": errors}).measure() == pytest.approx(
        {"RMSE": (25.25 / 3) ** 0.5, "MAE": 2.5}
    )


def test_text_metrics_are_the_libraries_own():
    answers = ["the strings sound very bright and clear.", "good", "good", "", "It holds the guitar well"]
    references = [
        "the strings sound very bright today.",
        "a good pick",
        "bad",
        "fine",
        "it holds the guitar well enough",
    ]
    ours = Outcomes(np.arange(5), text_columns(answers, references)).measure()
    assert 0 < ours["BLEU-4"] == pytest.approx(sacrebleu.corpus_bleu(answers, [references]).score)
    scorer = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL"])
    for name in "12L":
        theirs = [
            scorer.score(*pair)[f"rouge{name}"].fmeasure for pair in zip(references, answers, strict=True)
        ]
        assert ours[f"ROUGE-{name}"] == pytest.approx(100 * np.mean(theirs))
    assert ours["distinct"] == 4 / 5
    assert text_columns(["очень хорошо"], ["очень хорошо"])["rouge"].tolist() == [[1, 1, 1]]


def test_coverage_counts_distinct_recommended_items():
    columns = {"top": np.array([[0, 1], [1, 7], [1, -1]]), "catalogue": np.array(10)}
    assert Outcomes(np.arange(3), columns).measure() == {"coverage": 0.3}


def test_intervals_match_the_binomial_and_resample_whole_users():
    correct = np.arange(2000) % 5 == 0
    margin = 1.96 * (0.2 * 0.8 / 2000) ** 0.5
    for copies in (1, 9):  # nine copies of each user's record are no more evidence
        figure = Outcomes(np.arange(2000).repeat(copies), {"correct": correct.repeat(copies)}).figures()[
            "accuracy"
        ]
        assert figure["value"] == pytest.approx(0.2)
        assert figure["high"] - figure["low"] == pytest.approx(2 * margin, rel=0.15)
