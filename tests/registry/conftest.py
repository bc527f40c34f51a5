import pytest

from tests.registry.support import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
