"""Makes small inputs take the code paths of millions of rows."""

import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import rocwise.metrics.auc_values
import rocwise.metrics.engine  # noqa: F401 - these two import every module that has a size

SMALL_SIZES = {
    "CHUNK_LENGTH": 6,
    "BATCH_CELL_COUNT": 60,
    "BATCH_POINT_COUNT": 4,
    "MIN_TILED_SCORE_COUNT": 0,
    "MAX_SINGLE_PASS_ROW_COUNT": 0,
}


@contextmanager
def use_small_chunks(is_enabled=True):
    """Patch in SMALL_SIZES if `is_enabled`."""
    modules = [
        module
        for name, module in sys.modules.items()
        if name.startswith(("rocwise.metrics.", "rocwise.core.sorting"))
    ]
    with ExitStack() as stack:
        for name, size in SMALL_SIZES.items() if is_enabled else ():
            matching_modules = [module for module in modules if hasattr(module, name)]
            assert matching_modules, name
            for module in matching_modules:
                stack.enter_context(mock.patch.object(module, name, size))
        yield
