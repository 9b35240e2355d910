"""Load another model's predictions, in place of the four training stages."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_load_predictions

run_load_predictions()
