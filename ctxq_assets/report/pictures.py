"""Turn Vega-Lite specs into SVG, PNG and PDF.

The converter keeps Python's lock while it works, and reads its fonts once for a whole process. So it runs in a process
of its own, with this file as the script, which is why the file imports nothing of ctxq.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import vl_convert

SUFFIXES = ("svg", "png", "pdf")
FAILURES = "failures.json"
# The converter opens an installed font's file again for every letter. The font that it carries is in memory, which is
# several times quicker, but it has only the Latin, Greek and Cyrillic alphabets.
NO_INSTALLED_FONTS = "<fontconfig><dir>/nonexistent</dir></fontconfig>"
NEEDS_INSTALLED_FONTS = re.compile("[^\x00-\u04ff\u2010-\u2026]")

Pictures = dict[str, bytes]  # by suffix


def render_all(specs: Mapping[str, dict[str, Any]]) -> dict[str, Pictures | str]:
    """Returns each spec's pictures, or the cause of its failure. A spec's name must suit a file."""
    if not specs:
        return {}
    with tempfile.TemporaryDirectory(prefix="ctxq-figures-") as scratch:
        folder, environment = Path(scratch), dict(os.environ)
        order = json.dumps(specs, ensure_ascii=False)
        if not NEEDS_INSTALLED_FONTS.search(order):
            (folder / "fonts.conf").write_text(NO_INSTALLED_FONTS)
            environment["FONTCONFIG_FILE"] = str(folder / "fonts.conf")
        command = [sys.executable, "-P", __file__, scratch]
        status = subprocess.run(command, input=order.encode(), env=environment, capture_output=True).returncode
        if status:
            return dict.fromkeys(specs, f"exit status {status} of the converter")
        causes = json.loads((folder / FAILURES).read_bytes())
        return {
            name: causes.get(name) or {suffix: (folder / f"{name}.{suffix}").read_bytes() for suffix in SUFFIXES}
            for name in specs
        }


def cause_of(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _render(specs: Mapping[str, dict[str, Any]], folder: Path) -> None:
    """Writes the pictures, and the cause of each failure."""
    causes = {}
    for name, spec in specs.items():
        try:
            svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
            pictures = svg.encode(), vl_convert.svg_to_png(svg, scale=1.5), vl_convert.svg_to_pdf(svg)
            for suffix, data in zip(SUFFIXES, pictures):
                (folder / f"{name}.{suffix}").write_bytes(data)
        except Exception as error:  # one figure must not cost the others
            causes[name] = cause_of(error)
    (folder / FAILURES).write_text(json.dumps(causes))


if __name__ == "__main__":
    _render(json.load(sys.stdin.buffer), Path(sys.argv[1]))
