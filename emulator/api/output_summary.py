"""Written output described for people, as plain values and as text."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from emulator.api.sheet import Sheet
from emulator.base.messages import listing
from emulator.io.writers.finding import Output

# Attributes that are too long to show, or are shown in another form.
LEFT_OUT = ("record", "recipe", "member", "checksum", "checksums", "_NCProperties")


def facts(output: Output) -> dict[str, Any]:
    attrs = {name: value for name, value in output.attrs.items() if name not in LEFT_OUT}
    return attrs | {
        "path": str(output.path),
        "kind": output.kind,
        "members": sorted(output.members),
        "unfinished": output.unfinished,
        "recipe": json.loads(output.attrs["recipe"]),
        "can_be_remade": "record" in output.attrs,
    }


def as_text(output: Output, root: Path) -> str:
    """`root` is the path that was asked about, of which the output may be one part."""
    found = facts(output)
    recipe = found["recipe"]
    rows = {
        "Members": f"{len(output.members):,} (ids {_spans(output.members)})",
        "Unfinished": _spans(output.unfinished),
        "Variables": recipe.get("variables"),
        "Years": recipe.get("years"),
        "Selection": found.get("selection"),
        "Driver": found.get("driver", "none: these are residuals"),
        "Alignment": found.get("driver_alignment"),
        "Seed": f"{found.get('seed')} ({found.get('variability')})",
        "Rounded to": found.get("keep_bits") and f"{found['keep_bits']} bits",
        "Climate model": found.get("emulated_model"),
        "Model hash": found.get("model_hash"),
        "Weather hash": found.get("weather_hash"),
        "Made by": found.get("source"),
        "Record": "whole" if found["can_be_remade"] else "too old for `emulator remake`",
    }
    part = "" if output.path == root else f" {output.path.relative_to(root)}"
    sections = {heading: [text] for heading, text in rows.items() if text}
    return Sheet(f"Output{part}: {output.kind}", sections).as_text()


def _spans(members: list[int]) -> str:
    """Write ids as '0-99, 200'."""
    texts = []
    for _, run in groupby(enumerate(sorted(members)), key=lambda pair: pair[1] - pair[0]):
        ids = [member for _, member in run]
        texts.append(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]))
    return listing(texts)
