import contextlib
import http.client
import json
import shutil
import threading
import time

import pytest

from p5_jax.decoding import online
from p5_jax.server.server import Server
from p5_jax.server.service import Sources


class Client:
    """Of a server that a test has started."""

    def __init__(self, url):
        self.url = url

    def send(self, path, body=None, headers=None):
        with contextlib.closing(
            http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)
        ) as link:
            sent = json.dumps(body) if isinstance(body, dict | list) else body
            link.request("GET" if body is None else "POST", path, sent, headers or {})
            response = link.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers["content-type"] else text

    def __call__(self, path, **body):
        status, answer = self.send(path, body)
        assert status == 200, answer
        return answer

    def metric(self, name):
        (line,) = (line for line in self.send("/metrics")[1].splitlines() if line.startswith(f"{name} "))
        return float(line.split()[-1])


@pytest.fixture(scope="module")
def serve():
    @contextlib.contextmanager
    def started(sources, token=None, watch=0):
        server = Server(sources, "127.0.0.1", 0, token, batch=32, queue=256, watch=watch)
        thread, client = threading.Thread(target=server.run), Client(server.url)
        thread.start()
        try:
            while client.send("/health")[0] == 503:
                time.sleep(0.2)
            yield client
        finally:
            server.stop()
            thread.join()

    with pytest.MonkeyPatch.context() as patch:  # each of the real shapes would take a second to compile
        patch.setattr(online, "shapes", lambda usual, longest: ({48: [1, 4], longest: [1]}, {256: [1]}))
        yield started


@pytest.fixture(scope="module")
def sources(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(trained_run, folder / "first")
    (folder / "current").symlink_to("first")
    (folder / "stock.csv").write_text("item_id,stock\n" + "".join(f"P{n:04d},{n % 3}\n" for n in range(40)))
    return Sources(folder / "current", items=folder / "stock.csv")


@pytest.fixture(scope="module")
def client(serve, sources):
    with serve(sources) as client:
        yield client
