import pytest

from p5_jax.errors import P5Error
from p5_jax.serving.request_file import RequestFile


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_line_end_parts_prompts(tmp_path, end):
    (path := tmp_path / "in.txt").write_bytes(end.join(["one", "", "café"]).encode("utf-8-sig"))
    assert list(RequestFile(path).entries(0, 9)) == [(1, {"inputs": "one"}), (3, {"inputs": "café"})]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused(tmp_path, encoding):
    (path := tmp_path / "in.txt").write_bytes("one\ncafé\n".encode(encoding))
    with pytest.raises(P5Error, match="not text in UTF-8"):
        RequestFile(path)
