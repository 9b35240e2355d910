"""Write the page, the Markdown summary and the figures."""

import _source  # noqa: F401

from rocwise.pipeline.stages import run_report

run_report()
