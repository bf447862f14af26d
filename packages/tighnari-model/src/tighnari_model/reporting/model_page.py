"""A model's evidence for people: report.html, species.csv and the summary that `train` prints."""

from importlib.metadata import version
from typing import Any

import geolabel
import numpy as np
import polars as pl
from geolabel.support import html
from geolabel.support.errors import listing

from tighnari_model.data.tables import read_table, thin
from tighnari_model.decoders import decoder_type
from tighnari_model.members import titles_of
from tighnari_model.model_folder import ModelFolder
from tighnari_model.reporting.browser import browser
from tighnari_model.reporting.small_charts import importance_bars
from tighnari_model.validation.species import LEAST_BLOCKS, LEAST_PRESENCES

_SET_TITLES = {
    "pa": "presence-absence surveys",
    "po": "patches of presence-only records",
    "background": "background sites",
}


def _scores(folder: ModelFolder) -> pl.DataFrame:
    return pl.DataFrame(folder.scores(folder.usual_outlook))


def _evidence(folder: ModelFolder) -> dict[str, Any]:
    return folder.manifest["evidence"][folder.usual_outlook]


def _means(scores: pl.DataFrame) -> tuple[int, list[str]]:
    """The number of species that have enough presences to be scored, and their mean AUC, TSS and Boyce index."""
    scored = scores.filter(pl.col("presences") >= LEAST_PRESENCES, pl.col("auc").is_not_null())
    means = scored.select("auc", "tss", "boyce").mean().row(0)
    return scored.height, ["–" if mean is None else f"{mean:.3f}" for mean in means]


def summary_lines(folder: ModelFolder) -> list[str]:
    """F1 leads for plots with lists of species. For records, or a species or two, it flatters, and AUC leads."""
    scores, evidence = _scores(folder), _evidence(folder)
    count, (auc, tss, boyce) = _means(scores)
    lines = [f"  AUC {auc} (absent everywhere 0.500), TSS {tss}, Boyce {boyce}"]
    if count > 1:
        lines[0] += f": the mean of {count:,} species"
    if not count:
        lines = [f"  No species has the {LEAST_PRESENCES} held-out presences that an AUC needs"]
    if folder.has("pa"):
        f1, titles = evidence["f1"], titles_of(folder)
        others = ", ".join(f"{titles[name]} {value:.3f}" for name, value in f1.items() if name != "mixture")
        lines.insert(0 if evidence["species_each"] >= 2 else 1, f"  F1 {f1['mixture']:.3f} ({others})")
    return [
        f"Validation on {evidence['surveys']:,} held-out surveys:",
        *lines,
        f"  {scores['reliable'].sum():,} of {scores.height:,} species are reliable: see {folder.path / 'report.html'}",
    ]


def write_model_report(folder: ModelFolder) -> None:
    scores = _scores(folder)
    columns = scores.select("species", "surveys", "auc", "tss", "boyce", "threshold", "reliable")
    geolabel.write_table(columns, folder.path / "species.csv")
    importance = pl.DataFrame(read_table(folder.path / "importance.parquet")).partition_by("species", as_dict=True)
    panels = [
        importance_bars(importance[own,].select("predictor", "importance").rows(), 6) for own in scores["species"]
    ]
    reliability = (
        f"A species is reliable if it has {LEAST_PRESENCES} held-out presences in {LEAST_BLOCKS} blocks, and an AUC "
        "two standard errors above 0.5, counting each block's presences as one."
    )
    sections = [
        html.section(
            "Data", "", html.table(["", "count"], _counts(folder)), f"<p></p><p>{html.escape(_inputs(folder))}</p>"
        ),
        html.section("Folds", _folds(folder), _fold_map(folder) if folder.sets else ""),
        _accuracy(folder, scores),
        _calibration(folder) if folder.has("pa") else "",
        html.section("Species", reliability, browser(scores, panels, ["surveys", "auc", "tss", "boyce"])),
        html.section("For a methods section", _methods(folder, scores)),
    ]
    html.write(folder.path / "report.html", "Model report", sections)


def _sets(folder: ModelFolder) -> dict[str, int]:
    counts = folder.manifest["surveys"]
    return {
        title: counts[name] or len(folder.sampled_sets[name]) for name, title in _SET_TITLES.items() if name in counts
    }


def _counts(folder: ModelFolder) -> list[tuple[str, str]]:
    return [(title, f"{count:,}") for title, count in (_sets(folder) | {"species": len(folder.vocabulary)}).items()]


def _inputs(folder: ModelFolder) -> str:
    schema = folder.schema
    names = [*schema.numeric, *(f"{name} (classes)" for name in schema.categories), *schema.shapes]
    return f"The predictors were {listing(names, 60)}."


