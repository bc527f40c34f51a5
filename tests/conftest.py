import os
import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def _no_operator_configuration(tmp_path_factory):
    """The developer's own policy and waivers must not change a result."""
    os.environ["ENVAUDIT_CONFIG_DIR"] = str(tmp_path_factory.mktemp("configuration"))


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell's background job ignores Ctrl-C, and so would each command that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
