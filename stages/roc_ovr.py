"""Evaluate each class against the rest."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_roc_ovr

run_roc_ovr()
