"""What a host with no network needs: data, weights in few bytes, and wheels."""

import importlib.metadata
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

DATA, _MODELS, _WHEELS = "data", "models", "wheels"
DATA_SETS = ("beauty", "instruments", "steam")
MODELS = {"paper": "google-t5/t5-small", "small": "google/flan-t5-small"}  # by recipe
_WEIGHTS, _OTHER_FILES = "model.safetensors", ("config.json", "spiece.model")
# Those of our requirements that an image with JAX, PyTorch, transformers and SciPy's family lacks.
_PACKAGES = (
    *("annotated-types", "defusedxml", "etils", "flax", "gin-config", "nltk", "optax", "orbax-checkpoint"),
    *("pydantic", "pydantic-core", "tensorboardx", "typing-extensions", "typing-inspection"),
)
_STEPS = 20  # in a row's deviation. The error is 1.5% of it, and a weight takes about 6.4 bits.


def pack(folder: Path, data: Mapping[str, Path], python: str) -> None:
    from p5_jax.model.pretrained import Pretrained

    for name, path in data.items():
        shutil.copytree(path, folder / DATA / name, dirs_exist_ok=True)
    for recipe, name in MODELS.items():
        (own := folder / _MODELS / recipe).mkdir(parents=True, exist_ok=True)
        for file in _OTHER_FILES:
            shutil.copyfile(Pretrained(name).file(file), own / file)
        shrink(load_file(Pretrained(name).file(_WEIGHTS)), own)
    pip, wheels = [sys.executable, "-m", "pip", "--quiet"], str(folder / _WHEELS)
    platforms = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in (17, 28)] + [
        "--platform=manylinux2014_x86_64"
    ]
    download = ["download", "--no-deps", "--only-binary=:all:", f"--python-version={python}", *platforms]
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in _PACKAGES]
    subprocess.run([*pip, *download, "--dest", wheels, *pins], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", wheels, "rouge-score"], check=True)
    # The reports name our version, which they read from the installed package.
    with zipfile.ZipFile(folder / _WHEELS / "version.whl", "w") as wheel:
        version = importlib.metadata.version("p5-jax")
        wheel.writestr(f"p5_jax-{version}.dist-info/METADATA", f"Name: p5-jax\nVersion: {version}\n")


def unpack(folder: Path, scratch: Path) -> tuple[dict[str, Path], Path]:
    """Each recipe's model folder, and the folder to import packages from."""
    models, packages = {recipe: scratch / recipe for recipe in MODELS}, scratch / "packages"
    for recipe, own in models.items():
        shutil.copytree(folder / _MODELS / recipe, own)
        save_file(restored(own), own / _WEIGHTS, {"format": "pt"})
    for wheel in (folder / _WHEELS).glob("*.whl"):
        shutil.unpack_archive(wheel, packages, "zip")
    return models, packages


def shrink(weights: Mapping[str, np.ndarray], folder: Path) -> None:
    """Rounds each row of each large matrix. The decoder goes apart, so that no file is over 50 MB."""
    files: dict[str, dict[str, np.ndarray]] = {"decoder": {}, "others": {}}
    for name, value in weights.items():
        arrays = files["decoder" if name.startswith("decoder") else "others"]
        if value.ndim < 2 or "relative_attention_bias" in name:
            arrays[name] = value
            continue
        arrays[f"{name}:step"] = step = np.maximum(value.std(1, keepdims=True) / _STEPS, 1e-12)
        # Nearly every high byte is the same, so the two bytes are compressed apart.
        arrays[f"{name}:high"], low = np.divmod(np.rint(value / step).astype(np.int32) + 128, 256)
        arrays[f"{name}:low"] = low.astype(np.uint8)
    for name, arrays in files.items():
        np.savez_compressed(folder / name, allow_pickle=False, **arrays)


def restored(folder: Path) -> dict[str, np.ndarray]:
    arrays = {name: x for file in folder.glob("*.npz") for name, x in np.load(file).items()}
    weights = {name: x for name, x in arrays.items() if ":" not in name}
    for name in (name.removesuffix(":step") for name in arrays if name.endswith(":step")):
        step, high, low = (arrays[f"{name}:{part}"] for part in ("step", "high", "low"))
        weights[name] = (256 * high + low - 128).astype(np.float32) * step
    return weights
