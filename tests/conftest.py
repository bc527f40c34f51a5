import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _no_operator_configuration(tmp_path_factory):
    """The developer's own policy and waivers must not change a result."""
    os.environ["ENVAUDIT_CONFIG_DIR"] = str(tmp_path_factory.mktemp("configuration"))
