"""Simulated inputs for the benchmark. Each is written once, as long Parquet."""

from pathlib import Path

import numpy as np
import polars as pl

SPECIES = 10_000
REFERENCE_RECORDS = 5_000_000


def _species(rng: np.random.Generator, count: int) -> np.ndarray:
    """About three quarters of the species are rare, at 5 million records."""
    weights = 1 / (np.arange(SPECIES) + 25.0) ** 1.6
    return rng.permutation(SPECIES)[rng.choice(SPECIES, count, p=weights / weights.sum())]


def _anywhere(rng: np.random.Generator, count: int, width: float = 25.0) -> np.ndarray:
    return rng.uniform([-5, 40], [-5 + width, 58], (count, 2))


def _towns(rng: np.random.Generator, count: int) -> np.ndarray:
    """Towns of Zipf sizes over a thin background. Fewer records cover less ground, at the same density."""
    share = count / (REFERENCE_RECORDS * 3 / 4)
    sizes = 1 / np.arange(1, max(20_000 * share, 2))
    sizes /= sizes.sum()
    town = rng.choice(len(sizes), count, p=sizes)
    spread_km = 0.25 + (sizes[town] * count / 40_000) ** 0.5
    points = _anywhere(rng, len(sizes), 25 * share)[town] + rng.normal(size=(count, 2)) * spread_km[:, None] / [73, 111]
    rural = rng.random(count) < 0.25
    points[rural] = _anywhere(rng, rural.sum(), 25 * share)
    return points


def _roads(rng: np.random.Generator, count: int) -> np.ndarray:
    """A survey every 100 m along winding roads, numbered in order."""
    roads = count // 1000 + 1
    heading = rng.normal(0, 0.1, (roads, 1000)).cumsum(axis=1) + rng.uniform(0, 7, (roads, 1))
    steps = np.stack([np.cos(heading) / 730, np.sin(heading) / 1110], axis=2)
    return (_anywhere(rng, roads)[:, None] + steps.cumsum(axis=1)).reshape(-1, 2)[:count]


def _stacks(rng: np.random.Generator, count: int) -> np.ndarray:
    return _anywhere(rng, 3)[rng.integers(0, 3, count)]


LAYOUTS = {"towns": _towns, "uniform": _anywhere, "roads": _roads, "stacks": _stacks}


def _save(table: pl.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.write_parquet(path.with_suffix(".part"))
    path.with_suffix(".part").replace(path)


def records(folder: Path, layout: str, count: int) -> Path:
    """PO records, four to every three surveys. Beyond 5 million, a folder of regions of the same density."""
    path = folder / f"{layout}-{count}{'.parquet' * (count <= REFERENCE_RECORDS)}"
    for region, first in enumerate(range(0, count, REFERENCE_RECORDS)):
        file = path if count <= REFERENCE_RECORDS else path / f"{region}.parquet"
        if not file.exists():
            rng, size = np.random.default_rng(region), min(count - first, REFERENCE_RECORDS)
            points = LAYOUTS[layout](rng, size * 3 // 4).round(6)
            survey = np.sort(np.concatenate([np.arange(len(points)), rng.integers(0, len(points), size - len(points))]))
            lon = (points[survey, 0] + 30 * region + 180) % 360 - 180
            table = {"survey_id": survey * (count // size) + region, "lon": lon, "lat": points[survey, 1]}
            _save(pl.DataFrame(table | {"species": _species(rng, size)}), file)
    return path


def plots(folder: Path) -> Path:
    """89,000 PA surveys of about 17 species, half of them in an area the size of Denmark."""
    if not (path := folder / "plots.parquet").exists():
        rng = np.random.default_rng(1)
        centres = np.vstack([rng.uniform([8.5, 55], [11.8, 56.9], (1500, 2)), _anywhere(rng, 1500)])
        points = (centres[rng.integers(0, 3000, 89_000)] + rng.normal(0, 0.02, (89_000, 2))).round(6)
        survey = np.repeat(np.arange(89_000), rng.poisson(18, 89_000) + 1)
        table = {
            "survey_id": survey,
            "lon": points[survey, 0],
            "lat": points[survey, 1],
            "species": _species(rng, len(survey)),
        }
        _save(pl.DataFrame(table).unique(maintain_order=True), path)
    return path


def sites(folder: Path, count: int) -> Path:
    """Sites to predict, anywhere."""
    if not (path := folder / f"sites-{count}.parquet").exists():
        lon, lat = _anywhere(np.random.default_rng(2), count).round(6).T
        _save(pl.DataFrame({"survey_id": 10**6 + np.arange(count), "lon": lon, "lat": lat}), path)
    return path
