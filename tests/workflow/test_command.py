import io
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import sysidreg as sr
from sysidreg.workflow import command

K = np.arange(120)
U = sr.idinput(120, hold=4, seed=0)
Y = signal.lfilter([0, 0.5], [1, -0.5], U) + np.random.default_rng(0).normal(0, 0.01, 120)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **columns):
        pd.DataFrame({"time": K, "u": U, "y [kΩ]": Y} | columns).to_csv("log.csv", index=False)
        command.main(["log.csv", "--max-time", "0.01", *arguments])

    return run


@pytest.mark.parametrize("name", ["log-model.npz", "log-report.html"])
def test_a_file_from_elsewhere_is_kept(run, tmp_path, name):
    sr.arx(sr.iddata(Y, U), 1, 1).save(tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(SystemExit, match="--force"):
        run()
    assert (tmp_path / name).read_bytes() == before


def test_the_command_replaces_its_own_files_and_others_when_told_to(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    (tmp_path / "log-model.npz").write_text("old")
    run("--force")
    run("--no-time", "--Ts", "2")
    assert sr.load("log-model.npz").Ts == 2
    assert rb"y [k\u03a9]" in console.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "columns", "option"),
    [
        ([], {"u": 1}, "as --past LEVEL;"),
        (["--past", "1", "2"], {}, "--past must"),
        (["--holdout", "7"], {}, "--holdout must"),
        (["--time-zone", "Mars"], {}, "--time-zone 'Mars'"),
        (["--missing-values", "-1", "off"], {}, "--missing 'fill'.*--no-missing-values"),
        (["--time", "time"], {"time": 0}, "--no-time and --Ts to"),
        (["--time", "t [x]"], {"t [x]": K}, "--time-unit,"),
    ],
)
def test_errors_name_the_command_s_options(run, arguments, columns, option):
    with pytest.raises(SystemExit, match=option) as refusal:
        run(*arguments, **columns)
    assert "=" not in str(refusal.value)


def test_ctrl_c_ends_the_command_in_one_line(run, monkeypatch, capsys, tmp_path):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "identify", interrupted)
    with pytest.raises(SystemExit, match="130"):
        run()
    assert capsys.readouterr().err == "sysidreg: interrupted.\n"
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]
