"""Measures `p5 serve` on loopback, and single calls from Python.

    python benchmarks/serving.py rate RUN             # 32 clients, with batches and with one call a request
    python benchmarks/serving.py swaps RUN OTHER_RUN  # five minutes of load, with ten swaps between the two
    python benchmarks/serving.py calls RUN            # one call at a time, in this process

Each client sends its next request as soon as it has an answer. Memory and CPU time are read on Linux only.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

import numpy as np

from p5_jax.cli import process
from p5_jax.data.dataset import Dataset

CLIENTS, ROUNDS, SWAPS = 32, 5, 10
Asked = Iterator[tuple[str, dict]]


class Client:
    """One connection. It parses as little as it can, since it may share a core with the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @staticmethod
    @contextlib.asynccontextmanager
    async def of(port: int) -> AsyncIterator["Client"]:
        client = Client(*await asyncio.open_connection("127.0.0.1", port))
        with contextlib.closing(client.writer):
            yield client

    async def send(self, path: str, body: dict | None = None) -> tuple[int, bytes]:
        method, text = ("GET", "") if body is None else ("POST", json.dumps(body))
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
        self.writer.write((head + text).encode())
        answer = await self.reader.readuntil(b"\r\n\r\n")
        return int(answer[9:12]), await self.reader.readexactly(int(re.search(rb"length: (\d+)", answer)[1]))


async def send(port: int, path: str, body: dict | None = None) -> tuple[int, bytes]:
    async with Client.of(port) as client:
        return await client.send(path, body)


async def metric(port: int, name: str) -> float:
    found = re.search(rf"^{name} (.*)", (await send(port, "/metrics"))[1].decode(), re.MULTILINE)
    return float(found[1]) if found else np.nan


@contextlib.asynccontextmanager
async def serving(run: Path, *flags: str) -> AsyncIterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("p5"), "serve", run, f"--port={port}", "--watch=0", *flags]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                await asyncio.sleep(1)
                with contextlib.suppress(OSError):
                    if (await send(port, "/health"))[0] == 200:
                        break
            yield port
        finally:
            server.terminate()


async def load(
    port: int, asked: Asked, goes_on: Callable[[], bool]
) -> tuple[list[float], collections.Counter]:
    """Each request's seconds, and how many had each status."""
    times, statuses = [], collections.Counter()

    async def ask() -> None:
        async with Client.of(port) as client:
            while goes_on():
                start = time.perf_counter()
                statuses[(await client.send(*next(asked)))[0]] += 1
                times.append(time.perf_counter() - start)

    await asyncio.gather(*(ask() for _ in range(CLIENTS)))
    return times, statuses


