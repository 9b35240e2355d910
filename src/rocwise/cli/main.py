"""The entry point of the `rocwise` command."""

import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from pkgutil import resolve_name

from rocwise.cli.destinations import check_destinations
from rocwise.cli.parser import build_parser
from rocwise.core.errors import InputError, MissingOptionsError, exit_on_error
from rocwise.core.schema import format_flags
from rocwise.io.output import configure_standard_streams


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's, and return the exit status."""
    configure_standard_streams()
    arguments = build_parser().parse_args(argv)
    with exit_on_error():
        try:
            check_destinations(arguments)
            status: int | None = resolve_name(arguments.handler)(arguments)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except MissingOptionsError as error:
            command = ["rocwise", *(sys.argv[1:] if argv is None else argv)]
            example = shlex.join([*command, *format_flags(error.suggestions)])
            raise InputError(f"{error}\n\n  {example}" if error.suggestions else error) from None
        except InputError, OSError, MemoryError:
            raise
        except Exception:  # a bug must not exit with status 1, which means "the model is worse"
            traceback.print_exc()
            return 2
    return status or 0
