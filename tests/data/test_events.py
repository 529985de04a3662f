"""Targets, visits and returns."""

import dataclasses
import json
import random

import numpy as np
import pytest

from p5_jax.data.dataset import OTHER_EVENT, TRAIN, Dataset

START, DAY = 1_700_000_000, 86_400


def log(header, *rows):
    """One user's rows, each `day item` and then the header's cells. A day's rows are a minute apart."""
    lines = []
    for number, row in enumerate(rows):
        day, *cells = row.split(" ")
        lines.append(",".join(["u", str(START + int(day) * DAY + 60 * number), *cells]).replace("_", ""))
    return "\n".join([f"user,time,item,{header}", *lines]) + "\n"


def test_a_list_is_made_before_the_session(bench):
    rows = ["1 a view 1", "1 a Purchase 1", "2 b cart 2", "2 b purchase 2", "2 c view 2", "3 d view 3"]
    data = bench.log(log("event,session", *rows, "4 e cart 4", "4 e purchase 4", "5 f share 5"))
    assert data.seen_by("u") == [("a", "train", ""), ("b", "valid", "aa"), ("e", "test", "aabbcd")]
    assert data.history("u", "split") == ["train"] * 2 + ["valid"] * 4 + ["test"] * 3
    assert data.history("u", "visit") == [0, 0, 1, 1, 1, 2, 3, 3, 4]
    assert data.manifest.counts == {"users": 1, "items": 6, "train": 1, "valid": 1, "test": 1, "context": 6}
    assert (data.rows("test").tolist(), data.popularity.sum(), data.summary.rows_kept) == ([7], 1, 9)
    assert data.event_names == ["purchase", "view", OTHER_EVENT]
    assert data.event.tolist() == [1, 0, 2, 0, 1, 1, 2, 0, 2]


def test_with_no_sessions_a_list_is_made_before_the_run_of_events(bench):
    rows = ["1 a buy", "2 b view", "3 a return", "3 b buy", "4 c cart", "4 d cart", "4 c buy", "4 d buy"]
    assert bench.log(log("action", *rows)).seen_by("u") == [
        ("a", "train", ""),
        ("b", "valid", "a"),
        ("c", "test", "abab"),
        ("d", "test", "abab"),
    ]


@pytest.mark.parametrize("split", ["last-basket", "leave-one-out"])
def test_an_order_is_one_basket_though_its_lines_differ_in_time(bench, split):
    data = bench.log(log("Invoice No", "1 a 7", "1 b 7", "2 c 8", "2 d 8", "3 e 9", "3 f 9"), split=split)
    assert [history for _, _, history in data.seen_by("u")] == ["", "", "ab", "ab", "abcd", "abcd"]
    assert data.event is None and data.target.all()


@pytest.mark.parametrize("split", ["last-basket", "none"])
def test_events_and_orders_of_one_date_are_one_visit(bench, split):
    rows = "a,1,buy,7 b,1,buy,8 a,1,view, c,2,buy,9 c,2,view,"
    text = "user,item,time,event,order_id\n" + "".join(f"u,{row}\n" for row in rows.split())
    assert [history for _, _, history in bench.log(text, split=split).seen_by("u")][:2] == ["", ""]
    assert bench.log(text, split=split).history("u", "visit") == [0, 0, 0, 1, 1]


def test_orders_with_no_times_follow_the_file_or_their_numbers(bench):
    data = bench.log("order_id,user,item\n1,u,a\n2,u,b\n1,u,c\n3,u,d\n")
    assert (data.history("u"), data.history("u", "visit")) == (["a", "c", "b", "d"], [0, 0, 1, 2])
    falling = "order_id,user,item\n3,u,c\n2,u,b\n1,u,a\n"
    assert "--column time=order_id" in bench.refusal(falling)
    assert bench.log(falling, columns={"time": "order_id"}).history("u") == ["a", "b", "c"]


def test_a_line_with_no_time_takes_its_orders(bench):
    data = bench.log("order_id,user,item,date\n1,u,a,2024-01-01\n2,u,b,2024-02-01\n2,u,c,\n")
    assert data.history("u")[0] == "a" and data.history("u", "visit") == [0, 1, 1]


