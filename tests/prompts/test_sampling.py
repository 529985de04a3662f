import numpy as np
import pytest
from scipy.stats import chisquare

from p5_jax import keyed_random
from p5_jax.data.dataset import TRAIN
from p5_jax.errors import P5Error
from p5_jax.prompts.sampling import Sampler
from p5_jax.prompts.scale import Scale

STARS = Scale((1.0, 2.0, 3.0, 4.0, 5.0))


def test_candidates_are_the_target_and_distinct_unmet_items(shop):
    sampler = Sampler(shop, STARS)
    cases = sampler.plain(shop.rows("test"))
    for count in (10, 100):
        lists = sampler.candidates(cases, "test", count).tolist()
        for user, target, listed in zip(cases.user, cases.item, lists, strict=True):
            met = set(shop.item[shop.user == user])
            assert set(listed) & met == {target}
            assert len(set(listed)) == len(listed) == min(count, shop.num_items - len(met) + 1)
        assert sampler.candidates(cases.take(slice(5, 8)), "test", count).tolist() == lists[5:8]


def test_training_negatives_are_uniform_and_include_held_out_items(shop):
    sampler, row = Sampler(shop, STARS), 0
    cases = sampler.plain(np.full(4000, row), keyed_random.fold(0, np.arange(4000)))
    lists = sampler.candidates(cases, "train", 5).padded()
    counts = np.bincount(lists.ravel(), minlength=shop.num_items)
    unmet = np.setdiff1d(np.arange(shop.num_items), shop.item[: shop.train_end[0]])
    assert shop.item[shop.offsets[1] - 1] in unmet
    assert chisquare(counts[unmet]).pvalue > 0.001
    assert chisquare((lists == shop.item[row]).sum(0)).pvalue > 0.001


def test_the_papers_sequential_draw(shop):
    user = int(np.argmax(np.diff(shop.offsets)))
    first, n = shop.offsets[user], np.diff(shop.offsets)[user]
    cases = Sampler(shop, STARS).paper_draw(
        "sequential", np.full(500, first + n - 3), keyed_random.fold(0, np.arange(500))
    )
    starts, ends = cases.history.starts - first + 1, cases.row - first  # counted from 1, as the paper does
    assert set(zip(starts, ends, strict=True)) == {(s, e) for s in (1, 2, 3) for e in range(n - 5, n - 2)}
    assert (cases.history.lengths == ends - starts + 1).all()


def test_yes_no_prompts_show_a_wrong_item_or_rating_half_the_time(make_builder):
    builder = make_builder()
    true = builder.sampler.plain(builder.data.rows("train"))
    for prompt, name in (("5-1", "item"), ("1-3", "rating")):
        shown = builder.sampler.for_template(true, builder.templates[prompt], "train", 5)
        assert ((getattr(shown, name) == getattr(true, name)) == shown.truth).all()
        assert shown.truth.mean() == pytest.approx(0.5, abs=0.06)


def test_rating_noise_is_the_papers():
    keys = keyed_random.fold(0, np.arange(20_000))
    for stars, mean, deviation in ((1, 1.2, 0.1), (3, 2.95, 0.225), (5, 4.75, 0.125)):
        noisy = STARS.with_noise(np.full(len(keys), stars), keys)
        assert (noisy.mean(), noisy.std()) == pytest.approx((mean, deviation), abs=0.005)
    assert STARS.answers(noisy=True)[1] == [f"{tenths / 10:.1f}" for tenths in range(10, 51)]


def test_other_scales():
    halves = Scale.of(np.array([np.nan, *np.arange(0.5, 5.1, 0.5)]))
    assert halves.answers()[1][:3] == ["0.5", "1", "1.5"]
    assert halves.liked(np.array([3.5, 4.0])).tolist() == [False, True]
    percent = Scale.of(np.arange(101.0))
    assert percent.answers()[0][percent.nearest(np.array([-3, 52, 100]))].tolist() == [0, 50, 100]


def test_digits_follow_training_histories_and_given_needs_a_p5_folder(shop, make_builder):
    numbers = make_builder(item_ids="digits").vocabulary.item_ids.numbers
    met = list(dict.fromkeys(shop.item[shop.split == TRAIN]))
    assert numbers[met].tolist() == list(range(1, len(met) + 1))
    with pytest.raises(P5Error, match="needs a P5 folder"):
        make_builder(item_ids="given")
