"""A disk that fills up."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest


@contextmanager
def files_limited_to(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python 3.11 would cut short the bytecode of a module that is first imported here, and fail on it ever after.
        with patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
