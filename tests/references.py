"""Brute-force versions of geolabel's rules, and awkward tables to try them on. Nothing here uses geolabel."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import polars as pl
from hypothesis import strategies as st
from pyproj import Geod, Transformer
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

GEOD = Geod(ellps="WGS84")
EARTH_CENTRED = Transformer.from_crs(4326, 4978, always_xy=True)
CENTRES = [(8.0, 47.0), (180.0, -17.0), (25.0, 70.0), (180.0, 70.0), (0.0, 89.999), (-70.0, -89.99), (0.0, 0.5)]


def scatter(rng, count, centre, spread_m, *, lattice=False, text=False):
    """Surveys around a centre, some stacked, in shuffled order. On a lattice, many distances tie."""
    offsets = rng.integers(-3, 4, (count, 2)) / 3 if lattice else rng.uniform(-1, 1, (count, 2))
    lon = centre[0] + offsets[:, 0] * min(spread_m / 111e3 / math.cos(math.radians(centre[1])), 180)
    lat = np.clip(centre[1] + offsets[:, 1] * spread_m / 111e3, -90, 90)
    stacked = np.where(rng.random(count) < 0.3, rng.integers(0, min(count, 3), count), np.arange(count))
    species = [sorted(set(rng.zipf(1.4, rng.integers(0, 4)).clip(max=5000).tolist())) for _ in range(count)]
    table = pl.DataFrame(
        {
            "survey_id": rng.permutation(2 * count)[:count],
            "lon": ((lon + 180) % 360 - 180)[stacked],
            "lat": lat[stacked],
            "species": pl.Series(species, dtype=pl.List(pl.Int64)),
            "year": rng.integers(2015, 2019, count),
        }
    )
    if text:
        names = pl.col("species").list.eval("s" + pl.element().cast(pl.String)).list.sort()
        table = table.with_columns(("p" + pl.col("survey_id").cast(pl.String)).alias("survey_id"), names)
    return table


@st.composite
def tables(draw, spread_m, count=1, centres=CENTRES):
    rng, centre = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from(centres))
    style = {"lattice": draw(st.booleans()), "text": draw(st.booleans())}
    return [scatter(rng, draw(st.integers(1, 50)), centre, spread_m, **style) for _ in range(count)]


def by_id(table):
    return table.sort("survey_id").rows(named=True)


def inside(primary, other, size, project):
    if project:
        (x, y), (x2, y2) = (project(row["lon"], row["lat"]) for row in (primary, other))
        return max(abs(x - x2), abs(y - y2)) <= size / 2
    phi = math.radians(primary["lat"])
    w = 1 - GEOD.es * math.sin(phi) ** 2
    north = math.radians(abs(other["lat"] - primary["lat"])) * GEOD.a * (1 - GEOD.es) / w**1.5
    east = math.radians(abs((other["lon"] - primary["lon"] + 180) % 360 - 180)) * GEOD.a / w**0.5 * math.cos(phi)
    return max(north, east) <= size / 2


def aggregate(table, strategy, rare_below, size=640, crs=None, gap=None):
    """Rows of the primary's id, its species and its members."""
    project = crs and Transformer.from_crs(4326, crs, always_xy=True).transform
    rows, absorbed, result = by_id(table), set(), []
    counts = Counter(species for row in rows for species in row["species"])
    for row in rows:
        rare = any(counts[species] < rare_below for species in row["species"])
        if row["survey_id"] not in absorbed or strategy == "loose" or (strategy == "balanced" and rare):
            patch = [other for other in rows if inside(row, other, size, project)]
            patch = [other for other in patch if gap is None or abs(other["year"] - row["year"]) <= gap]
            members = [other["survey_id"] for other in patch]
            absorbed.update(members)
            result.append((row["survey_id"], sorted({s for other in patch for s in other["species"]}), members))
    return result


def ranked(site, surveys):
    """Pairs of geodesic km and survey, nearest first."""

    def rank(row):
        ends = (EARTH_CENTRED.transform(end["lon"], end["lat"], 0) for end in (site, row))
        return round(math.dist(*ends), 6), row["survey_id"]

    others = [row for row in surveys if any(row[key] != site[key] for key in ("survey_id", "lon", "lat"))]
    return [
        (GEOD.inv(site["lon"], site["lat"], row["lon"], row["lat"])[2] / 1000, row) for row in sorted(others, key=rank)
    ]


def mean_labels(pairs, weighted):
    weights = [1 / (km + 5) if weighted else 1 for km, _ in pairs]
    sums = Counter()
    for weight, (_, row) in zip(weights, pairs, strict=True):
        sums.update(dict.fromkeys(row["species"], weight))
    return {species: sums[species] / sum(weights) for species in sorted(sums)}


def auc(presences, absences):
    """The AUC and DeLong's standard error, from every pair."""
    wins = np.array([[(p > a) + (p == a) / 2 for a in absences] for p in presences])
    if min(wins.shape) < 2:
        return wins.mean(), None
    variances = [wins.mean(axis=axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)]
    return wins.mean(), math.sqrt(sum(variances))


def best_tss(presences, absences):
    def tss(cut):
        sensitivity = Fraction(sum(p >= cut for p in presences), len(presences))
        return sensitivity + Fraction(sum(a < cut for a in absences), len(absences)) - 1

    threshold = max(sorted(presences), key=tss)
    assert tss(threshold) == max(map(tss, presences + absences))
    return float(tss(threshold)), threshold


def boyce(presences, everywhere):
    low, high = min(everywhere), max(everywhere)
    width, ratios = (high - low) / 10, []
    for index, start in enumerate(np.linspace(low, high - width, 101).tolist()):
        end = high if index == 100 else start + width
        predicted, expected = (Fraction(sum(start <= v <= end for v in vs), len(vs)) for vs in (presences, everywhere))
        if expected and ratios[-1:] != [predicted / expected]:
            ratios.append(predicted / expected)
    return spearmanr([float(ratio) for ratio in ratios], range(len(ratios)))[0] if len(ratios) > 1 else None


def dissimilarity(training, sites, weights, folds):
    """The index at the sites, and its threshold. The last predictor is a class code."""
    classes = np.unique(training[:, -1])
    training, sites = (np.column_stack([part[:, :-1], part[:, -1:] == classes]) for part in (training, sites))
    weights = np.append(weights[:-1], [weights[-1]] * len(classes)).clip(0)
    training, sites = ((part - training.mean(0)) / training.std(0, ddof=1) * weights for part in (training, sites))
    between = cdist(training, training)
    mean = between.sum() / (len(between) * (len(between) - 1))
    own = np.where(between == 0 if folds is None else folds[:, None] == folds, np.inf, between).min(axis=1) / mean
    low, high = np.percentile(own, [25, 75])
    return cdist(sites, training).min(axis=1) / mean, min(high + 1.5 * (high - low), own.max())
