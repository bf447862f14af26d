"""Naming, matching and reading raster layers."""

import pickle
import shlex

import geolabel
import numpy as np
import polars as pl
import pytest
import rasterio
from geolabel import InputError, Stack
from scipy.io import netcdf_file

SITE = pl.DataFrame({"survey_id": [1], "lon": [8.5], "lat": [47.5]})


def values(stack):
    return dict(zip(stack.names, stack.at([8.5], [47.5])[0].tolist(), strict=True))


def advice(error):
    return shlex.split(str(error.value).rpartition(" pass ")[2])[0]


def test_layers_are_named_by_description_or_else_by_stem(raster, tmp_path):
    raster("a.tif", [[[1]], [[2]]], bands=["mean", "range"])
    raster("b.tif", 3, bands=["Mean"])
    raster("c10.tif", 4, bands=["Band 1"])
    raster("c2.tif", [[[5]], [[6]]])
    assert values(Stack.open(tmp_path)) == {"a_mean": 1, "range": 2, "b_Mean": 3, "c2_1": 5, "c2_2": 6, "c10": 4}
    assert geolabel.sample(SITE, tmp_path).bands == ["a_mean", "a_range", "b", "c2_1", "c2_2", "c10"]


def test_a_folder_skips_sidecars_and_tables(raster, tmp_path):
    raster("bio1.grd", 1, driver="RRASTER")
    raster("soil.bil", 2, driver="EHdr")
    for name in ("records.csv", "soil.bil.ovr.txt", "._bio1.tif", "preview.png"):
        (tmp_path / name).write_text("1,2,3\n")
    assert values(Stack.open(tmp_path)) == values(Stack.open(f"{tmp_path}/*")) == {"bio1": 1, "soil": 2}


def test_names_can_be_given(raster):
    one, two = raster("x=[1].tif", 1), raster("two.tif", [[[2]], [[3]]], bands=["a", "b"])
    assert values(Stack.open(str(one))) == {"x=[1]": 1}
    assert values(Stack.open({"heat": one})) == {"heat": 1}
    stack = Stack.open([f"heat={one}", f"old={two}", f"wet={two}:b", f"first={two}:1"])
    assert values(stack) == {"heat": 1, "old_a": 2, "old_b": 3, "wet": 3, "first": 2}


def test_files_of_one_name_and_empty_folders_are_refused(raster, tmp_path):
    with pytest.raises(InputError, match="found no raster"):
        Stack.open(tmp_path)
    with pytest.raises(InputError, match="both give a layer 'Bio1'"):
        Stack.open([raster("now/bio1.tif", 1), raster("later/Bio1.tif", 2)])


def test_layers_match_by_name_in_any_case_and_by_the_columns_of_sample(raster):
    stack = Stack.open([raster("now.tif", [[[1]], [[2]]], bands=["bio1", "bio2"]), raster("dem.tif", 3, bands=["z"])])
    assert stack.matching(["BIO2", "now_bio1", "dem", "bio3"]) == {"BIO2": "bio2", "now_bio1": "bio1", "dem": "z"}
    assert list(values(stack.select(["BIO2", "dem", "now_bio1"])).items()) == [("BIO2", 2), ("dem", 3), ("now_bio1", 1)]


@pytest.mark.parametrize("wanted", ["climate-2000_bio12", "bio_12"])
def test_the_advice_for_a_missing_layer_works(raster, wanted):
    path = raster("climate 2080.tif", [[[1]], [[12]]], bands=["bio1", "bio12"])
    with pytest.raises(InputError, match=f"no layer {wanted}") as error:
        Stack.open(path).select([wanted])
    assert values(Stack.open(advice(error)).select([wanted])) == {wanted: 12}


def test_a_future_replaces_layers_by_name_whatever_its_file_is_called(raster):
    present = Stack.open([raster("2000.tif", [[[1]], [[2]]], bands=["bio1", "bio2"]), raster("soil.tif", 3)])
    future = Stack.open(raster("2080.tif", [[[20]], [[10]]], bands=["bio2", "bio1"]))
    assert values(present.replace(future)) == {"bio1": 10, "bio2": 20, "soil": 3}
    used = present.select(["2000_bio1", "soil"])
    assert values(used.replace(future, ignore=present.names)) == {"2000_bio1": 10, "soil": 3}
    with pytest.raises(InputError, match="bio2"):
        used.replace(future)


def test_a_future_layer_that_replaces_nothing_is_refused_with_advice_that_works(raster):
    present = Stack.open([raster("bio5.tif", 1), raster("soil.tif", 3)])
    with pytest.raises(InputError, match="nothing is replaced") as error:
        present.replace(Stack.open(raster("bio5_2080.tif", 2)))
    assert values(present.replace(Stack.open(advice(error)))) == {"bio5": 2, "soil": 3}


def test_a_shared_description_never_replaces_another_files_layer(raster):
    present = Stack.open([raster("tmin.tif", 1, bands=["mean"]), raster("tmax.tif", 2, bands=["mean"])])
    future = Stack.open(raster("later/tmax.tif", 5, bands=["mean"]))
    assert values(present.replace(future)) == {"tmin_mean": 1, "tmax_mean": 5}


