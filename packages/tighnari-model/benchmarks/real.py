"""The real data sets that the benchmarks share, and the peers that are run on them."""

from dataclasses import dataclass, field

import geolabel
import numpy as np
import polars as pl

NCEAS = {"AWT": ["awt_bird", "awt_plant"], "SA": ["sa"], "SWI": ["swi"]}


@dataclass
class Case:
    """`predictors` are options for both `train` and `predict`, and `training` for `train` alone."""

    surveys: dict
    truth: geolabel.Surveys
    predictors: dict
    training: dict = field(default_factory=dict)
    table: pl.DataFrame | None = None
    """Every predictor as numbers, by survey id, for the peers."""

    @property
    def sites(self):
        return geolabel.Surveys(self.truth.table.select("survey_id", "lon", "lat"))

    def matrix(self, surveys, *, coordinates):
        places = surveys.table.select("survey_id", "lon", "lat").join(self.table, "survey_id", maintain_order="left")
        return places.drop("survey_id", *(() if coordinates else ("lon", "lat"))).to_numpy()


def numbers(table):
    table = table.drop("lon", "lat", strict=False).to_dummies(pl.selectors.string())
    return table.with_columns(pl.exclude("survey_id").cast(pl.Float32).fill_null(strategy="mean"))


def eu_rasters(data):
    return [data / "rasters" / f"{name}.tif" for name in ("climate-2000", "elevation", "landsystem")]


def load(data, name, scratch):
    """A set of docs/results.md, or a part of nceas such as nceas/swi."""
    if name == "eu-forest":
        plots, truth = (geolabel.convert(data / name / f"{part}.parquet") for part in ("train", "test_truth"))
        places = pl.concat(own.table.select("survey_id", "lon", "lat") for own in (plots, truth))
        table = numbers(geolabel.sample(places, eu_rasters(data)).table)
        return Case({"pa": plots}, truth, {"rasters": eu_rasters(data)}, {"categorical": "landsystem"}, table)

    folder = data / ("nceas/swi" if name == "swi-transfer" else name)
    truth, predictors = geolabel.convert(folder / "test_truth.csv"), {"features": folder / "features.csv"}
    table = numbers(geolabel.read_predictors(folder / "features.csv"))
    if name.startswith("nceas"):
        return Case({"po": geolabel.convert(folder / "po.csv")}, truth, predictors, table=table)
    if name == "swi-transfer":
        in_west = pl.col("lon") < pl.col("lon").median()
        west, east = (geolabel.Surveys(truth.table.filter(side)) for side in (in_west, ~in_west))
        return Case({"pa": west, "po": geolabel.convert(folder / "po.csv")}, east, predictors, table=table)
    plots = {"pa": geolabel.convert(folder / "train.csv")}
    if name == "glc23":
        return Case(plots, truth, predictors, {"categorical": "landCov"}, table)

    import tighnari_model

    cubes = np.load(folder / "landsat.npz")
    flat = pl.DataFrame(cubes["values"].reshape(len(cubes["values"]), -1)).with_columns(survey_id=cubes["survey_id"])
    store = tighnari_model.prepare(**predictors, cube={"landsat": folder / "landsat.npz"}, output=scratch / name)
    return Case(plots, truth, {"store": store}, table=table.join(flat, "survey_id"))


def extra_trees(x, y, count, seed=0):
    from sklearn.ensemble import ExtraTreesRegressor

    return ExtraTreesRegressor(count, min_samples_leaf=5, max_features=1 / 3, n_jobs=-1, random_state=seed).fit(x, y)


def maxent(presences, background):
    """elapid's Maxent with its defaults, on arrays of predictors."""
    import elapid

    recorded = np.repeat([1, 0], [len(presences), len(background)])
    model = elapid.MaxentModel(n_cpus=1)
    model.fit(np.vstack([presences, background]), recorded)
    return model
