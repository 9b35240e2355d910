"""`python -m rocwise` is the `rocwise` command."""

import sys

from rocwise.cli.main import main

sys.exit(main())
