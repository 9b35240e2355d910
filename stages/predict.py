"""Score each held-out row with a model that was not trained on it."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_predict

run_predict()
