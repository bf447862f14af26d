"""Refusing early what is too large to unpack or to hold."""

import zipfile
from pathlib import Path

lazy import psutil

from geolabel.support.errors import InputError

MAX_BYTES = 200 << 30
MAX_RATIO = 500  # tables pack about 10 to 1, and wide ones of zeros 100 to 1
ANY_RATIO_BYTES = 256 << 20
BYTES_PER_ROW = 250  # the peak while aggregating, measured


def check_memory(needed: float, advice: str) -> None:
    """Refuse early work that needs more bytes than the machine has."""
    if needed > 1 << 30 and needed > (memory := psutil.virtual_memory().total):
        raise InputError(f"this needs about {needed / 2**30:,.0f} GB of memory, of {memory / 2**30:.0f}: {advice}")


def check_rows(rows: float) -> None:
    """Refuse early a table that will not fit in memory."""
    check_memory(rows * BYTES_PER_ROW, "save it as a folder of Parquet files and pass --scheduler local")


def check_size(size: int, packed: int | None = None) -> None:
    """Refuse a table, or an archive's content, past the limits."""
    if size > MAX_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_BYTES >> 30} GB; split it into Parquet files")
    if packed is not None and size > max(ANY_RATIO_BYTES, MAX_RATIO * packed):
        raise InputError(f"it unpacks to over {MAX_RATIO} times its size, the limit; unpack it yourself")


def check_zip(path: Path) -> None:
    """Refuse a zip file or workbook whose directory promises too much."""
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
