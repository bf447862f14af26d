"""Test scores of the presets and the baselines on real surveys.

    uv run python packages/tighnari-model/benchmarks/accuracy.py DATA [glc23 glc-landsat nceas]

docs/results.md says what the folder DATA holds. Models are kept in --folder, so the same command resumes.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import tighnari_model
import torch
from geolabel.labels import Labels
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import roc_auc_score
from tighnari_model.decoders.lists import expected_f1

REGIONS = {"AWT": ["awt_bird", "awt_plant"], "SA": ["sa"], "SWI": ["swi"]}


def trees(data, train, sites, seed, count, coordinates):
    """The peer: scikit-learn's extra trees on every predictor."""
    table = pl.read_csv(data / "features.csv", infer_schema_length=None)
    table = table.to_dummies(pl.selectors.string()).cast({pl.UInt8: pl.Float64}).fill_null(strategy="mean")
    if (data / "landsat.npz").exists():
        cubes = np.load(data / "landsat.npz")
        flat = pl.DataFrame(cubes["values"].reshape(len(cubes["values"]), -1)).with_columns(surveyId=cubes["survey_id"])
        table = table.join(flat, "surveyId")

    def predictors(surveys):
        places = surveys.table.select("lon", "lat", surveyId="survey_id").join(table, "surveyId", maintain_order="left")
        return places.drop("surveyId", *(() if coordinates else ("lon", "lat"))).to_numpy()

    model = ExtraTreesRegressor(count, min_samples_leaf=5, max_features=1 / 3, n_jobs=-1, random_state=seed)
    return model.fit(predictors(train), train.to_sparse()[0].toarray()).predict(predictors(sites))


def trained(name, **options):
    """A model's folder, and the seconds that its training took."""
    folder, start = FOLDER / name, time.perf_counter()
    tighnari_model.train(output=folder, **options)
    if not (note := FOLDER / f"{name}.json").exists():
        note.write_text(json.dumps(time.perf_counter() - start))
    return folder, json.loads(note.read_text())


def report(name, runs, seconds=()):
    runs = np.array(runs)
    spread = (
        [f" ± {deviation:.3f}" for deviation in runs.std(axis=0, ddof=1)] if len(runs) > 1 else [""] * runs.shape[1]
    )
    cells = [f"{mean:.4f}{deviation}" for mean, deviation in zip(runs.mean(axis=0), spread, strict=True)]
    print("|", " | ".join([name, *cells, f"{max(seconds):.0f} s" if seconds else ""]), "|", flush=True)


def surveys(name):
    data = DATA / name
    train, sites = (geolabel.convert(data / f"{part}.csv") for part in ("train", "test_sites"))
    extras = {"categorical": "landCov"} if name == "glc23" else {"cube": {"landsat": data / "landsat.npz"}}
    store = tighnari_model.prepare(features=data / "features.csv", **extras, output=FOLDER / f"{name}-store")
    matrix, vocabulary = train.to_sparse()

    def score(predictions):
        if isinstance(predictions, np.ndarray):
            mask = expected_f1(torch.tensor(predictions).clamp(0, 1)).numpy()
            predictions = sites.table.with_columns(Labels.from_mask(mask, pl.Series(vocabulary)).column())
        return list(geolabel.score(predictions, truth=data / "test_truth.csv", pa=train).values())

    print(f"\n| {name}, F1 | all | near | far | training |\n| --- | --- | --- | --- | --- |")
    report("commonest species", [score(np.tile(matrix.mean(axis=0), (len(sites), 1)))])
    voter = geolabel.VoteClassifier(k=40, weighted=True).fit(train, matrix)
    report("40 nearest surveys", [score(voter.predict_proba(sites))])
    report("extra trees", [score(trees(data, train, sites, seed, 100, True)) for seed in SEEDS])
    for preset in PRESETS:
        seeds = SEEDS if preset == "default" else SEEDS[:1]
        models, seconds = zip(
            *(trained(f"{name}-{preset}-{seed}", store=store, pa=train, preset=preset, seed=seed) for seed in seeds),
            strict=True,
        )
        for member in (None, "near") if preset == "default" else (None,):
            runs = [score(tighnari_model.predict(model, store=store, sites=sites, member=member)) for model in models]
            report(f"`{preset}`" + ", its network alone" * bool(member), runs, seconds)


def records():
    # A patch of a centimetre merges nothing but records on one point.
    variants = {f"`{preset}`": {"preset": preset} for preset in PRESETS}
    variants["`default`, on raw records"] = {"config": {"geography": {"patch_size_m": 0.01}}}
    print("\n| nceas, AUC | AWT | SA | SWI | mean | training |\n| --- | --- | --- | --- | --- | --- |")
    for title, options in {"extra trees, on raw records": None, **variants}.items():
        runs, seconds = {}, []
        for seed in SEEDS[:1] if title == "`paper`" else SEEDS:
            aucs = {}
            for region, parts in REGIONS.items():
                for part in parts:
                    data = DATA / "nceas" / part
                    po, sites = (geolabel.convert(data / f"{file}.csv") for file in ("po", "test_sites"))
                    if options is None:
                        chances = {title: pl.DataFrame(trees(data, po, sites, seed, 300, False), po.to_sparse()[1])}
                    else:
                        store = tighnari_model.prepare(features=data / "features.csv", output=FOLDER / f"{part}-store")
                        model, took = trained(
                            f"{part}-{''.join(filter(str.isalpha, title))}-{seed}",
                            store=store,
                            po=po,
                            seed=seed,
                            **options,
                        )
                        seconds.append(took)
                        chances = {}
                        for member in (None, "far") if title == "`default`" else (None,):
                            tighnari_model.predict(
                                model, store=store, sites=sites, member=member, probabilities=FOLDER / "p.parquet"
                            )
                            chances[title + ", its network alone" * bool(member)] = pl.read_parquet(
                                FOLDER / "p.parquet"
                            )
                    truth = pl.read_csv(data / "test_truth.csv").sort("surveyId").drop("surveyId", "lon", "lat")
                    for label, table in chances.items():
                        aucs.setdefault(label, {}).setdefault(region, []).extend(
                            roc_auc_score(column, table[column.name]) for column in truth
                        )
            for label, by_region in aucs.items():
                means = [np.mean(values) for values in by_region.values()]
                runs.setdefault(label, []).append([*means, np.mean(means)])
        for label, figures in runs.items():
            report(label, figures, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=["glc23", "glc-landsat", "nceas"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--presets", nargs="+", default=["paper", "default"])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "tighnari-accuracy"))
    arguments = parser.parse_args()
    DATA, FOLDER, SEEDS, PRESETS = arguments.data, arguments.folder, range(arguments.seeds), arguments.presets
    for name in arguments.sets:
        records() if name == "nceas" else surveys(name)
