"""All training data must come from one model, or one's bias would become another's weather."""

import re
from collections.abc import Callable

from emulator.base.messages import EmulatorError, listing, warn
from emulator.io.runs.fields import Field, grouped


def _bare(label: str) -> str:
    return re.sub(r"[\W_]", "", label.lower())


def may_be_one_model(first: str, second: str) -> bool:
    """Either name may be unknown, or have more to it, such as an institute or a regional model."""
    return _bare(first) in _bare(second) or _bare(second) in _bare(first)


def _examples(fields: list[Field], label: Callable[[Field], str]) -> list[str]:
    """Return 'label (file)' for each distinct label, whatever its case and punctuation."""
    found: dict[str, str] = {}
    for field in sorted(fields, key=lambda field: (label(field), field.source.name)):
        if label(field):
            found.setdefault(_bare(label(field)), f"{label(field)} ({field.source.name})")
    return list(found.values())


def _refuse_several(fields: list[Field], what: str, label: Callable[[Field], str]) -> str:
    """Return the one label that the fields have, or '' if they have none."""
    examples = _examples(fields, label)
    if len(examples) > 1:
        raise EmulatorError(
            f"The files come from different {what}: {listing(examples)}. Train one emulator for "
            "each, on its own files or members."
        )
    return min(filter(None, map(label, fields)), default="")


def one_esm(fields: list[Field]) -> str:
    """Return the name of the climate model, of which there must be just one."""
    driving = _refuse_several(fields, "driving models", lambda f: f.pedigree.driving_model)
    esm = _refuse_several(fields, "climate models", lambda f: f.identity.esm)
    # Yields and river flow have a model each, so only the fields of one variable must agree.
    for own in grouped(fields, lambda field: field.name).values():
        _refuse_several(own, "impact models", lambda f: f.pedigree.impact_model)
    return f"{esm} driven by {driving}" if driving else esm


def warn_of_versions(fields: list[Field]) -> None:
    """Versions of one model may have climates of their own, but are often close enough to pool."""
    physics = _examples(fields, lambda f: f.pedigree.physics and f"p{f.pedigree.physics}")
    versions = _examples(fields, lambda f: f.pedigree.version)
    for what, examples in (("physics versions", physics), ("versions", versions)):
        if len(examples) > 1:
            warn(
                f"The runs come from different {what} of the model: {listing(examples)}. Where "
                "their climates differ, the difference is taken for weather. To be safe, train "
                "one emulator for each."
            )
