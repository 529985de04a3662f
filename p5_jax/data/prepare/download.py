"""Published sets by name, fetched from their publishers with progress and resume."""

import http.client
import re
import time
import urllib.error
import urllib.request
from pathlib import Path

from tqdm import tqdm

from p5_jax.data.prepare.options import Options
from p5_jax.errors import P5Error
from p5_jax.paths import file_lock

_UCSD = "https://mcauleylab.ucsd.edu/public_datasets/data"
# Collection -> its address, and below that its reviews and its item table.
COLLECTIONS = {
    "amazon2014": (
        "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles",
        ("reviews_{}_5.json.gz", "meta_{}.json.gz"),
    ),
    "amazon2018": (f"{_UCSD}/amazon_v2", ("categoryFilesSmall/{}_5.json.gz", "metaFiles2/meta_{}.json.gz")),
    "amazon2023": (
        f"{_UCSD}/amazon_2023/raw",
        ("review_categories/{}.jsonl.gz", "meta_categories/meta_{}.jsonl.gz"),
    ),
}
_PAPER_NAMES = {"beauty": "Beauty", "sports": "Sports_and_Outdoors", "toys": "Toys_and_Games"}
_ATTEMPTS = 3  # in a row that get no further
_TIMEOUT, _PAUSE = 30, 2  # seconds


def fetch_set(collection: str, category: str, options: Options) -> tuple[Path, Path]:
    """The reviews and the item table of a category, downloaded unless they are already there."""
    if not re.fullmatch(r"\w+", category, re.ASCII):
        raise P5Error(f"Name a category as its publisher does, as in {collection}:Toys_and_Games.")
    base, patterns = COLLECTIONS[collection]
    base = (options.mirror or base).rstrip("/")
    if not base.startswith(("http://", "https://")):
        raise P5Error(f"--mirror takes an http or https address, not {base!r}.")
    folder = Path(options.download_dir or Path.home() / ".cache" / "p5-jax") / collection
    names = [pattern.format(_PAPER_NAMES.get(category.lower(), category)) for pattern in patterns]
    reviews, items = (folder / Path(name).name for name in names)
    if not (reviews.exists() and items.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        with file_lock(folder / f".{reviews.name}.lock") as held:
            if held is False:
                raise P5Error(f"Another process is downloading {category} to {folder}. Try again after it.")
            for name, path in zip(names, (reviews, items), strict=True):
                _fetch(f"{base}/{name}", path)
    return reviews, items


def _fetch(url: str, path: Path) -> None:
    """Downloads to `path`. An unfinished file is named `.part`, and a later call carries on from it."""
    part, version = path.with_name(path.name + ".part"), path.with_name(path.name + ".version")
    failures = furthest = 0
    while not path.exists():
        part.touch()
        try:
            _resume(url, part, version)
            part.rename(path)
            version.unlink()
        except (OSError, http.client.HTTPException) as error:
            status = error.code if isinstance(error, urllib.error.HTTPError) else None
            if status == 404:
                raise P5Error(f"{url} does not exist. Check the category's spelling.") from None
            if status == 416:  # the part is no shorter than the file
                part.write_bytes(b"")
            size = part.stat().st_size
            failures, furthest = 1 if size > furthest else failures + 1, max(size, furthest)
            if failures == _ATTEMPTS:
                raise P5Error(f"Cannot download {url}: {error}. Run the command again to resume.") from None
            time.sleep(failures * _PAUSE)


def _resume(url: str, part: Path, version: Path) -> None:
    have, headers = part.stat().st_size, {}
    # With If-Range, a server whose file has changed sends it whole, so two versions are never spliced.
    if have and version.exists() and (tag := version.read_text("utf-8")):
        headers = {"Range": f"bytes={have}-", "If-Range": tag}
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT) as response:
        if response.headers.get_content_type() == "text/html":
            raise P5Error(
                f"{url} gave a web page, not data. Download the file yourself and name it as SOURCE."
            )
        have = have if response.status == 206 else 0
        total = None if response.length is None else have + response.length
        with (
            part.open("ab" if have else "wb") as out,
            tqdm(desc=part.stem, total=total, initial=have, unit="B", unit_scale=True, disable=None) as bar,
        ):
            version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "", "utf-8")
            while block := response.read1(1 << 20):
                bar.update(out.write(block))
    if total is not None and part.stat().st_size < total:
        raise ConnectionError("the connection closed early")
