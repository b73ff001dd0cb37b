import pytest

from support.sources import file_server


@pytest.fixture
def server(tmp_path):
    with file_server(tmp_path) as http:
        yield http
