"""Against transformers' T5, on the real weights."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from p5_jax.errors import P5Error
from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.formats.names import layer_names
from p5_jax.model.loss import summed_loss
from p5_jax.model.pretrained import T5_SMALL, Pretrained
from p5_jax.model.weights import Skeleton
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
    config = source.config(T5Config())
    skeleton = Skeleton(config)
    weights = source.weights(config) | {"words": np.zeros(skeleton.shapes["words"].shape, np.float32)}
    inputs, targets = (with_end([source.tokenizer().encode(texts)]).padded() for texts in (PROMPTS, TARGETS))
    assert inputs[1][inputs[1] > 0].tolist() == [27, 7, 8, 5796, 1692, 58, 1] and inputs.shape[1] > 128
    batch = {"inputs": inputs, "targets": targets, "inputs_word_ids": np.ones_like(inputs)}
    batch |= {"inputs_segments": np.sign(inputs), "targets_segments": np.sign(targets)}

    def loss_and_logits(weights):
        model = skeleton.model(weights)
        return summed_loss(model, batch, 0), model.text_logits(model(batch, None, Dropout()))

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
        | ({} if config.tied_head else {"head": "lm_head.weight"})
    )
    assert set(names) == set(weights) - {"words"}
    for ours, theirs in names.items():
        expected = reference.get_parameter(theirs).grad.numpy()
        expected = expected.T if "_layers." in ours else expected
        assert np.linalg.norm(gradients[ours] - expected) < 5e-3 * np.linalg.norm(expected), ours


def test_a_folder_loads_without_torch_or_tensorflow():
    source = Pretrained(T5_SMALL)
    source.file("model.safetensors")
    script = (
        "import sys; import p5_jax.api.train, p5_jax.api.evaluate, p5_jax.api.infer, p5_jax.api.recommender\n"
        "from p5_jax.model.pretrained import Pretrained, T5Config\n"
        "p = Pretrained(sys.argv[1])\n"
        "assert p.weights(p.config(T5Config()))['embedding'].shape == (32128, 512)\n"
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
