"""Find rocwise for the stage that imports this, and explain an import that fails.

`dvc exp run --temp` and `--queue` run in a copy of the project. If that copy holds the source, it
comes first on the path: otherwise DVC would record the copy's source and run the installed one.
"""

import sys
from pathlib import Path
from types import TracebackType

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "src"


def report_import_error(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """Exit with the upgrade step if `error` is a failed import from rocwise."""
    if isinstance(error, ImportError) and str(error.name).startswith("rocwise."):
        sys.exit(
            f"error: {sys.argv[0]} was written for another rocwise ({error}). Run `rocwise "
            f"upgrade`. If you edited the script, then merge {sys.argv[0]}.new into it."
        )
    sys.__excepthook__(error_type, error, traceback)


if (SOURCE_DIRECTORY / "rocwise").is_dir():
    sys.path.insert(0, str(SOURCE_DIRECTORY))
else:
    sys.excepthook = report_import_error
