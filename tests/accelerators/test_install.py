"""What lets a host install with no compiler. `make wheels` and `make oldest` ask the package index too."""

import runpy
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from packaging.requirements import Requirement

from p5_jax.counts import neighbours

ROOT = Path(__file__).parents[2]


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def by_name(lines):
    return {one.name: one for one in map(Requirement, lines)}


@pytest.fixture(scope="module")
def pins():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    return by_name(line for line in lines if not line.lstrip().startswith("#"))


def test_linux_on_arm_is_not_asked_for_sparse_dot_topn(pins):
    for requirements in (pins, by_name(project(ROOT)["dependencies"])):
        marker = requirements["sparse-dot-topn"].marker
        assert [marker.evaluate({"platform_machine": x}) for x in ("aarch64", "x86_64")] == [False, True]


def test_neighbours_are_the_same_without_it(monkeypatch):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=x) * (rng.random(x) < 0.2) for x in ((50, 30), (30, 40)))
    left[[0, 7, 49]] = 0
    product = np.maximum(left @ right, 0)
    product[product < np.sort(product)[:, -3, None]] = 0
    monkeypatch.setitem(sys.modules, "sparse_dot_topn", None)
    monkeypatch.setattr(neighbours, "_BLOCK_PRODUCTS", 100)
    found = neighbours.heaviest_product(sp.csr_array(left), sp.csr_array(right), 3)
    np.testing.assert_allclose(found.toarray(), product)


def test_the_stand_in_for_editdistance_meets_its_pin_and_measures_alike(pins):
    folder = ROOT / "compat" / "editdistance"
    assert project(folder)["version"] in pins["editdistance"].specifier
    distance = runpy.run_path(folder / "editdistance.py")["eval"]
    pairs = {("kitten", "sitting"): 3, ("flaw", "lawn"): 2, ("", "abc"): 3, ("abc", ""): 3, ("a", "a"): 0}
    assert {pair: distance(*pair) for pair in pairs} == pairs


def test_pyarrow_is_new_enough_to_export():
    """Before version 22 its CSV writer has no `quoting_header`."""
    assert "21.0.0" not in by_name(project(ROOT)["dependencies"])["pyarrow"].specifier