def _folds(folder: ModelFolder) -> str:
    folds = folder.manifest["folds"]
    how = "given with the surveys" if folds.get("own") else f"of {folds['block_km']:g} km blocks"
    text = (
        f"Models were validated on {folds['folds']} spatial folds {how}, with a buffer of {folds['buffer_km']:.2g} km."
    )
    if "held_out_km" in folds:
        low, median, high = folds["held_out_km"]
        text += f" Held-out surveys lay a median of {median:,.1f} km from a training survey"
        text += f" (quartiles {low:,.1f} and {high:,.1f})."
    if "sites_km" in folds:
        text += f" The places to predict lie a median of {folds['sites_km'][1]:,.1f} km from one."
    return text


def _fold_map(folder: ModelFolder) -> str:
    surveys = folder.lead.take(thin(np.arange(len(folder.lead)), 20_000))
    lon, lat, fold = (surveys[name].to_numpy() for name in ("lon", "lat", "fold"))
    lon = lon % 360 if np.ptp(lon % 360) < np.ptp(lon) - 1 else lon
    axes = html.chart("The surveys, by fold", "longitude", "latitude")
    colours = np.array(html.COLOURS)[fold % len(html.COLOURS)]
    axes.scatter(lon, lat, c=colours, s=np.clip(4000 / len(lon), 1, 14), linewidths=0)
    axes.set_aspect(1 / max(np.cos(np.radians(lat.mean())), 0.2), adjustable="datalim")
    return html.picture(axes, "Map of the folds")


def _accuracy(folder: ModelFolder, scores: pl.DataFrame) -> str:
    rows = [("absent everywhere, or any constant", "0.500", "0.000", "–")]
    for outlook, title in {
        "environment": "from the environment alone",
        "surveyed": "with position and neighbours",
    }.items():
        if folder.has_outlook(outlook):  # type: ignore[arg-type]
            rows.append((f"this model, {title}", *_means(pl.DataFrame(folder.scores(outlook)))[1]))  # type: ignore[arg-type]
    tables = html.table([f"mean of {_means(scores)[0]:,} species", "AUC", "TSS", "Boyce"], rows)
    if folder.has("pa"):
        titles = titles_of(folder)
        f1 = [(titles[name], f"{value:.3f}") for name, value in _evidence(folder)["f1"].items()]
        tables += "<p></p>" + html.table(["species lists", "F1 per survey"], f1)
    explanation = (
        f"On {_evidence(folder)['surveys']:,} held-out surveys, for the species with {LEAST_PRESENCES} presences "
        "there. No survey was scored by a blend that was fitted on it."
    )
    if not folder.has("pa"):
        contrast = (
            "background sites and any other species' records" if folder.has("background") else "other species' records"
        )
        explanation += f" There are no absences, so each species is scored against {contrast}."
    return html.section("Accuracy", explanation, tables)


def _calibration(folder: ModelFolder) -> str:
    axes = html.chart("", "predicted probability", "share present")
    axes.plot([0, 1], [0, 1], ":", color="#999999")
    axes.plot(*_evidence(folder)["calibration"], "o-")
    explanation = (
        "Held-out pairs of a survey and a species, grouped by probability. On the line, it means what it says."
    )
    return html.section("Calibration", explanation, html.picture(axes, "Calibration"))


def _methods(folder: ModelFolder, scores: pl.DataFrame) -> str:
    titles, (count, (auc, tss, boyce)) = titles_of(folder), _means(scores)
    decoder = decoder_type(folder.config).from_json(folder.decoder(folder.usual_outlook))
    members = [titles[name] for name in decoder.members]
    data = " and ".join(f"{number:,} {title}" for title, number in _sets(folder).items())
    text = (
        f"We modelled {scores.height:,} species with tighnari-model {version('tighnari-model')} (preset "
        f"{folder.manifest['request']['preset']}, seed {folder.seed}), after Liu et al. (2025), from {data}. "
        f"{_inputs(folder)} "
    )
    if scores.height > 1 or folder.has("pa"):
        text += f"The model combined these members, each calibrated on held-out surveys: {', '.join(members)}. "
    if folder.has("background"):
        text += (
            "The intensity of all records was fitted against the background by regularised logistic regression on "
            "smooth response curves, and values are given as suitability on a complementary log-log scale. "
        )
    return (
        f"{text}{_folds(folder)} Over the {count:,} species with at least {LEAST_PRESENCES} held-out presences, the "
        f"mean AUC was {auc}, the mean TSS {tss} and the mean continuous Boyce index {boyce}. Ranges were drawn at the "
        f"threshold of the greatest held-out TSS for the {scores['reliable'].sum():,} reliable species, and at the "
        "tenth percentile of the values at its surveys for any other."
    )
