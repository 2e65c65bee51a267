"""Official schemas, examples and data sets whose licences keep them out of the repository."""

import os
from pathlib import Path

import pytest


def reference(relative_path):
    """A file in the folder that LASTRO_TEST_REFERENCE names. Without that folder, the test skips."""
    folder = os.environ.get("LASTRO_TEST_REFERENCE")
    if not folder:
        pytest.skip("LASTRO_TEST_REFERENCE names no folder of official reference files")
    return Path(folder, relative_path)
