"""What `train` was asked for."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from geolabel import Surveys
from geolabel.support.errors import InputError
from geolabel.support.options import Source

from tighnari_model import presets
from tighnari_model.data.store import Store
from tighnari_model.ingest.predictors import Predictors, digest_of
from tighnari_model.model_folder import ModelFolder

_FOLLOWING = ("--background", "--rasters")
"""Background is drawn by the seed and the records, and rasters are read at the surveys, so these change with those."""


@dataclass(frozen=True)
class Request:
    surveys: dict[str, Surveys]
    """Any of `pa`, `po`, `vote-po` and `background`."""
    predictors: Predictors
    sites: Surveys | None
    """Where the user said that the model will predict."""
    area: Source | None
    preset: str
    settings: presets.Settings
    seed: int
    max_uncertainty_m: float | None

    @cached_property
    def store(self) -> Store:
        """The predictors, with any rasters read at the surveys."""
        return self.predictors.at({name: own.table for name, own in self.surveys.items() if name != "vote-po"})

    def to_json(self) -> dict[str, Any]:
        """What must stay the same for training to resume."""
        lasting = {section: values for section, values in self.settings.items() if section != "runtime"}
        request = {"preset": self.preset, "seed": self.seed, "config": lasting}
        request |= {f"--{name}": surveys.digest for name, surveys in self.surveys.items()}
        packed, tables = self.predictors.packed.sources, self.predictors.tables
        request["--store"] = sorted(source.digest for source in packed if source.set != "sites")
        request["--features"] = sorted(source.digest for source in tables if source.set != "sites") or None
        request["--rasters"] = [digest_of(source) for source in self.store.sources if not source.digest] or None
        request["--sites"] = self.sites and self.sites.digest
        request["--area"] = None if self.area is None else str(self.area)
        return json.loads(json.dumps(request))

    def check_same(self, folder: ModelFolder) -> None:
        """Refuse a folder that was asked for in another way."""
        changed = list(_differences(folder.manifest["request"], self.to_json()))
        causes = [name for name in changed if name not in _FOLLOWING]
        if changed:
            raise InputError(
                f"{folder.path}: it was trained with a different {', '.join(causes or changed)}. "
                "Restore that, choose another output, or delete the folder"
            )


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) or isinstance(after, dict):
            yield from _differences(before or {}, after or {}, "" if key == "config" else f"{prefix}{key}.")
        elif before != after:
            yield prefix + key
