"""Reading a user's surveys, records or sites through geolabel."""

import logging
from typing import Any

import geolabel
from geolabel import Surveys
from geolabel.support.options import Source

log = logging.getLogger(__name__)


def read_surveys(source: Source, kind: Any = "surveys", reader: geolabel.Reader | None = None) -> Surveys:
    """A survey table. How it was read is logged, unless it is geolabel's own."""
    surveys = (reader or geolabel.Reader({})).read(source, kind)
    if not (isinstance(source, Surveys) or surveys.provenance):
        log.info("\n".join(surveys.summary))
    return surveys
