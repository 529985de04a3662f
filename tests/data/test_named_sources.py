"""Downloads, against a server on this machine, and TFDS, against a data set built here."""

import gzip
import http.server
import json
import threading

import pytest

from p5_jax import offline
from p5_jax.data.prepare import download
from p5_jax.data.prepare.options import Options
from p5_jax.errors import P5Error

REVIEWS = "".join(
    json.dumps({"reviewerID": "A", "asin": f"B{n}", "unixReviewTime": n}) + "\n" for n in range(50)
)
FILES = {
    "/reviews_Toys_and_Games_5.json.gz": gzip.compress(REVIEWS.encode()),
    "/meta_Toys_and_Games.json.gz": gzip.compress(b"{'asin': 'B1', 'title': 'Kite'}\n"),
}


class Publisher(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path not in FILES:
            return self.send_error(404)
        resumes = self.headers["Range"] and self.headers["If-Range"] == server.version
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        server.starts.append(start)
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", str(len(FILES[self.path]) - start))
        self.send_header("ETag", server.version)
        self.end_headers()
        self.wfile.write(FILES[self.path][start : server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(bench, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("p5_jax.data.prepare.download._PAUSE", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.starts, server.cut_at, server.version = [], None, '"one"'
        server.settings = {
            "mirror": f"http://127.0.0.1:{server.server_port}",
            "download_dir": bench.folder / "dl",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_set_is_downloaded_once(bench, server):
    for _ in range(2):
        data = bench.prepare("amazon2014:Toys", **server.settings)
        assert (len(data.user), data.facts("item", "title")["B1"]) == (50, "Kite")
    assert server.starts == [0, 0]


def test_a_second_download_leaves_the_first_alone(bench, server, monkeypatch):
    resume = download._resume

    def interrupted(*arguments):
        with pytest.raises(P5Error, match="Another process is downloading"):
            download.fetch_set("amazon2014", "Toys", Options(**server.settings))
        resume(*arguments)

    monkeypatch.setattr(download, "_resume", interrupted)
    assert len(bench.prepare("amazon2014:Toys", **server.settings).user) == 50
    assert server.starts == [0, 0]


@pytest.mark.parametrize(("version", "start"), [('"one"', 100), ('"two"', 0)])
def test_a_broken_download_resumes_unless_the_file_changed(bench, server, version, start):
    server.cut_at = 100
    with pytest.raises(P5Error, match="again to resume"):
        bench.prepare("amazon2014:Toys", **server.settings)
    server.starts, server.cut_at, server.version = [], None, version
    assert len(bench.prepare("amazon2014:Toys", **server.settings).user) == 50
    assert server.starts == [start, 0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("amazon2014:Toyz", "Check the category's spelling"),
        ("amazon2014:../x", "Name a category"),
        ("amazon14:Toys", "Did you mean amazon2014"),
        ("missing.csv", "missing.csv does not exist"),
    ],
)
def test_a_wrong_name(bench, server, name, cause):
    with pytest.raises(P5Error, match=cause):
        bench.prepare(name, **server.settings)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_tfds(bench, file_format):
    offline.quiet_tensorflow()
    tfds = pytest.importorskip("tensorflow_datasets")
    import numpy as np

    class TinyShop(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "data": {"user_id": tfds.features.Text(), "movie_id": np.int64, "user_rating": np.float32},
                "timestamp": np.int64,
                "movie_genres": tfds.features.Sequence(tfds.features.ClassLabel(names=["Drama", "Noir"])),
                "vector": tfds.features.Tensor(shape=(2,), dtype=np.float32),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples([0, 2]), "test": self._generate_examples([1])}

        def _generate_examples(self, numbers):
            for n in numbers:
                data = {"user_id": "ü", "movie_id": n, "user_rating": n + 0.5}
                yield n, {"data": data, "timestamp": n, "movie_genres": [0, 1][:n], "vector": [0.0, 1.0]}

    folder = bench.folder / "tfds"
    TinyShop(data_dir=folder, file_format=file_format).download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    data = bench.prepare("tfds:tiny_shop", tfds_data_dir=folder)
    assert (data.history("ü"), data.history("ü", "rating")) == (["0", "1", "2"], [0.5, 1.5, 2.5])
    assert data.facts("item", "categories") == {"0": None, "1": "Drama", "2": "Drama > Noir"}
    assert "vector" in data.notes
    with pytest.raises(P5Error, match="No built TFDS data set"):
        bench.prepare("tfds:absent", tfds_data_dir=folder)