def test_a_session_that_lasts_for_weeks_is_questioned(bench):
    text = log("session", "1 a spring", "20 b spring", "40 c spring")
    assert "--column session=" in bench.refusal(text)
    assert bench.log(text, columns={"session": ""}).history("u", "split") == ["train", "valid", "test"]


def test_which_events_are_targets(bench):
    text = log("event", "1 a view", "2 b share", "3 c comment", "4 d refund")
    assert "--target-event" in bench.refusal(text)
    assert bench.log(text, target_event="Share,comment").target.tolist() == [False, True, True, False]
    assert (
        bench.log(log("event", "1 a Like.", "2 b \uff4cike", "3 c x"), target_event="like").target.sum() == 2
    )
    assert "Did you mean share" in bench.refusal(text, target_event="shares")
    assert "never a target" in bench.refusal(text, target_event="refund")
    assert bench.log(text, columns={"event": ""}).target.all()
    assert bench.log(log("event", "1 a view", "2 b like")).target.tolist() == [False, True]
    assert "--column event=NAME" in bench.refusal("user,item\nu,a\n", target_event="buy")


def test_a_column_named_type_is_an_event_only_by_its_values(bench):
    assert bench.log(log("type", "1 a film", "2 b series")).event is None
    assert bench.log(log("type", "1 a click", "2 a order")).target.tolist() == [False, True]


def test_an_event_about_no_item_is_counted(bench):
    data = bench.log(log("event", "1 _ login", "1 a purchase"))
    assert (data.history("u"), data.summary.dropped) == (["a"], {"no item": 1})
    assert "the item is missing" in bench.refusal(log("event", "1 _ purchase", "1 a purchase"))


@pytest.mark.parametrize(
    ("rows", "undone"),
    [
        (["1 a 2 1", "2 a -2 C1"], [0]),
        (["1 a 2 1", "2 a -1 C1"], []),
        (["1 a 2 1", "2 a -1 C1", "3 a -1 C2"], [0]),
        (["1 a 1 1", "2 a 1 2", "3 a -1 C1"], [1]),
        (["1 a 1 1", "2 a 1 2", "3 a -1 C1", "4 a -1 C2"], [0, 1]),
        (["1 a 1 1", "2 a 1 2", "30 a -1 1"], [0]),
        (["1 a -1 C1", "2 a 1 1", "3 b -1 C2"], []),
    ],
)
def test_a_return_undoes_its_purchase(bench, rows, undone):
    data = bench.log(log("qty,order_id", *rows), split="none")
    assert np.flatnonzero(data.undone).tolist() == undone
    assert data.is_return.tolist() == (~data.target).tolist() == [" -" in row for row in rows]
    assert data.history("u", "visit") == list(range(len(rows)))


def test_a_held_out_return_undoes_no_training_row(bench):
    data = bench.log(log("quantity", "1 a 1", "2 b 1", "3 c 1", "4 a -1", "5 b -1", "6 c -1"))
    assert data.undone.tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("written", ["(1200)", "1\u00a0200-", "\u22121200"])
def test_a_return_as_accounts_write_it(bench, written):
    data = bench.log(log("qty", "1 a 1200", "2 b 1", f"3 a {written}"))
    assert data.history("u", "quantity") == [1200, 1, -1200]


def test_negative_money_is_asked_about(bench):
    text = log("amount", "1 a 9.5", "2 a -9.5")
    assert "--column quantity=amount" in bench.refusal(text)
    assert bench.log(text, columns={"quantity": "amount"}).undone.tolist() == [True, False]
    assert bench.log(text, columns={"quantity": ""}).target.all()


def test_taking_from_a_cart_is_no_return(bench):
    data = bench.log(log("event,quantity", "1 a purchase 1", "2 a remove_from_cart -1"))
    assert not data.is_return.any() and not data.undone.any()


def test_a_cancelled_order_is_no_target_and_undoes_no_other(bench):
    data = bench.log(
        log("order_id,status", "1 a 1 paid", "2 a 2 Cancelled", "2 b 2 _", "3 c 3 paid", "4 d 4 _")
    )
    assert data.is_return.tolist() == [False, True, True, False, False] and not data.undone.any()
    assert "--column status=" in bench.refusal(log("status", "1 a returned", "2 b returned", "3 c out"))


