"""test_bucket.py's other process: what happens to a bucket when a write is interrupted, or two cross."""

import contextlib
import signal
import sys
import threading

import pytest
from bucket import serve

server = serve()


@contextlib.contextmanager
def before_next(part_of_url, action):
    """Calls `action` once, as the bucket gets such a request."""
    answer, actions = server.answer, [action]

    def answer_after(method, url, *rest):
        if part_of_url in url and actions:
            actions.pop()()
        return answer(method, url, *rest)

    server.answer = answer_after
    yield
    server.answer = answer
    assert not actions


def ctrl_c_leaves_the_old_object_or_all_of_the_new(folder):
    from p5_jax.paths import replacing

    old, new = b"good", bytes(60 << 20)  # several requests' worth
    server.put("run/file", old)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a job in the background lacks
    with (
        before_next("/resume/", lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
        replacing(folder / "file") as file,
    ):
        file.write(new)
    assert (size := len(server.objects["run/file"][1])) in (len(old), len(new)), size
    with replacing(folder / "other") as file:
        file.write(new)
    assert server.objects["run/other"][1] == new


def only_one_of_two_trainers_wins(folder):
    from p5_jax.errors import P5Error
    from p5_jax.training import lock

    lock.RENEWAL_SECONDS = 0.01
    for left_behind in (None, b"dead 7"):
        if left_behind:
            server.put("run/.lease", left_behind)
        rival = before_next("uploadType", lambda: server.put("run/.lease", b"rival 0"))
        with rival, pytest.raises(P5Error, match="Another process"), lock.locked(folder):
            pass
        assert server.objects.pop("run/.lease")[1] == b"rival 0"

    # One that stalled between reading its lease and renewing it does not take it back.
    taken = threading.Event()
    with lock.locked(folder) as check:
        with before_next("uploadType", lambda: (server.put("run/.lease", b"rival 0"), taken.set())):
            assert taken.wait(60)
        with pytest.raises(P5Error, match="Another process"):
            check()
    assert server.objects["run/.lease"][1] == b"rival 0"

    with lock.locked(folder) as check:  # the rival has stopped renewing
        check()
    assert "run/.lease" not in server.objects


if __name__ == "__main__":
    from p5_jax.paths import as_path

    globals()[sys.argv[1]](as_path("gs://bucket/run"))