@pytest.mark.parametrize(
    ("gap", "dtype"), [(-3.4e38, "float32"), (-1.7e308, "float64"), (-9999, "float32"), (-32768, "int16")]
)
def test_undeclared_gaps_are_missing_and_counted(raster, gap, dtype):
    path = raster("r.tif", [[gap, -5]], dtype=dtype)
    np.testing.assert_array_equal(Stack.open(path).at([8.5, 9.5], [47.5, 47.5]), [[np.nan], [-5]])
    assert "1 others with missing values" in geolabel.sample(SITE, path).summary[-1]


def test_a_mask_band_marks_gaps(raster):
    with rasterio.open(path := raster("r.tif", [[1, 2]], dtype="uint8"), "r+") as file:
        file.write_mask(np.array([[False, True]]))
    np.testing.assert_array_equal(Stack.open(path).at([8.5, 9.5], [47.5, 47.5]), [[np.nan], [2]])


@pytest.mark.parametrize("west", [0, -180])
def test_a_patch_across_the_seam_of_a_global_raster_is_whole(raster, west):
    path = raster("r.tif", np.tile(np.arange(36), (18, 1)), west=west, north=90, size=10)
    sites = pl.DataFrame({"survey_id": [1, 2], "lon": [west + 5.0, (west + 535.0) % 360 - 180], "lat": 5.0})
    assert geolabel.sample(sites, path, patch_px=3).patches[:, 0, 1].tolist() == [[35, 0, 1], [34, 35, 0]]


def test_an_ascii_grid_needs_a_crs(tmp_path):
    (path := tmp_path / "r.asc").write_text("ncols 1\nnrows 1\nxllcorner 4e6\nyllcorner 2e6\ncellsize 1e6\n7\n")
    with pytest.raises(InputError, match="pass --crs"):
        Stack.open(path)
    with pytest.raises(InputError, match="is in degrees, but"):
        Stack.open(path, crs="EPSG:4326")
    assert values(Stack.open(path, crs="EPSG:3035")) == {"r": 7}


def test_a_netcdf_in_degrees_gives_a_layer_for_each_variable(tmp_path):
    with netcdf_file(tmp_path / "era.nc", "w") as file:
        for name, centres, units in ("lat", [46.5, 47.5], "degrees_north"), ("lon", [8.5, 9.5], "degrees_east"):
            file.createDimension(name, 2)
            axis = file.createVariable(name, "d", [name])
            axis[:], axis.units = centres, units
        file.createDimension("ends", 2)
        file.createVariable("lat_bnds", "d", ["lat", "ends"])[:] = [[46, 47], [47, 48]]
        file.createVariable("tas", "f", ["lat", "lon"])[:] = [[1, 2], [3, 4]]
        packed = file.createVariable("pr", "h", ["lat", "lon"])
        packed[:], packed.scale_factor = [[10, 20], [30, 40]], 0.5
    assert values(Stack.open(tmp_path / "era.nc")) == {"tas": 3, "pr": 15}


@pytest.mark.parametrize("options", [{}, {"cell_km": 0.7}, {"area": "8.5,46.5,9.5,47.2"}])
def test_reading_a_window_equals_reading_its_centres(raster, options):
    rng = np.random.default_rng(0)
    europe = {"crs": "EPSG:3035", "west": 4.1e6, "north": 2.8e6}
    stack = Stack.open(
        [
            raster("coarse.tif", rng.random((2, 5, 6)), west=7.5, north=48, size=0.4),
            raster("fine.tif", rng.integers(0, 9, (300, 280)), size=1000, nodata=0, **europe),
            raster("part.tif", rng.random((100, 100)), size=1000, **europe),
            raster("middling.tif", rng.random((90, 90)), size=3001.3, **europe),
        ]
    ).select(["coarse_2", "fine", "part", "coarse_1", "middling"])
    grid = stack.grid(**options)
    assert grid.crs == "EPSG:3035"
    for window in grid.windows(40_000):
        np.testing.assert_array_equal(stack.read(grid, window), stack.at(*grid.centres(window)))
    assert pickle.loads(pickle.dumps(stack)).names == stack.names


def test_simulated_rasters_hold_the_fields_and_a_sea(tmp_path):
    made = geolabel.simulate(pa_surveys=100, po_records=300, test_sites=20, output=tmp_path)
    stack = Stack.open(tmp_path / "climate").select(made.features.columns[1:])
    points = np.vstack([part.coordinates for part in (made.pa, made.po, made.test)])
    found = stack.at(*points.T)
    assert np.abs(found - made.features[:, 1:].to_numpy())[:, :2].max() < 0.05 and not np.isnan(found).any()
    grid = stack.grid()
    window = grid.windows(2000)[0]
    cells = stack.read(grid, window)
    land = ~np.isnan(cells[:, 0])
    assert 0.5 < land.mean() < 1
    np.testing.assert_allclose(cells[land], made.world.environment(*grid.centres(window))[land], atol=6e-4)
    change = stack.replace(Stack.open(tmp_path / "climate-2080")).at(*points.T) - found
    assert change.mean(axis=0) == pytest.approx([0.8, -0.5, 0, 0, 0], abs=1e-3)
