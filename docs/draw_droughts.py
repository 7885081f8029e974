"""Draw droughts.png by running the tutorial's own Python, as far as it draws."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

DOCS = Path(__file__).resolve().parent

text = (DOCS / "tutorial.md").read_text("utf-8").partition("](droughts.png)")[0]
blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
with TemporaryDirectory() as folder, chdir(folder):
    shutil.copytree(DOCS.parent / "data_sample", "data_sample")
    exec("\n".join(blocks), {})
    shutil.copy("droughts.png", DOCS)
