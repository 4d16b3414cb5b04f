import json
import subprocess
import sys
from pathlib import Path

import pytest

import prm_rs

FIXTURES = Path(__file__).parents[2] / "crates/prm-train/tests/fixtures"
TINY = {
    "training.updates": 4,
    "training.batch_size": 4,
    "data.generated": 40,
    "data.validation_size": 8,
}


def command(*arguments):
    """The JSON values that the wheel's own `prm` prints."""
    program = Path(sys.executable).with_name("prm")
    output = subprocess.check_output([program, *map(str, arguments)], text=True)
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture(scope="session")
def scorer():
    return prm_rs.Scorer(FIXTURES / "llama")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRM_CACHE", str(tmp_path / "cache"))
