import pyarrow as pa
import pytest

from p5_jax.counts.events import PARTLY_RETURNED, RETURNED, event_codes
from p5_jax.data.dataset import Dataset
from p5_jax.data.prepare.pipeline import prepare


@pytest.mark.parametrize(
    ("bought", "returned", "codes"),
    [
        (2, [2], [RETURNED]),
        (3, [1, 1, 1], [PARTLY_RETURNED, PARTLY_RETURNED, RETURNED]),
        (0.8, [0.1, 0.7], [PARTLY_RETURNED, RETURNED]),
        (3, [1, None], [PARTLY_RETURNED, RETURNED]),
        (None, [1], [RETURNED]),
    ],
)
def test_a_return_is_partial_until_the_whole_purchase_has_come_back(tmp_path, bought, returned, codes):
    rows = [("b", "purchase", 9), ("a", "purchase", bought), *(("a", "return", n) for n in returned)]
    rows.append(("c", "return", 1))  # of something bought before the log began
    log = pa.Table.from_pylist(
        [{"user": "u", "item": item, "event": event, "quantity": n} for item, event, n in rows]
    )
    data = Dataset(prepare(log, tmp_path / "data", split="none").path)
    assert event_codes(data, [])[2:].tolist() == [*codes, RETURNED]
