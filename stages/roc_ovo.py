"""Evaluate every ordered pair of classes."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_roc_ovo

run_roc_ovo()
