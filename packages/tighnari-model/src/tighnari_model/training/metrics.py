"""metrics.csv: the losses of each epoch."""

import csv
import io
import threading
from pathlib import Path
from typing import Any

from tighnari_model.folders import write_text

History = list[dict[str, Any]]
_turn = threading.Lock()  # each helper's rows come on a thread of its own


def record_metrics(folder: Path, stage: str, history: History) -> None:
    """Replace a stage's rows, so that epochs repeated after an interruption appear once."""
    text = io.StringIO()
    writer = csv.DictWriter(text, ["stage", *history[0]], lineterminator="\n")
    writer.writeheader()
    with _turn:
        others = [row for row in read_metrics(folder) if row["stage"] != stage]
        writer.writerows(sorted([*others, *({"stage": stage, **row} for row in history)], key=_network_of))
        write_text(folder / "metrics.csv", text.getvalue())


def _network_of(row: dict[str, Any]) -> tuple[bool, int]:
    expert, fold, *_ = row["stage"].split("-")
    return expert == "far", int(fold)


def read_metrics(folder: Path) -> list[dict[str, str]]:
    path = folder / "metrics.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []
