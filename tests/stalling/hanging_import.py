"""A module whose import never ends."""

import re
from pathlib import Path

Path("import.acts").write_text("started")
re.match(r"(a+)+$", "a" * 80 + "b")
