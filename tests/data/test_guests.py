"""Rows with no user, and IDs that stand for no one."""

import pytest


def orders(*users):
    return "customer_id,order_id,sku\n" + "".join(
        f"{user},{n},{sku}\n" for n, user in enumerate(users) for sku in "ab"
    )


@pytest.mark.parametrize("nobody", ["", "NA", "NULL", "\\N", "nan", "Guest", "-1"])
def test_each_order_of_no_one_is_a_guest(bench, nobody):
    data = bench.log(orders(nobody, "17", nobody, "18", nobody))
    assert (data.num_users, data.guest.sum(), data.summary.dropped) == (5, 3, {})
    assert data.history("guest:basket:2") == ["a", "b"]


@pytest.mark.parametrize(
    ("nobody", "others"), [("0", ["1", "2", "2"]), ("0", ["17"] * 9), ("null", ["ann", "bo"])]
)
def test_an_id_that_may_be_someone_is_asked_about(bench, nobody, others):
    text = orders(*[nobody] * 4, *others)
    assert f"--guest-user={nobody}" in bench.refusal(text)
    assert bench.log(text, guest_user=nobody).guest.sum() == 4
    assert len(bench.log(text, guest_user="").history(nobody)) == 8


def test_users_may_be_numbered_from_zero(bench):
    assert not bench.log(orders(*"012012")).guest.any()


def test_logging_in_claims_the_session(bench):
    data = bench.log("user,session_id,item,time\n,s,a,1\nu,s,b,2\n,t,c,3\n")
    assert (data.history("u"), data.history("guest:session:t")) == (["a", "b"], ["c"])


def test_with_nothing_to_group_them_each_row_is_a_guest(bench):
    assert bench.log("user,item\n,a\n,b\nu,a\n").guest.sum() == 2


def test_a_session_is_the_user_only_for_want_of_one(bench):
    rows = "s,1,a\ns,1,b\nt,1,c\nv,2,a\n"
    assert bench.log("sessionId,personId,contentId\n" + rows).history("1") == ["a", "b", "c"]
    assert "--column user=NAME" in bench.refusal("session_id,kunden_nr,item\n" + rows)
    data = bench.log("session_id,user_id,item\ns,,a\ns,,b\n")
    assert data.history("s") == ["a", "b"] and not data.guest.any()
