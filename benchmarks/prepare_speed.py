"""Times `p5 prepare` on a generated CSV log, and optionally RecBole's loading of the same rows.

    python benchmarks/prepare_speed.py FOLDER --rows 20000000 --items 1000000
    python benchmarks/prepare_speed.py FOLDER --rows 20000000 --items 1000000 --events
    python benchmarks/prepare_speed.py FOLDER --rows 2000000 --items 100000 --recbole OTHER_VENV/bin/python

Each program runs in a process of its own. Memory is that process's peak resident size (Linux).
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

# RecBole's part of the same job: read, number, sort by time and split leave-one-out. A general model
# is named, since a sequential one would also copy out every prefix of every history.
RECBOLE = """
import time
from recbole.config import Config
from recbole.data import create_dataset
config = Config(model="BPR", dataset="log", config_dict={
    "data_path": ".", "use_gpu": False,
    "load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"],
                 "item": ["item_id", "title", "brand"]},
    "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "group_by": "user", "mode": "full"},
})
start = time.perf_counter()
dataset = create_dataset(config)
loaded = time.perf_counter()
sizes = [len(part) for part in dataset.build()]
print(f"Less imports: load {loaded - start:.1f} s, split {time.perf_counter() - loaded:.1f} s; rows {sizes}")
"""

# Rows come in no order. Users have 20 rows on average; users and items are skewed, and every item occurs.
# The log of events has sessions of five rows. Half end in a purchase, and a twentieth are a guest's.
GENERATE = """
import duckdb
duckdb.execute('''
    SET enable_progress_bar = false;
    CREATE MACRO draw(n, salt) AS (hash(n, salt) % 1000000007) / 1000000007;
    CREATE VIEW log AS SELECT
        'U' || floor({rows} // 20 * draw(n, 'u') ** 1.5)::BIGINT AS user_id,
        'I' || if(n < {items}, n, floor({items} * draw(n, 'i') ** 3)::BIGINT) AS item_id,
        1 + hash(n, 'r') % 5 AS rating, 1500000000 + hash(n, 't') % 200000000 AS timestamp
        FROM range({rows}) AS t(n);
    CREATE VIEW items AS SELECT 'I' || n AS item_id,
        concat_ws(' ', 'style' || hash(n, 'a') % 300, 'kind' || hash(n, 'b') % 5000, 'no' || n % 9) AS title,
        'brand' || hash(n, 'c') % 2000 AS brand FROM range({items}) AS t(n);
    CREATE VIEW sessions AS SELECT n, n % ({rows} // 5) AS s, n // ({rows} // 5) AS step,
        CASE WHEN step < 3 THEN 'view' WHEN step = 3 THEN 'add_to_cart' WHEN s % 2 = 0 THEN 'purchase'
             WHEN s % 50 = 1 THEN 'return' ELSE 'view' END AS event_type FROM range({rows}) AS t(n);
    CREATE VIEW events AS SELECT
        if(s % 20 = 0, NULL, 'U' || floor({rows} // 20 * draw(s, 'u') ** 1.5)::BIGINT) AS user_id,
        'I' || if(n < {items}, n, floor({items} * draw(s * 5 + least(step, 2), 'i') ** 3)::BIGINT) AS item_id,
        1500000000 + hash(s, 't') % 200000000 + 60 * step AS timestamp, event_type, 'S' || s AS session_id,
        if(event_type = 'purchase', 'O' || s, NULL) AS order_id, if(step < 3, NULL, 1) AS quantity
        FROM sessions;
    COPY {log} TO 'log.csv'; COPY items TO 'items.csv';''')
if {atomic}:
    duckdb.execute('''
    COPY (SELECT user_id "user_id:token", item_id "item_id:token", rating "rating:float",
          timestamp "timestamp:float" FROM log) TO 'log/log.inter' (DELIMITER '\t');
    COPY (SELECT item_id "item_id:token", title "title:token_seq", brand "brand:token" FROM items)
          TO 'log/log.item' (DELIMITER '\t');''')
"""


def measure(label: str, command: list[str], folder: Path) -> None:
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    if status:
        sys.exit(f"{label} failed.")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{label}: {wall:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="the prepared set is left in FOLDER/data")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--events", action="store_true", help="a shop's views, carts, orders and returns")
    parser.add_argument("--recbole", metavar="PYTHON", help="an interpreter that has RecBole")
    args = parser.parse_args()
    (args.folder / "log").mkdir(parents=True, exist_ok=True)
    log = "events" if args.events else "log"
    script = GENERATE.format(log=log, rows=args.rows, items=args.items, atomic=bool(args.recbole))
    subprocess.run([sys.executable, "-c", script], cwd=args.folder, check=True)
    p5 = str(Path(sys.executable).with_name("p5"))
    measure("p5 prepare", [p5, "prepare", "log.csv", "--items", "items.csv", "--out", "data"], args.folder)
    if args.recbole:
        measure("RecBole", [str(Path(args.recbole).absolute()), "-W", "ignore", "-c", RECBOLE], args.folder)


if __name__ == "__main__":
    main()
