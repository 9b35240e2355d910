"""Assign each row to a partition or fold, with its K binary targets."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_split_labels

run_split_labels()
