"""Fit one binary model for each class, on the training rows alone."""

import _source  # noqa: F401

from rocwise.common import paths, pin
from rocwise.common.dask_pool import workers
from rocwise.common.params import Params
from rocwise.pipeline.stage import stage
from rocwise.training.model.fitting import train_model
from rocwise.training.model.learners import uses_sklearn
from rocwise.training.model.storage import save_model


@stage
def main(params: Params) -> None:
    if uses_sklearn(params.train):
        pin.require_pinned_sklearn()
    with workers(params.scheduler) as pool:
        model = train_model(paths.DATASET, paths.LABELS, params.train, params.split.seed, pool)
    save_model(model, paths.MODEL)
