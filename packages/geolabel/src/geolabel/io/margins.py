"""The rows that people put around their data: units below the header, and totals at the foot."""

import re
from collections.abc import Sequence

from geolabel.io.values import UNIT

UNITS_NOTE, TOTALS_NOTE = "its row of units is no data", "its row of totals is no data"
_UNIT_CELL = re.compile(
    rf"[-–]|[(\[][^\d]*[23]?[)\]]|{UNIT}|deg(?:rees?)?|units?|text|[ymd]+[-/.][ymd/.-]+", re.IGNORECASE
)
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum(?:me)?:?|gesamt:?", re.IGNORECASE)


def is_units_row(cells: Sequence[str], below: Sequence[str]) -> bool:
    """Whether a row holds nothing but units or dashes, one of them above a number."""
    if not all(_UNIT_CELL.fullmatch(cell) for cell in cells if cell):
        return False
    return any(unit and re.match(r"-?\d", cell) for unit, cell in zip(cells, below, strict=False))


def is_totals_row(cells: Sequence[object]) -> bool:
    """Whether a row starts with a word for a total."""
    first = next((str(cell).strip() for cell in cells if cell is not None and str(cell).strip()), "")
    return bool(_TOTAL.fullmatch(first))
