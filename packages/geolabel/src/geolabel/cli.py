"""The `geolabel` command. Each subcommand hands its options to the public function of the same name."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from geolabel.support.console import READING, CommandLine, Options
from geolabel.support.options import Strategy

cli = CommandLine(
    "geolabel",
    "Turn species records and plot surveys into labels, spatial folds and baselines.",
    "aggregate gbif.zip -o patches.parquet",
)

Files = Annotated[list[Path], Argument(help="One or more files, or a folder of Parquet files.")]
Sites = Annotated[Path, Argument(help="The places to work on.")]
Surveys = Annotated[Path, Option(help="Surveys with their species.")]
Output = Annotated[Path, Option("--output", "-o", help="A .parquet, .csv, .gpkg or .geojson file.")]
Radius = Annotated[float, Option(help="A site is near if a survey lies this close or closer.")]
Threads = Annotated[int | None, Option(min=1, help="By default, every core.")]
Scheduler = Annotated[str | None, Option(help="A Dask scheduler's address, or 'local', for data beyond memory.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
command = partial(cli.command, shared=READING)


def _scored(scores: dict[str, float | None], options: Options) -> None:
    lines = [f"{name:8}{'no such sites' if value is None else f'{value:.4f}'}" for name, value in scores.items()]
    print(json.dumps(scores) if options["json"] else "\n".join(lines))


@command("plots.xlsx -o surveys.parquet")
def convert(file: Files, output: Output = Path("surveys.parquet")) -> None:
    """Read records, plots or sites as a survey table."""


@command("gbif.zip --strategy balanced -o patches.parquet")
def aggregate(
    records: Files,
    strategy: Annotated[
        Strategy, Option(help="An absorbed survey gets its own patch: always, if it has a rare species, or never.")
    ] = "balanced",
    patch_size_m: Annotated[float, Option(help="The side of the square.")] = 640,
    rare_below: Annotated[int, Option(help="A species is rare if fewer surveys hold it.")] = 100,
    patch_crs: Annotated[str | None, Option(help="Align the squares to this projected grid, not to north.")] = None,
    max_year_gap: Annotated[int | None, Option(help="Merge only surveys this many years apart or fewer.")] = None,
    members: Annotated[Path | None, Option(help="List each patch's surveys in this .parquet or .csv.")] = None,
    footprints: Annotated[bool, Option("--footprints", help="Write patch polygons to a GIS file.")] = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
    output: Output = Path("aggregated.parquet"),
) -> None:
    """Merge the presence-only records within each patch.

    Surveys less certain than half a patch are left out, unless --max-uncertainty-m says otherwise.
    """


@command("sites.csv --pa plots.csv -o partition.parquet")
def partition(
    sites: Sites,
    pa: Annotated[Path, Option(help="Presence-absence surveys.")],
    radius_km: Radius = 10,
    scheduler: Scheduler = None,
    threads: Threads = None,
    output: Output = Path("partition.parquet"),
) -> None:
    """Split sites into those near a survey and those far from any."""


@command("sites.csv --surveys plots.csv --k 5 --min-share 0.8 -o votes.csv")
def vote(
    sites: Sites,
    surveys: Surveys,
    k: Annotated[int, Option(help="How many of the nearest surveys vote.")] = 5,
    min_share: Annotated[float, Option(help="A species needs more than this share. 0 gives every share.")] = 0.8,
    weighted: Annotated[bool, Option("--weighted", help="Weigh each vote by 1 / (km + 5).")] = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
    output: Output = Path("votes.parquet"),
) -> None:
    """Label sites with the species that their nearest surveys agree on."""


@command("sites.csv --surveys plots.csv --radius-km 10 -o neighbors.parquet")
def neighbors(
    sites: Sites,
    surveys: Surveys,
    radius_km: Annotated[float, Option(help="How far to look.")] = 10,
    same_year: Annotated[bool, Option("--same-year", help="Count only surveys of the site's year.")] = False,
    leave_out_block_km: Annotated[
        float | None, Option(help="Ignore surveys in the site's own block of this size, for training features.")
    ] = None,
    threads: Threads = None,
    output: Output = Path("neighbors.parquet"),
) -> None:
    """Give sites the distance-weighted species of the surveys around them."""


@command("plots.csv --folds 5 --block-km 10 -o folds.gpkg")
def folds(
    surveys: Files,
    folds: Annotated[int, Option(help="How many folds.")] = 5,
    block_km: Annotated[float | None, Option(help="The side of a block. By default 10.")] = None,
    like: Annotated[
        str | None, Option(help="Sites or rasters. Hold out surveys as far from training as these lie.")
    ] = None,
    min_block_km: Annotated[float | None, Option(help="The smallest block for --like. By default 1.")] = None,
    buffer_km: Annotated[float, Option(help="Mark surveys this close to another fold.")] = 1,
    seed: Seed = 0,
    threads: Threads = None,
    output: Output = Path("folds.parquet"),
) -> None:
    """Deal spatial blocks into buffered cross-validation folds."""


@command("votes.csv --truth held_out.csv --pa plots.csv", _scored)
def score(
    predictions: Annotated[Path, Argument(help="Species by survey id, or a column of probabilities for each.")],
    truth: Surveys,
    pa: Annotated[Path | None, Option(help="Training surveys, to score near and far sites apart.")] = None,
    radius_km: Radius = 10,
    per_species: Annotated[Path | None, Option(help="Write each species' AUC, TSS and Boyce index here.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score lists by F1 per survey, and probabilities by AUC, TSS and the Boyce index."""


