"""Settings and fixtures for the whole suite."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from rocwise.cli import main

os.environ["DVC_NO_ANALYTICS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


def find_shared(name):
    """Return ../shared/`name`. If it is missing, skip the test, or fail it in CI with ../shared."""
    path = SHARED / name
    if path.exists():
        return path
    if os.environ.get("CI") == "true" and SHARED.exists():
        pytest.fail(f"../shared/{name} is missing")
    pytest.skip(f"needs ../shared/{name}")


@pytest.fixture(scope="session")
def shared_stored_directory():
    """The nine projects that rocwise 0.3.0 stored."""
    return find_shared("stored")


@pytest.fixture(scope="session")
def reference():
    """Look up public reference data, which has its own licences and lives beside the checkout."""
    return lambda name: find_shared(f"reference/{name}")


@pytest.fixture(scope="session")
def expected(reference):
    return json.loads(reference("expected.json").read_text())


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(capfd, monkeypatch, tmp_path):
    """Run `rocwise` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run
