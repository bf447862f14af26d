"""Test scores of the presets and their peers on real surveys.

    uv run --group benchmarks python packages/tighnari-model/benchmarks/accuracy.py DATA [SET...]

docs/results.md says what the folder DATA holds. Models are kept in --folder, so the same command resumes.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import geolabel
import numpy as np
import polars as pl
import real
import tighnari_model
import torch
from tighnari_model.decoders.lists import expected_f1

SETS = ["glc23", "glc-landsat", "swi-transfer", "eu-forest", "nceas"]
LEAST_PRESENCES = 20


def from_matrix(case, surveys, values):
    """A peer's values for the species of `surveys`, and the lists with the best expected F1."""
    vocabulary = pl.Series(surveys.to_sparse()[1])
    listed = expected_f1(torch.tensor(values).clamp(0, 1)).numpy()
    lists = case.sites.table.with_columns(geolabel.Labels.from_mask(listed, vocabulary).column())
    return pl.DataFrame(values, vocabulary.cast(pl.String).to_list(), orient="row"), lists


def commonest(name, case, seed):
    plots = case.surveys["pa"]
    return from_matrix(case, plots, np.tile(plots.to_sparse()[0].mean(axis=0), (len(case.truth), 1)))


def nearest(name, case, seed):
    plots = case.surveys["pa"]
    voter = geolabel.VoteClassifier(k=40, weighted=True).fit(plots, plots.to_sparse()[0])
    return from_matrix(case, plots, voter.predict_proba(case.sites))


def trees(name, case, seed, kind):
    """Where the test sites lie among the plots, the trees also get the coordinates."""
    surveys, coordinates = case.surveys[kind], "po" not in case.surveys
    x, y = case.matrix(surveys, coordinates=coordinates), surveys.to_sparse()[0].toarray()
    model = real.extra_trees(x, y, 100 if coordinates else 300, seed)
    return from_matrix(case, surveys, model.predict(case.matrix(case.sites, coordinates=coordinates)))


def maxent(name, case, seed):
    """The background is the distinct environments of all species' records."""
    records = case.surveys["po"]
    x, at_sites = (case.matrix(own, coordinates=False) for own in (records, case.sites))
    present, vocabulary = records.to_sparse()
    values = [real.maxent(x[own > 0], np.unique(x, axis=0)).predict(at_sites) for own in present.toarray().T]
    return pl.DataFrame(dict(zip(map(str, vocabulary), values, strict=True))), None


def preset(name, case, seed, preset):
    model = FOLDER / f"{name.replace('/', '-')}-{preset}-{seed}"
    tighnari_model.train(**case.surveys, **case.predictors, **case.training, preset=preset, seed=seed, output=model)
    found = tighnari_model.predict(model, sites=case.sites, **case.predictors, probabilities=True)
    assert found.provenance["parameters"]["outlook"] == "surveyed", "the test sites were taken for a scenario"
    return found.probabilities, found.table


def aucs(case, values, least):
    present, vocabulary = case.truth.to_sparse()
    counts = zip(map(str, vocabulary), present.sum(axis=0), strict=True)
    scored = {at: name for at, (name, count) in enumerate(counts) if count >= least and name in values.columns}
    chances = values.select(list(scored.values())).fill_null(0).to_numpy()
    return geolabel.species_scores(chances, present[:, list(scored)])["auc"].to_list()


def score_plots(name, method, seed):
    case = CASES(name)
    values, lists = method(name, case, seed)
    f1 = [np.nan] * 3
    if lists is not None:
        lists = lists.select("survey_id", pl.col("species").fill_null([]))
        f1 = geolabel.score(lists, truth=case.truth, pa=case.surveys["pa"]).values()
    return [*f1, np.mean(aucs(case, values, LEAST_PRESENCES))]


def score_records(name, method, seed):
    means = []
    for parts in real.NCEAS.values():
        cases = {f"nceas/{part}": CASES(f"nceas/{part}") for part in parts}
        means.append(np.mean([auc for own, case in cases.items() for auc in aucs(case, method(own, case, seed)[0], 1)]))
    return [*means, np.mean(means)]


def methods_for(name):
    """Each method, and whether it is run with every seed."""
    on_plots = {"extra trees on the plots": (partial(trees, kind="pa"), False)}
    baselines = {"commonest species": (commonest, False), "40 nearest surveys": (nearest, False)}
    on_records = {"extra trees on the records": (partial(trees, kind="po"), False), "Maxent": (maxent, False)}
    peers = {"nceas": on_records, "swi-transfer": on_plots | on_records}.get(name, baselines | on_plots)
    if name == "eu-forest":  # `paper` would take hours on a CPU
        return peers | {"`default`": (partial(preset, preset="default"), False)}
    return peers | {f"`{own}`": (partial(preset, preset=own), own == "default") for own in ("paper", "default")}


def report(title, runs):
    cells = []
    for figures in np.array(runs, float).T:
        spread = f" ± {figures.std(ddof=1):.4f}" if len(figures) > 1 else ""
        cells.append("" if np.isnan(figures).any() else f"{figures.mean():.4f}{spread}")
    print("|", " | ".join([title, *cells]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="only the methods whose titles hold one of these words")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "tighnari-accuracy"))
    asked = parser.parse_args()
    logging.disable(logging.WARNING)
    FOLDER = asked.folder
    CASES = partial(real.load, asked.data, scratch=FOLDER)
    for name in asked.sets:
        score, columns = score_plots, "F1 | near | far | AUC"
        if name == "nceas":
            score, columns = score_records, "AWT | SA | SWI | mean"
        print(f"\n| {name} | {columns} |\n| --- | --- | --- | --- | --- |")
        for title, (method, seeded) in methods_for(name).items():
            if any(word in title for word in asked.only):
                report(title, [score(name, method, seed) for seed in range(asked.seeds if seeded else 1)])
