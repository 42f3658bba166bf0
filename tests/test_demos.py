"""Every demo runs alone in its quick mode, and saves a figure."""

from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1].glob("demos/*.py")


@pytest.mark.parametrize("name", sorted(path.name for path in SCRIPTS if path.stem != "common"))
def test_demo_runs(run_demo, name):
    assert "nan" not in run_demo(name).lower().split()


def test_first_model_on_the_hair_dryer(run_demo, public_data):
    printed = run_demo("first_model.py", str(public_data / "daisy_hair_dryer" / "dryer.dat"))
    (row,) = (line for line in printed.splitlines() if line.startswith("firreg "))
    assert float(row.split()[-1]) >= 83
