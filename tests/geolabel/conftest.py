import numpy as np
import pytest
import rasterio


@pytest.fixture
def raster(tmp_path):
    """Write a raster under `tmp_path`, from its north-west corner and its cells' size."""

    def write(name, values, *, west=8, north=48, size=1, crs="EPSG:4326", bands=None, dtype="float32", **profile):
        values = np.array(values, dtype, ndmin=3)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        profile |= dict(zip(["count", "height", "width"], values.shape, strict=True))
        transform = rasterio.Affine(size, 0, west, 0, -size, north)
        with rasterio.open(tmp_path / name, "w", dtype=dtype, crs=crs, transform=transform, **profile) as file:
            file.write(values)
            if bands:
                file.descriptions = bands
        return tmp_path / name

    return write
