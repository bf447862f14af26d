"""`explain`: which predictors matter to each species, and how."""

from collections.abc import Iterable
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
from geolabel.support.options import FilePath

from tighnari_model.data.tables import read_table
from tighnari_model.hardware import threads_for_all
from tighnari_model.ingest.arguments import as_list
from tighnari_model.model import Model
from tighnari_model.outputs import output_folder
from tighnari_model.reporting.explain_page import write_explain_page
from tighnari_model.responses import correlated_pairs, responses

_NAMES = ["importance.csv", "overall-importance.csv", "responses.csv", "index.html"]


def explain(
    model: FilePath,
    *,
    species: str | int | Iterable[str | int] | None = None,
    device: str = "auto",
    threads: int | None = None,
    output: FilePath = "explanation",
) -> list[Path]:
    """Write each predictor's importance and response curve, as tables and a page, and return their paths.

    Args:
        model: A folder that `train` finished, or that `export` wrote.
        species: The species to explain. By default, all.
        device: A torch device. By default, the best.
        threads: By default, every core.
        output: The folder to write.
    """
    trained, folder = Model(model, device=device, species=as_list(species)), Path(output)
    with threads_for_all(threads), output_folder(folder, "explanation", _NAMES, trained.folder.files) as scratch:
        curves = list(responses(trained))
        importance = pl.DataFrame(read_table(trained.folder.path / "importance.parquet"))
        importance = trained.vocabulary.to_frame().join(importance, "species", maintain_order="left_right")
        overall = importance.group_by("predictor", maintain_order=True).agg(pl.col("importance").mean())
        overall = overall.sort("importance", descending=True, nulls_last=True, maintain_order=True)
        geolabel.write_table(importance, scratch / "importance.csv")
        geolabel.write_table(overall, scratch / "overall-importance.csv")
        geolabel.write_table(_long_table(trained.vocabulary, curves), scratch / "responses.csv")
        write_explain_page(scratch / "index.html", trained, importance, overall, curves, correlated_pairs(trained))
    return [folder / name for name in _NAMES]


def _long_table(species: pl.Series, curves: list[tuple[str, list, np.ndarray]]) -> pl.DataFrame:
    parts = [
        pl.DataFrame(
            schema={"species": species.dtype, "predictor": str, "value": pl.Float32, "probability": pl.Float32}
        )
    ]
    for name, values, heights in curves:
        column = pl.Series(values * len(species), dtype=None if isinstance(values[0], str) else pl.Float32)
        own = species.gather(np.repeat(np.arange(len(species)), len(values))).to_frame()
        parts.append(own.with_columns(predictor=pl.lit(name), value=column, probability=heights.T.ravel()))
    return pl.concat(parts, how="vertical_relaxed").sort("species", maintain_order=True)