def random_shop(seed, sessions):
    rng, rows = random.Random(seed), []
    for session in range(150):
        user, start = rng.choice(["", *"uvwxyz"]), START + rng.randrange(60 * DAY)
        for step in range(rng.randint(1, 5)):
            event = rng.choice(["view", "view", "cart", "purchase", "purchase", "return"])
            rows.append([user, rng.choice("abcdef"), str(start + 60 * step), event, f"s{session}"])
    header = ["user", "item", "time", "event", "session_id"]
    return [row if sessions else row[:-1] for row in (header, *rows)]


def as_csv(rows):
    return "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize("sessions", [True, False])
@pytest.mark.parametrize("split", ["last-basket", "leave-one-out", "time", "random", "none"])
def test_no_split_parts_a_visit_or_holds_out_a_guest(bench, split, sessions):
    rows = random_shop(0, sessions)
    data = bench.log(as_csv(rows), split=split)
    assert data.summary.rows_read == len(rows) - 1 == len(data.user) + sum(data.summary.dropped.values())
    visits = list(zip(data.user, data.table["visit"].to_pylist(), strict=True))
    assert visits == sorted(visits)
    assert len(set(zip(visits, data.split, strict=True))) == len(set(visits))
    assert all(end <= visits.index(visit) for end, visit in zip(data.history_end, visits, strict=True))
    assert data.guest.any() and (data.split[data.guest[data.user]] == TRAIN).all()
    assert (split == "none") == (len(data.rows("test")) == 0)
    if sessions:
        assert len(set(zip(data.table["session_id"].to_pylist(), visits, strict=True))) == len(
            data.table["session_id"].unique()
        )
    if split == "time":
        time = data.table["timestamp"].to_numpy()
        last_targets = [time[(np.array(visits) == visits[row]).all(1)].max() for row in data.rows("valid")]
        assert time[data.split == TRAIN].max() < min(last_targets)


def test_training_rows_depend_on_no_held_out_row_and_on_no_file_order(bench):
    header, *rows = random_shop(1, sessions=True)
    before, rng = bench.log(as_csv([header, *rows])), random.Random(0)
    assert bench.log(as_csv([header, *rng.sample(rows, len(rows))])).fingerprint == before.fingerprint
    held_out = set(before.table.filter(before.split != TRAIN)["session_id"].to_pylist())
    for row in rows:
        if row[4] in held_out:
            row[1], row[3] = (
                rng.choice("abcdef"),
                row[3] if row[3] == "purchase" else rng.choice(["return", "x"]),
            )
    after = bench.log(as_csv([header, *rows]))
    assert before.undone[before.split == TRAIN].any() and before.event_names == after.event_names
    assert before.table.filter(before.split == TRAIN) == after.table.filter(after.split == TRAIN)


def test_in_format_1_the_new_names_are_only_text(bench):
    data = bench.log(log("event,session", "1 a view 1", "1 a purchase 1"))
    manifest = dataclasses.asdict(data.manifest) | {"format_version": 1}
    (data.path / "manifest.json").write_text(json.dumps(manifest))
    old = Dataset(data.path)
    assert old.target.all() and old.event is None and old.history_end.tolist() == [0, 1]


def test_a_logs_own_columns_never_pass_for_the_formats(bench):
    users = bench.write("users.csv", "user,guest\nu,maybe\n")
    data = bench.log("user,item,target,visit,quantity\nu,a,x,y,500 g\n", users=users)
    assert {"row_target", "row_visit", "row_quantity"} <= set(data.columns)
    assert data.target.all() and not data.guest.any()


@pytest.mark.parametrize(
    ("source", "settings", "counts"),  # rows read, users who are not guests, returns
    [
        ("online-retail/online_retail.csv.xz", {}, (541_909, 4372, 10_587)),
        ("deskdrop/users_interactions.csv.xz", {"target_event": "like"}, (72_312, 1895, 0)),
    ],
)
def test_real_logs_of_events(bench, shared, source, settings, counts):
    data = bench.prepare(shared / source, **settings)
    assert (data.summary.rows_read, (~data.guest).sum(), data.is_return.sum()) == counts
    assert data.summary.rows_read == len(data.user) + data.summary.dropped["duplicate"]
