"""`export`: a model that can be shared, since it holds no survey's place or predictors."""

import shutil
from pathlib import Path
from typing import Any

from geolabel.support.options import FilePath

from tighnari_model.folders import checksums, write_manifest
from tighnari_model.model_folder import OUTLOOKS, ModelFolder
from tighnari_model.nn.network import Network
from tighnari_model.outputs import output_folder
from tighnari_model.reporting.model_page import write_model_report

_PLACELESS = [
    "species.parquet",
    "scores-environment.parquet",
    "importance.parquet",
    "image.safetensors",
    "smooth.safetensors",
    "intensity.safetensors",
]


def export(model: FilePath, *, output: FilePath = "exported-model") -> Path:
    """Write a model that answers from the environment alone, and return its folder.

    It keeps each predictor's quantiles, but no survey, no coordinate, and nothing that was fitted to coordinates alone.

    Args:
        model: A folder that `train` finished.
        output: The folder to write.
    """
    folder = ModelFolder.open(model)
    members = folder.decoder("environment")["curves"]
    copied = [name for name in _PLACELESS if name in folder.manifest["files"]]
    if "trees" in members:  # then they were grown without coordinates, but their leaves list the surveys' species
        copied.append("trees.safetensors")
    networks = [folder.network(expert.name, fold) for expert in folder.plan.experts for fold in expert.numbers]
    names = [*copied, *(path.name for path in networks)]
    with output_folder(
        Path(output), "export", [*names, "model.json", "species.csv", "report.html"], folder.files
    ) as scratch:
        for name in copied:
            shutil.copyfile(folder.path / name, scratch / name)
        for path in networks:
            network = Network.load(path, folder.config, folder.schema)
            network.table_scaler.forget(folder.schema.position)
            network.save(scratch / path.name)
        manifest = _placeless(folder.manifest) | {"files": checksums(scratch, names)}
        write_model_report(ModelFolder(scratch, manifest))
        write_manifest(scratch, "model", manifest)
    return Path(output)


def _placeless(manifest: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in manifest.items() if key != OUTLOOKS["surveyed"]}
    return kept | {
        "exported": True,
        "request": {key: manifest["request"][key] for key in ("preset", "seed", "config")},
        "schema": manifest["schema"] | {"centre": [0.0, 0.0]},
        "evidence": {"environment": manifest["evidence"]["environment"]},
        "shared_sources": {},
    }
