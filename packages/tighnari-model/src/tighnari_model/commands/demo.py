"""`demo`: `run` on a simulated world, scored against its truth."""

import logging
from pathlib import Path

import geolabel
from geolabel.support.files import whole
from geolabel.support.options import FilePath

from tighnari_model import geography
from tighnari_model.commands.predict import predict
from tighnari_model.commands.run import run
from tighnari_model.decoders.lists import commonest
from tighnari_model.folders import claim
from tighnari_model.ingest.imitation import write_download
from tighnari_model.model_folder import ModelFolder
from tighnari_model.reporting.run_page import Scores, write_run_page

log = logging.getLogger(__name__)
SETTINGS = {
    "near": {"epochs": 14},
    "far": {"epochs": 8, "second_epochs": 3},
    "runtime": {"device": "cpu", "precision": "float32"},
}


def demo(*, seed: int = 0, output: FilePath = "demo") -> dict[str, Scores]:
    """Simulate a small world, run the whole pipeline on it on a CPU, and return each member's scores.

    Args:
        seed: Seeds the world and the training.
        output: The folder for the simulated download (`glc`), its `test_truth.csv`, and everything `run` writes.
    """
    folder = Path(output)
    with claim(folder, "run", keep="glc"):
        if not (folder / "glc").exists():
            world = geolabel.simulate(species=100, pa_surveys=1200, po_records=4000, test_sites=400, seed=seed)
            log.info(*world.summary)
            world.test.write(folder / "test_truth.csv")
            with whole(folder / "glc") as scratch:
                write_download(world, scratch, seed)
    submission = run(folder / "glc", preset="tiny", config=SETTINGS, seed=seed, output=folder)
    scores = _scores(folder, submission)
    write_run_page(folder / "model", folder / "store/sites.parquet", folder / "report.html", scores)
    return scores


def _scores(folder: Path, submission: Path) -> dict[str, Scores]:
    """The test sites' F1: for the commonest species, for each expert alone, and for the submission."""
    model, truth = ModelFolder.open(folder / "model"), geolabel.convert(folder / "test_truth.csv")
    usual = commonest(model.lead_labels.frequencies(len(model.vocabulary)))[0].numpy()
    lists = {"commonest": truth.table.with_columns(species=model.vocabulary.filter(usual).to_pylist())}
    for expert in model.plan.experts:
        lists[expert.name] = predict(model.path, store=folder / "store", member=expert.name, device="cpu").table
    lists["mixture"] = geolabel.Reader({}).read(submission, "predictions").table
    near = geography.are_near(truth.table, geolabel.convert(model.surveys("pa")), model.config.geography.radius_km)
    return {
        name: geolabel.mean_by_side(geolabel.f1_per_survey(own["species"], truth.table["species"]), near)
        for name, own in lists.items()
    }
