"""`demo`: `run` on a simulated world, scored against its truth."""

import logging
from pathlib import Path

import geolabel
from geolabel.nearby.partition import is_near
from geolabel.reading import Reader
from geolabel.support.files import whole
from geolabel.support.options import FilePath
from geolabel.validation.scores import Scores, f1_per_survey, mean_by_side

from tighnari_model import pages
from tighnari_model.data.imitation import write_download
from tighnari_model.data.surveys import Sparse
from tighnari_model.folders import claim
from tighnari_model.inference.prediction import predict
from tighnari_model.inference.tuning import commonest
from tighnari_model.model_folder import ModelFolder
from tighnari_model.pipeline import run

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
    model, store = ModelFolder.open(folder / "model"), folder / "store"
    sites, truth, pa = (
        geolabel.convert(path) for path in (store / "sites.parquet", folder / "test_truth.csv", model.surveys("pa"))
    )
    usual = model.vocabulary.filter(
        commonest(Sparse.of(model.lead, model.vocabulary), len(model.vocabulary))[0].numpy()
    )
    predictions = {
        "commonest": sites.table.with_columns(species=usual.to_pylist()),
        **{name: predict(model.path, store=store, member=name, device="cpu").table for name in model.experts},
        "mixture": Reader({}).read(submission, "predictions").table,
    }
    near = is_near(geolabel.partition(sites, pa=pa).table)
    scores = {
        name: mean_by_side(f1_per_survey(own["species"], truth.table["species"]), near)
        for name, own in predictions.items()
    }
    pages.write_report(model.path, store / "sites.parquet", folder / "report.html", scores)
    return scores