@command("grid-features.parquet --training features.parquet --folds folds.parquet -o applicable.gpkg")
def applicability(
    sites: Annotated[Path, Argument(help="Predictors at the places to predict.")],
    training: Annotated[Path, Option(help="Predictors at the surveys that the model learnt from.")],
    predictor: Annotated[list[str] | None, Option(help="Compare this column; may be repeated. By default all.")] = None,
    categorical: Annotated[list[str] | None, Option(help="A column of class codes; may be repeated.")] = None,
    weights: Annotated[Path | None, Option(help="A CSV file of predictor and importance.")] = None,
    folds: Annotated[Path | None, Option(help="The folds that validated the model.")] = None,
    threads: Threads = None,
    output: Output = Path("applicability.parquet"),
) -> None:
    """Mark the sites whose predictors are like those that a model learnt from."""


@command("plots.csv climate.tif soil.tif -o features.parquet")
def sample(
    sites: Sites,
    rasters: Annotated[list[str], Argument(help="Files, folders, quoted patterns or NAME=FILE, in any CRS.")],
    patch_px: Annotated[int | None, Option(help="Cut a square of this many pixels around each site.")] = None,
    threads: Threads = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="By default features.parquet, or patches.npz for patches.")
    ] = None,
) -> Options:
    """Read raster values, or patches, at sites."""
    return {"output": output or Path("patches.npz" if patch_px else "features.parquet")}


@command("--bbox 5.9,45.8,10.5,47.8 --cell-km 2 -o grid.parquet")
def grid(
    area: Annotated[
        str | None, Argument(help="A GIS file of polygons, a raster, or any table to cover the extent of.")
    ] = None,
    bbox: Annotated[str | None, Option(help="West, south, east and north, in degrees.")] = None,
    cell_km: Annotated[float | None, Option(help="The side of a cell. By default 1, or a raster's own.")] = None,
    output: Output = Path("grid.parquet"),
) -> None:
    """Make evenly spaced sites that cover an area, for range maps."""


@command("climate/ --n 10000 --area 5.9,45.8,10.5,47.8 -o background.parquet")
def background(
    area_or_rasters: Annotated[list[str], Argument(help="Rasters, a GIS file of polygons, or W,S,E,N in degrees.")],
    n: Annotated[int, Option(help="How many sites.")] = 10000,
    area: Annotated[str | None, Option(help="Keep to these polygons, or to W,S,E,N, within the rasters.")] = None,
    seed: Seed = 0,
    output: Output = Path("background.parquet"),
) -> None:
    """Draw random sites, evenly by area, where there are data."""


@command("plots.csv gbif.zip patches.parquet -o report.html")
def report(
    files: Annotated[list[Path], Argument(help="The tables to compare.")],
    pa: Annotated[Path | None, Option(help="Presence-absence surveys, to measure the others' distance to.")] = None,
    radius_km: Radius = 10,
    output: Annotated[Path, Option("--output", "-o", help="An .html file.")] = Path("report.html"),
) -> None:
    """Draw maps and histograms on one self-contained page."""


@cli.command("--pa-surveys 2000 --po-records 20000 -o simulated")
def simulate(
    species: Annotated[int, Option(help="How many virtual species.")] = 120,
    pa_surveys: Annotated[int, Option(help="How many presence-absence surveys.")] = 1500,
    po_records: Annotated[int, Option(help="How many presence-only records.")] = 10000,
    test_sites: Annotated[int, Option(help="How many test sites, half of them far.")] = 400,
    seed: Seed = 0,
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")] = Path("simulated"),
) -> None:
    """Simulate virtual species, with surveys, records and test sites."""


def main() -> None:
    """Run the command line."""
    cli.main()
