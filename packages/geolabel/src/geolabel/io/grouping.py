"""Records into surveys."""

import re

import numpy as np
import polars as pl

from geolabel import earth
from geolabel.io.added import ADDED
from geolabel.io.records import Tally
from geolabel.labels import list_column, offsets_of, positions, run_starts
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions

SAME_PLACE_M = 100.0
_ORDER = ["survey_id", "lon", "lat", "species", "year", "uncertainty_m", *ADDED]


def in_order(table: pl.DataFrame) -> pl.DataFrame:
    """A survey table's columns, in their usual order."""
    return table.select(name for name in _ORDER if name in table.columns)


def combine(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The records of several sources. Keys whose types differ become text."""
    if len(parts) == 1:
        return parts[0]
    # Columns that a command added describe one table. `n_merged` stays, to mark an aggregate.
    dropped = set(ADDED) - {"n_merged"}
    parts = [part.drop(dropped, strict=False) for part in parts]
    return pl.concat(parts, how="diagonal_relaxed")


def own_folds(records: pl.DataFrame) -> pl.DataFrame:
    """The distinct values of the user's own fold column. Those of several parts can be combined."""
    return records.select(pl.selectors.by_name("own_fold", require_all=False)).unique().drop_nulls()


def fold_note(folds: pl.DataFrame) -> list[str]:
    """The summary's line on how the user's own folds are numbered."""
    if folds.is_empty():
        return []
    pairs = [f"{fold} is {number}" for number, fold in enumerate(_in_fold_order(folds))]
    return [f"{len(pairs)} folds from its own column, numbered from 0: {listing(pairs)}"]


def _in_fold_order(folds: pl.DataFrame) -> pl.Series:
    """Sorted, with fold2 before fold10."""
    distinct = folds["own_fold"].unique()
    return distinct.sort() if distinct.dtype != pl.String else pl.Series(sorted(distinct, key=_natural))


def _natural(text: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text


def group(records: pl.DataFrame, folds: pl.DataFrame, options: ReadOptions, tally: Tally) -> pl.DataFrame:
    """The survey table. A survey's uncertainty is that of its least certain record.

    `folds` are the `own_folds` of the whole input, of which `records` may be a part.
    """
    if not folds.is_empty():
        own = records["own_fold"] if "own_fold" in records.columns else pl.repeat(None, records.height, eager=True)
        records = records.with_columns(fold=positions(own, _in_fold_order(folds)).cast(pl.Int64))
    limit = options.get("max_uncertainty_m")
    if limit is not None and "uncertainty_m" in records.columns:
        vague = records["survey_id"].is_in(records.filter(pl.col("uncertainty_m") > limit)["survey_id"].implode())
        tally.dropped[f"in surveys with uncertainty above {limit:g} m"] += int((vague & records["counted"]).sum())
        records = records.filter(~vague)
    records = records.drop("counted", "own_fold", strict=False)
    if not records["survey_id"].is_sorted():
        records = records.sort("survey_id")
    ids = records["survey_id"]
    new = run_starts(ids.to_numpy() if ids.dtype == pl.Int64 else ids.rle_id().to_numpy())
    survey = np.cumsum(new, dtype=np.uint32) - np.uint32(1)
    paired = [name for name in ("species", "share", "weight") if name in records.columns]
    rest = records.drop(paired)
    table = rest if new.all() else _reconcile(rest, new, survey, options.get("repeat_visits") == "merge")
    if "species" in paired:
        table = table.with_columns(_lists(records.select(paired), survey, table.height))
    return in_order(table)


def _lists(items: pl.DataFrame, survey: np.ndarray, surveys: int) -> list[pl.Series]:
    """Each survey's species, sorted and without repeats."""
    if items["species"].has_nulls():
        present = items["species"].is_not_null()
        items, survey = items.filter(present), survey[present.to_numpy()]
    keys = items["species"]
    small = keys.dtype == pl.Int64 and keys.is_between(0, 2**32 - 1).all()
    if small:
        codes = keys.to_numpy()
    else:
        vocabulary = keys.unique().sort()
        codes = positions(keys, vocabulary).to_numpy()
    pairs = survey.astype(np.int64) << 32
    pairs |= codes
    if items.width > 1:
        order = np.argsort(pairs)
        pairs, items = pairs[order], items[order]
    else:
        pairs.sort(kind="stable")  # which is the quicker, as they are in order of survey already
    first = run_starts(pairs)
    pairs = pairs if first.all() else pairs[first]
    offsets = offsets_of(np.bincount(pairs >> 32, minlength=surveys))
    pairs &= 2**32 - 1
    others = [list_column(column.name, offsets, column.filter(first)) for column in items.drop("species")]
    return [list_column("species", offsets, pairs if small else vocabulary.gather(pairs)), *others]


def _reconcile(records: pl.DataFrame, new: np.ndarray, survey: np.ndarray, merge_years: bool) -> pl.DataFrame:
    """One row per survey. Only the few surveys whose records disagree need more than their first record."""
    table = records.filter(new)
    shared = [name for name in ("lon", "lat", "year", "uncertainty_m", "fold") if name in records.columns]
    if not shared:
        return table
    changed = records.select(pl.any_horizontal(pl.col(shared).ne_missing(pl.col(shared).shift()))).to_series()
    disagree = np.zeros(table.height, bool)
    disagree[survey[changed.to_numpy() & ~new]] = True
    if not disagree.any():
        return table
    records = records.filter(disagree[survey])
    rules: dict[str, pl.Expr] = {name: pl.col(name).max() for name in ("year", "uncertainty_m") if name in shared}
    if "fold" in shared:
        rules["fold"] = pl.col("fold").min()  # a survey is held out whole, or it would be tested on itself
    if "lon" in shared:
        _check_places(records)
        unwrapped = pl.when(pl.col("lon").max() - pl.col("lon") > 180).then(pl.col("lon") + 360).otherwise("lon")
        rules |= {"lon": unwrapped.median(), "lat": pl.col("lat").median()}
    if "year" in shared and not merge_years:
        revisited = records.filter(pl.col("year") < pl.col("year").max().over("survey_id"))
        if revisited.height:
            raise InputError(
                f"survey {revisited['survey_id'][0]} has records from several years: pass --repeat-visits split "
                "for a survey for each year, or --repeat-visits merge for one"
            )
    settled = records.group_by("survey_id", maintain_order=True).agg(**rules)
    if "lon" in shared:
        settled = settled.with_columns(pl.col("lon") - 360 * (pl.col("lon") > 180))
    return table.with_columns(table[name].scatter(np.flatnonzero(disagree), settled[name]) for name in rules)


def _check_places(records: pl.DataFrame) -> None:
    places = records.select("survey_id", "lon", "lat").unique(maintain_order=True)
    points = earth.cartesian(places["lon"].to_numpy(), places["lat"].to_numpy())
    starts = np.flatnonzero(run_starts(places["survey_id"].rle_id().to_numpy()))
    extent = np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts)
    ends = np.append(starts[1:], len(points))
    for wide in np.flatnonzero(np.linalg.norm(extent, axis=1) > SAME_PLACE_M):
        own = points[starts[wide] : ends[wide]]
        for point in own:
            apart = np.linalg.norm(own - point, axis=1).max()
            if apart > SAME_PLACE_M:
                raise InputError(
                    f"survey {places['survey_id'][int(starts[wide])]} lies at places {apart:,.0f} m apart; correct "
                    "it, or pass --id-column with another column, or 'none' to group by place and day"
                )
