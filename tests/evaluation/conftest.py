import pytest


@pytest.fixture
def run_on_frames(run_command):
    """Save two DataFrames as base.csv and new.csv, and run a command on them."""

    def run_subcommand(subcommand, base, new, *arguments):
        base.to_csv("base.csv", index=False)
        new.to_csv("new.csv", index=False)
        return run_command(subcommand, "base.csv", "new.csv", *arguments)

    return run_subcommand
