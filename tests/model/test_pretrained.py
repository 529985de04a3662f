"""Against transformers' T5, on the real weights, and against a hub on this machine."""

import http.server
import subprocess
import sys
import threading
import time

import huggingface_hub
import jax
import numpy as np
import pytest

from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.formats.names import layer_names
from p5_jax.model.loss import summed_loss
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.model.weights import AbstractModel
from p5_jax.prompts.examples import with_end

PROMPTS = [
    "translate English to German: The house is small. " * 14,
    "Is the sky blue?",
]  # the first passes max_distance
TARGETS = ["Das Haus ist klein, und der Garten dahinter ist noch sehr viel kleiner als das Haus.", "yes"]


@pytest.mark.parametrize("name", [T5_SMALL, "google/flan-t5-small"])
def test_logits_and_gradients_match_transformers(name):
    torch = pytest.importorskip("torch")
    import transformers

    source = Pretrained(name)
    config = source.spec(T5Config())
    abstract_model = AbstractModel(config)
    weights = source.weights(config) | {
        "word_embedding": np.zeros(abstract_model.shapes["word_embedding"].shape, np.float32)
    }
    inputs, targets = (with_end([source.tokenizer().encode(texts)]).padded() for texts in (PROMPTS, TARGETS))
    assert inputs[1][inputs[1] > 0].tolist() == [27, 7, 8, 5796, 1692, 58, 1] and inputs.shape[1] > 128
    batch = {"inputs": inputs, "targets": targets, "inputs_word_ids": np.ones_like(inputs)}
    batch |= {"inputs_segments": np.sign(inputs), "targets_segments": np.sign(targets)}
    batch["inputs_recency"] = np.sign(inputs)

    def loss_and_logits(weights):
        model = abstract_model.model(weights)
        return summed_loss(model, batch, 0), model.t5.logits(model(batch, None, Dropout()))

    (loss, logits), gradients = jax.jit(jax.value_and_grad(loss_and_logits, has_aux=True))(weights)

    reference = transformers.T5ForConditionalGeneration.from_pretrained(
        source.file("config.json").parent
    ).eval()
    labels, mask = torch.tensor(targets).long(), torch.tensor(targets > 0)
    their_logits = reference(torch.tensor(inputs).long(), torch.tensor(inputs > 0), labels=labels).logits
    losses = torch.nn.functional.cross_entropy(their_logits.transpose(1, 2), labels, reduction="none")
    their_loss = ((losses * mask).sum(1) / mask.sum(1)).sum()
    their_loss.backward()

    np.testing.assert_allclose(logits[targets > 0], their_logits.detach()[mask], atol=2e-3)
    assert float(loss) == pytest.approx(their_loss.item(), rel=1e-4)
    names = (
        layer_names(config)
        | {"embedding": "shared.weight"}
        | ({} if config.tied_head else {"lm_head": "lm_head.weight"})
    )
    assert {f"t5.{name}" for name in names} == set(weights) - {"word_embedding"}
    for ours, theirs in names.items():
        expected = reference.get_parameter(theirs).grad.numpy()
        expected = expected.T if "_layers." in ours else expected
        assert np.linalg.norm(gradients[f"t5.{ours}"] - expected) < 5e-3 * np.linalg.norm(expected), ours


def test_a_folder_loads_without_torch_or_tensorflow():
    source = Pretrained(T5_SMALL)
    source.file("model.safetensors")
    script = (
        "import sys; import p5_jax.api.train, p5_jax.api.evaluate, p5_jax.api.infer, p5_jax.api.recommender\n"
        "from p5_jax.model.pretrained import Pretrained, T5Config\n"
        "p = Pretrained(sys.argv[1])\n"
        "assert p.weights(p.spec(T5Config()))['t5.embedding'].shape == (32128, 512)\n"
        "print(sorted({'torch', 'tensorflow', 'gin'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, source.file("config.json").parent], capture_output=True, text=True
    )
    assert done.stdout.strip() == "[]", done.stderr


def test_a_bad_source_is_refused(tmp_path):
    with pytest.raises(P5Error, match=r"has no spiece\.model"):
        Pretrained(str(tmp_path)).tokenizer()
    with pytest.raises(P5Error, match="is no folder here"):
        Pretrained(str(tmp_path / "absent")).tokenizer()
    with pytest.raises(P5Error, match="Copy gs://bucket/t5 here"):
        Pretrained("gs://bucket/t5")


class Hub(http.server.BaseHTTPRequestHandler):
    """Its one file is config.json. For any other it gives the server's `refusal`."""

    def do_HEAD(self):
        self.server.asked.append(self.path)
        status, code = (200, "") if self.path.endswith("config.json") else self.server.refusal
        body = b'{"model_type": "t5"}'
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "0" * 40, "ETag": "1", "Content-Length": len(body)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and code != "cut":
            self.wfile.write(body)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's tries
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()  # it reads the proxy's settings once
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    huggingface_hub.close_session()


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        ((401, "RepoNotFound"), "no such model"),
        ((403, "GatedRepo"), "Accept its terms"),
        ((429, ""), r"gave no spiece\.model: .*Too Many Requests"),
        ((200, "cut"), r"gave no spiece\.model: peer closed"),
    ],
)
def test_a_failing_hub_is_explained_and_never_taken_for_a_missing_file(hub, refusal, cause):
    hub.refusal = refusal
    with pytest.raises(P5Error, match=cause):
        Pretrained("someone/model").tokenizer()
    assert all(path.endswith("spiece.model") for path in hub.asked)


def test_the_hub_is_asked_once_for_each_file(hub):
    hub.refusal = 404, "EntryNotFound"
    for _ in range(2):
        hub.asked.clear()
        with pytest.raises(P5Error, match="Sharded files are not read"):
            Pretrained("someone/model").spec(T5Config())
    assert not hub.asked


def test_cached_weights_in_pytorchs_format_need_no_hub(hub):
    hub.refusal, source = (429, ""), Pretrained("someone/model")
    source.file("config.json").with_name("pytorch_model.bin").touch()
    with pytest.raises(P5Error, match=r"pytorch_model\.bin is cut short"):
        source.spec(T5Config())
