"""Grids of cells, the GeoTIFFs written on them, and the sites drawn from them."""

import geolabel
import geopandas
import numpy as np
import polars as pl
import pytest
import rasterio
import shapely
from commands import run
from geolabel import Grid, InputError, Stack
from geolabel.rasters import background
from references import GEOD

EUROPE = {"crs": "EPSG:3035", "west": 3.9e6, "north": 2.8e6, "size": 1000}


def world(raster, west=-180, values=None):
    return Stack.open(raster("world.tif", np.ones((180, 360)) if values is None else values, west=west, north=90))


def disc(radius_m=20000, centre=(4e6, 2.7e6), crs=3035):
    return geopandas.GeoDataFrame(geometry=[shapely.Point(centre).buffer(radius_m, 64)], crs=crs)


@pytest.mark.parametrize("cells", [1, 5000, 70_000, 300_000, 10**9])
def test_windows_cover_the_grid_once_and_keep_to_tiles(raster, cells):
    grid = Stack.open(raster("r.tif", np.ones((600, 700)), **EUROPE)).grid()
    visits = np.zeros(grid.shape, int)
    for window in grid.windows(cells):
        visits[window.toslices()] += 1
        assert window.height * window.width <= max(cells, 256) and window.col_off % 256 == 0
        assert window.row_off % 256 == 0 or window.row_off % 256 + window.height <= 256
    assert (visits == 1).all()