def for_seconds(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def shuffled_ids(run: Path, kind: str) -> list[str]:
    ids = getattr(Dataset(run / "data"), f"{kind}s")[f"{kind}_id"].to_pylist()
    return random.Random(0).sample(ids, len(ids))


async def rate(run: Path, seconds: float = 20) -> None:
    """The two servers take turns, so that both meet the same conditions."""
    asked = (("/recommend", {"user_id": user}) for user in itertools.cycle(shuffled_ids(run, "user")))
    async with serving(run) as batching, serving(run, "--batch=1") as single:
        ports = {"in batches": batching, "one call a request": single}
        names = ("process_cpu_seconds_total", "p5_compilations_total")
        before = {port: [await metric(port, name) for name in names] for port in ports.values()}
        times, walls = collections.defaultdict(list), collections.Counter()
        for port in ROUNDS * list(ports.values()):
            start = time.perf_counter()
            own, statuses = await load(port, asked, for_seconds(seconds / ROUNDS))
            assert set(statuses) == {200}, statuses
            times[port] += own
            walls[port] += time.perf_counter() - start
        for label, port in ports.items():
            cpu, compiled = np.array([await metric(port, name) for name in names]) - before[port]
            count, (median, slow) = len(times[port]), 1000 * np.percentile(times[port], [50, 99])
            print(
                f"{label}: {count / walls[port]:,.0f} requests a second, {count / cpu:,.0f} for each "
                f"second of its CPU time; p50 {median:.0f} ms, p99 {slow:.0f} ms; {compiled:.0f} compilations"
            )


async def swaps(run: Path, other: Path, seconds: float = 300) -> None:
    """Each swap is to the other run, and is followed by a new item."""
    users, items = shuffled_ids(run, "user"), shuffled_ids(run, "item")
    title = Dataset(run / "data").items["title"][0].as_py()

    def mixed() -> Asked:
        for user, item in zip(itertools.cycle(users), itertools.cycle(items)):
            yield from 4 * [("/recommend", {"user_id": user, "events": [item]})]
            yield from [("/similar", {"item_id": item}), ("/together", {"items": [item]})]

    with tempfile.TemporaryDirectory() as folder:
        link, memory, in_time = Path(folder) / "current", [], for_seconds(seconds)
        link.symlink_to(run.resolve())
        async with serving(link) as port:
            loading = asyncio.create_task(load(port, mixed(), lambda: in_time() or len(memory) < SWAPS))
            for number in range(SWAPS):
                turn = asyncio.create_task(asyncio.sleep(seconds / SWAPS))
                link.unlink()
                link.symlink_to((run if number % 2 else other).resolve())
                assert await send(port, "/reload", {}) == (200, b'{"swapped": true}')
                assert (await send(port, "/items", {"item_id": f"new {number}", "title": title}))[0] == 200
                await turn
                memory.append(await metric(port, "process_resident_memory_bytes") / 2**20)
            times, statuses = await loading
    print(f"Statuses: {dict(statuses)}; p99 {1000 * np.percentile(times, 99):.0f} ms")
    print("MiB after each swap:", *(f"{size:.0f}" for size in memory))


def calls(run: Path, count: int = 100) -> None:
    import p5_jax

    process.set_up()
    process.reuse_memory()
    recommender, users, items = p5_jax.Recommender(run), shuffled_ids(run, "user"), shuffled_ids(run, "item")
    title, long = recommender.loaded.catalogue.items["title"][0].as_py(), items[:200]
    timed = [{"item_id": item, "time": 1.7e9 + 3600 * hour} for hour, item in enumerate(long)]

    def changed(**item: object) -> None:
        recommender.add_items(item)
        recommender.recommend(users[0])

    print(
        f"The model reads {recommender.loaded.builder.mixture.max_history} items. Median ms, and of CPU time:"
    )
    for label, call, times in (
        ("recommend for a user", lambda n: recommender.recommend(users[n]), count),
        ("with because", lambda n: recommender.recommend(users[n], because=True), count // 5),
        ("after 200 items", lambda n: recommender.recommend(history=long), count),
        ("after 200 items with times", lambda n: recommender.recommend(history=timed), count),
        ("similar", lambda n: recommender.similar(items[n]), count),
        ("together", lambda n: recommender.together(items[n : n + 3]), count),
        ("a change of stock, and a list", lambda n: changed(item_id=items[n], stock=n), count // 5),
        ("a new item, and a list", lambda n: changed(item_id=f"new {n}", title=title), count // 10),
    ):
        spent = []
        for number in range(times):
            start = np.array([time.perf_counter(), time.process_time()])
            call(number)
            spent.append([time.perf_counter(), time.process_time()] - start)
        print(f"  {label}:", *(f"{1000 * x:.1f}" for x in np.median(spent, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=("rate", "swaps", "calls"))
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    args = parser.parse_args()
    if len(args.runs) != 1 + (args.step == "swaps"):
        parser.error("swaps takes two runs, and the other steps take one")
    if args.step == "calls":
        calls(*args.runs)
    else:
        asyncio.run({"rate": rate, "swaps": swaps}[args.step](*args.runs))


if __name__ == "__main__":
    main()
