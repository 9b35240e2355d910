"""Read the table, or generate an example, and select its features."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_make_data

run_make_data()