@pytest.mark.parametrize(
    "place",
    [
        {"west": 20, "north": 71, "size": 0.5},
        {"crs": "EPSG:3857", "west": 1e6, "north": 9e6, "size": 1000},
        {"crs": "EPSG:2263", "west": 1e6, "north": 2e5, "size": 3000},
    ],
)
def test_cell_areas_are_those_on_the_ground(raster, place):
    grid = Stack.open(raster("r.tif", np.ones((9, 9)), **place)).grid()
    cell = geopandas.GeoSeries([shapely.box(*rasterio.windows.bounds(((8, 9), (8, 9)), grid.transform))], crs=grid.crs)
    expected = GEOD.geometry_area_perimeter(cell.segmentize(place["size"] / 20).to_crs(4326)[0])[0] / 1e6
    assert grid.cell_km2(grid.whole)[-1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("west", [-180, 0])
@pytest.mark.parametrize(("box", "first"), [("170,-20,-170,-10", 170.5), ((-10, 40, 10, 50), -9.5)])
def test_an_area_may_cross_the_antimeridian_or_the_rasters_seam(raster, west, box, first):
    stack = world(raster, west, np.tile((np.arange(360) + west) % 360, (180, 1)))
    grid = stack.grid(area=box)
    lon, lat = grid.centres(grid.whole)
    assert grid.shape == (10, 20) and lon[0] == first and grid.inside(grid.whole).all()
    assert stack.read(grid, grid.whole)[:, 0].tolist() == (np.floor(lon) % 360).tolist()
    assert grid.pixels(lon, lat)[1][:20].tolist() == (np.arange(20) + 0.5).tolist()


@pytest.mark.parametrize("suffix", ["gpkg", "parquet"])
def test_polygons_cut_and_mask_a_grid(raster, tmp_path, suffix):
    path = tmp_path / f"disc.{suffix}"
    disc().to_parquet(path) if suffix == "parquet" else disc().to_file(path)
    grid = Stack.open(raster("r.tif", np.ones((300, 300)), **EUROPE)).grid(area=path)
    assert grid.shape == (40, 40)
    assert grid.cell_km2(grid.whole)[grid.inside(grid.whole)].sum() == pytest.approx(np.pi * 400, rel=0.01)
    assert len(geolabel.grid(path)) == pytest.approx(np.pi * 400, rel=0.02)


@pytest.mark.parametrize(("centre", "crs"), [((2.13e6, 4e6), 3460), ((0, 0), 3031)], ids=["Fiji", "South Pole"])
def test_projected_polygons_may_hold_the_antimeridian_or_a_pole(raster, centre, crs):
    grid = world(raster).grid(area=disc(300_000, centre, crs), cell_km=10)
    assert grid.shape[0] * grid.shape[1] < 5000
    assert grid.cell_km2(grid.whole)[grid.inside(grid.whole)].sum() == pytest.approx(np.pi * 300**2, rel=0.08)


def test_an_area_larger_than_the_raster_keeps_all_of_it_and_one_elsewhere_is_refused(raster):
    stack = Stack.open(raster("r.tif", np.ones((30, 40)), **EUROPE))
    assert stack.grid(area="-180,-90,180,90").shape == (30, 40)
    with pytest.raises(InputError, match="outside the rasters"):
        stack.grid(area="100,0,110,10")
    with pytest.raises(InputError, match="four numbers"):
        stack.grid(area="1,2,3")


def test_too_many_cells_are_refused(raster):
    with pytest.raises(InputError, match="--cell-km"):
        world(raster).grid(cell_km=0.01)


@pytest.mark.parametrize("box", ["8,47,8.5,47.3", "179.8,10,-179.8,10.3"])
def test_the_grid_of_sites_is_the_one_that_made_them(box):
    lon, lat = geolabel.grid(bbox=box, cell_km=3).coordinates.T
    grid = Grid.of_sites(lon[2:], lat[2:])
    np.testing.assert_allclose(grid.centres(grid.whole), [lon, lat], atol=1e-9)
    with pytest.raises(InputError, match="do not lie on a grid"):
        Grid.of_sites(*np.random.default_rng(0).uniform(0, 9, (2, 30)))
    with pytest.raises(InputError, match="two or more rows"):
        Grid.of_sites(lon[:3], lat[:3])


def test_a_raster_given_to_grid_gives_its_cells_that_have_data(raster):
    sites = geolabel.grid(raster("r.tif", [[1, -9999], [np.nan, 4]]))
    assert sites.table.rows() == [(1, 8.5, 47.5), (4, 9.5, 46.5)]


def test_a_written_raster_reads_back_and_is_empty_where_never_written(raster, tmp_path):
    grid = Stack.open(raster("r.tif", np.ones((300, 600)), **EUROPE)).grid()
    window, names = grid.windows(256 * 256)[1], ["Fagus", "Quercus × rosacea", "7", "Abies"]
    block = np.random.default_rng(0).integers(0, 200, (4, 256, 256), np.uint8)
    with geolabel.write_raster(tmp_path / "map.tif", grid, names, dtype="uint8", nodata=255, scale=0.005) as write:
        write(window, block)
    with rasterio.open(tmp_path / "map.tif") as file:
        assert list(file.descriptions) == names and file.scales == (0.005,) * 4 and file.crs.to_epsg() == 3035
        assert (file.read(window=window) == block).all() and file.read(masked=True).count() == block.size
        assert file.transform == grid.transform and file.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1) is None
    with (
        pytest.raises(ValueError, match="expected uint8"),
        geolabel.write_raster(tmp_path / "bad.tif", grid, names, dtype="uint8", nodata=255) as write,
    ):
        write(window, block / 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map.tif", "r.tif"]


@pytest.mark.parametrize("scan", [False, True])
def test_background_is_even_by_ground_area_where_most_layers_have_data(raster, monkeypatch, scan):
    if scan:
        monkeypatch.setattr(background, "_by_trial", lambda *_, **__: None)
    layers = np.ones((3, 180, 360))
    layers[:2, :, :180] = layers[0, :90] = np.nan
    stack = world(raster, values=layers)
    sites = geolabel.background(stack, n=8000)
    lon, lat = sites.coordinates.T
    assert len(np.unique(lon)) == 8000 and lon.min() >= 0
    assert np.histogram(lat, [-90, -30, 0, 30, 90])[0] / 8000 == pytest.approx([0.25] * 4, abs=0.02)
    assert sites.digest == geolabel.background(stack, n=8000).digest != geolabel.background(stack, seed=1).digest


def test_background_finds_an_island_in_a_wide_sea_and_refuses_a_sea_alone(raster):
    sea = np.full((1000, 1000), np.nan)
    sea[500, 700] = 1
    stack = Stack.open(raster("sea.tif", sea, size=0.01))
    assert (stack.at(*geolabel.background(stack, n=200).coordinates.T) == 1).all()
    with pytest.raises(InputError, match=r"no cell within .* has data"):
        geolabel.background(stack, n=200, area="8,47,9,48")


def test_background_keeps_to_an_area_smaller_than_a_cell(raster):
    sites = geolabel.background(world(raster), n=300, area=disc(500))
    assert sites.to_geopandas().to_crs(3035).distance(shapely.Point(4e6, 2.7e6)).max() < 500.01


def test_background_of_an_area_alone_weighs_its_parts_by_ground():
    shape = shapely.MultiPolygon([shapely.box(0, 0, 0.01, 0.01), shapely.box(100, 60, 100.01, 60.01)])
    assert (geolabel.background(shape, n=6000).table["lat"] > 50).mean() == pytest.approx(1 / 3, abs=0.025)


def test_background_and_sample_from_the_command_line(raster, tmp_path):
    raster("climate/heat.tif", [[1, np.nan], [3, 4]])
    run("geolabel", "background", "climate", "--n", 50, "--area", "-5,47,10,48", "-o", "b.csv", cwd=tmp_path)
    run("geolabel", "sample", "b.csv", "climate/*.tif", "again=climate/heat.tif", "-o", "f.csv", cwd=tmp_path)
    assert pl.read_csv(tmp_path / "f.csv").select("heat", "again").rows() == [(1, 1)] * 50
