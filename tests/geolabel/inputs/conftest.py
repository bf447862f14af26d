import geolabel
import pytest


@pytest.fixture
def save(tmp_path):
    def save(content, name="input.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def read(save):
    return lambda content, name="input.csv", **options: geolabel.convert(save(content, name), **options)


@pytest.fixture
def read_as(save):
    return lambda kind, content, name="input.csv", **options: geolabel.Reader(options).read(save(content, name), kind)
