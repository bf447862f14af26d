"""`run`: from a GeoLifeCLEF download to a submission."""

import logging
from pathlib import Path

from geolabel.support.errors import InputError
from geolabel.support.options import FilePath

from tighnari_model import geography, presets
from tighnari_model.commands.predict import predict
from tighnari_model.commands.prepare import prepare
from tighnari_model.commands.train import train
from tighnari_model.folders import claim, write_text
from tighnari_model.hardware import Hardware
from tighnari_model.ingest import glc
from tighnari_model.ingest.surveys import read_surveys
from tighnari_model.reporting.run_page import write_run_page

log = logging.getLogger(__name__)


def run(
    glc_dir: FilePath,
    *,
    preset: str = "default",
    config: FilePath | presets.Settings | None = None,
    seed: int = 0,
    output: FilePath = "run",
) -> Path:
    """Aggregate, prepare, train, predict and report, and return the submission's path.

    Finished steps are not repeated.

    Args:
        glc_dir: The unpacked download.
        preset: default, paper or tiny.
        config: Settings that override the preset: a TOML file, or a mapping of its sections.
        seed: Seeds the folds, the weights and the order of the surveys.
        output: The folder for the store, the model, report.html and submission.csv.
    """
    folder, settings = Path(output), presets.read_settings(config)
    presets.resolve(preset, settings)  # `merge` needs them checked
    resolved = presets.resolve(preset, presets.merge({"geography": {"patch_crs": glc.PATCH_CRS}}, settings))
    Hardware.choose(resolved.runtime)  # an unusable card is refused before hours of packing
    metadata = glc.metadata_files(Path(glc_dir))
    for needed in ("pa", "sites"):
        if needed not in metadata:
            raise InputError(f"{glc_dir}: it has no {glc.TITLES[needed]} metadata")
    store, model, submission = folder / "store", folder / "model", folder / "submission.csv"
    with claim(folder, "run", keep="store"):
        balanced = strict = None
        if "po" in metadata:
            balanced, strict = folder / "po-balanced.parquet", folder / "po-strict.parquet"
            status, note = metadata["po"].stat(), folder / ".aggregated"
            stamp = repr((status.st_size, status.st_mtime_ns, resolved.geography))
            if not (balanced.exists() and strict.exists() and note.exists() and note.read_text() == stamp):
                records = read_surveys(metadata["po"])
                geography.aggregate(records, "balanced", resolved.geography, balanced)
                geography.aggregate(records, "strict", resolved.geography, strict)
                write_text(note, stamp)
        prepare(glc=glc_dir, po=balanced, output=store)
        train(store=store, vote_po=strict, preset=preset, config=settings, seed=seed, output=model)
        newest = max((store / "store.json").stat().st_mtime_ns, (model / "model.json").stat().st_mtime_ns)
        if not submission.exists() or submission.stat().st_mtime_ns < newest:
            log.info("\n".join(predict(model, store=store, device=resolved.runtime.device, output=submission).summary))
        write_run_page(model, store / "sites.parquet", folder / "report.html")
    return submission
