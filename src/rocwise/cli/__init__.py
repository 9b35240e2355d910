"""The `rocwise` command. Each subcommand's module is imported only when it runs."""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from rocwise.cli.arguments import parser
from rocwise.cli.destinations import require_safe
from rocwise.common.errors import InputError, exit_on_error
from rocwise.io.files import print_any_text


def main(argv: Sequence[str] | None = None) -> int:
    print_any_text()
    arguments = parser().parse_args(argv)
    with exit_on_error():
        try:
            require_safe(arguments)
            status: int | None = import_module(f"rocwise.cli.{arguments.command}").run(arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except InputError, OSError, MemoryError:
            raise
        except Exception:  # a fault of rocwise's own must not read as "the model is worse"
            traceback.print_exc()
            return 2
    return status or 0
