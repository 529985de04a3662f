import io
import subprocess
import sys

import pytest

from p5_jax.cli.main import main
from p5_jax.data.prepare import output

LOG = "who,item,time\nu,a,1\nu,a,1\nu,b,2\nu,c,3\n,,\n"


def test_the_report_accounts_for_every_row(bench, capsys):
    log, out = bench.write("log.csv", LOG), bench.folder / "it's [new]" / "data"
    assert main(["prepare", str(log), "--out", str(out), "--column", "user=who"]) == 0
    report = capsys.readouterr().out
    assert "5 read, 3 kept, 1 dropped (empty), 1 dropped (duplicate)" in report
    assert "last-basket: 1 train, 1 valid, 1 test" in report
    assert "Families sequential, direct\nLeft out rating (needs the rating field), " in report
    assert [path.name for path in out.parent.iterdir()] == ["data"]


def test_a_table_of_items_given_as_the_log_shows_its_own_header(bench):
    message = bench.refusal("movieId,title,genres\n1,Up,Comedy|Drama|Family|Musical\n")
    assert "no user column among 'movieId', 'title', 'genres'" in message


def test_a_folder_in_use_is_never_overwritten(bench, capsys):
    log, kept = bench.write("log.csv", "user,item\nu,a\n"), bench.write("data/notes.txt", "mine")
    assert main(["prepare", str(log), "--out", str(kept.parent)]) == 2
    assert "already exists" in capsys.readouterr().err and kept.read_text() == "mine"
    kept.unlink()
    assert main(["prepare", str(log), "--out", str(kept.parent)]) == 0


def test_an_interrupted_run_leaves_nothing(bench, monkeypatch):
    write = output.write_table

    def write_then_stop(batches, path):
        write(batches, path)
        raise KeyboardInterrupt

    monkeypatch.setattr(output, "write_table", write_then_stop)
    with pytest.raises(KeyboardInterrupt):
        bench.log("user,item\nu,a\n")
    assert [path.name for path in bench.folder.iterdir()] == ["log.csv"]


def test_the_report_prints_on_an_ascii_terminal(bench, monkeypatch):
    log, terminal = bench.write("log.csv", "user,item,event\nu,a,gehört\n"), io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(terminal, "ascii", write_through=True))
    assert main(["prepare", str(log), "--out", str(bench.folder / "data")]) == 0
    assert rb"1 geh\xf6rt (target)" in terminal.getvalue()


def test_heavy_libraries_load_only_when_used():
    script = """import sys, p5_jax.data.dataset, p5_jax.cli.prepare
assert "duckdb" not in sys.modules
import p5_jax.data.prepare
assert not {"tensorflow", "tensorflow_datasets", "jax"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_global_setting_changes(tmp_path):
    (tmp_path / "log.csv").write_text("user,item\nu,a\n,,\n")
    script = """import csv
limit = csv.field_size_limit()
from p5_jax.data.prepare.pipeline import prepare
prepare("log.csv", "data")
assert csv.field_size_limit() == limit"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
