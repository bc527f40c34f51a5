"""The `python` blocks of the registry's pages, run against a real store."""

import re
import subprocess
import sys

from tests.registry.support import DOUBTFUL
from tests.support import ROOT, write_files


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def test_the_pages_work_as_written(site):
    folder = site.folder
    write_files(
        folder, {"incoming/launcher.py": DOUBTFUL, "keys/registry.pub": site.public.read_text()}
    )
    digest = site.record(folder / "incoming/launcher.py").decision.submission.sha256
    site.registry().revoke(digest, reason="Withdrawn by its author.", reviewer=None)
    options = {"cwd": folder, "capture_output": True, "text": True}
    for page, printed in (("registry.md", "revocation:v1"), ("python-api.md", "revoked")):
        (code,) = blocks(page, "python")
        result = subprocess.run([sys.executable, "-c", code], timeout=120, **options)
        assert printed in result.stdout, result.stderr
