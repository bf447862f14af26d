import geolabel
import pytest
import tighnari_model
from tighnari_model.ingest.imitation import write_download


@pytest.fixture(scope="session")
def world():
    return geolabel.simulate(species=40, pa_surveys=200, po_records=300, test_sites=40)


@pytest.fixture(scope="session")
def download(world, tmp_path_factory):
    """The simulated world in the GeoLifeCLEF layout. Tests must not change it."""
    write_download(world, folder := tmp_path_factory.mktemp("glc"))
    return folder


@pytest.fixture(scope="session")
def store(download, tmp_path_factory):
    po = geolabel.aggregate(download / "GLC25_P0_metadata_train.csv")
    return tighnari_model.prepare(glc=download, po=po, output=tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def table_store(world, tmp_path_factory):
    return tighnari_model.prepare(features=world.features, output=tmp_path_factory.mktemp("table-store"))
