"""Each Python sample of the manual is a whole program, and runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE

PACKAGE = Path(__file__).parents[1]
ROOT = PACKAGE.parents[1]
PAGES = [*ROOT.glob("docs/guides/python*.md"), ROOT / "README.md", PACKAGE / "README.md"]
SAMPLES = {
    f"{page.relative_to(ROOT)}:{number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    )
}


def test_every_page_has_samples():
    assert len({name.split(":")[0] for name in SAMPLES}) == len(PAGES) >= 5


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name, tmp_path):
    if "import torch" in SAMPLES[name]:
        pytest.importorskip("torch", reason="NOT TRIED: PyTorch is not installed")
    (tmp_path / "sample.py").write_text(SAMPLES[name])
    subprocess.run([sys.executable, "sample.py"], cwd=tmp_path, timeout=PATIENCE, check=True)
