"""One variable of a file may hold many runs, along dimensions of members and experiments."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from emulator.base.messages import EmulatorError
from emulator.io.flags import option
from emulator.io.runs import names
from emulator.io.runs.names import Identity, Pedigree
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source

MEMBER_AXIS = r"number|members?|member_id|reali[sz]ation|ens|ensemble(_member)?|run|variant_label"
EXPERIMENT_AXIS = r"scenario|scen|ssp|rcp|experiment(_id)?"
MODEL_LABELS = (*names.MODEL_KEYS, *names.DRIVING_KEYS, "impact_model")


class Member(NamedTuple):
    identity: Identity
    pedigree: Pedigree
    selection: dict[str, int]  # its place along each dimension that is neither time nor space
    part: str  # what sets it apart from the file's other members; empty if there are none


def _role(source: Source, dim: str, reading: Reading) -> str | None:
    """Say whether a dimension or scalar coordinate runs over members, experiments or models."""
    stated = source.text(dim, "standard_name") if dim in source.names else ""
    if dim == reading.axes.get("member") or stated == "realization":
        return "member"
    if re.fullmatch(MEMBER_AXIS, dim, re.I):
        return "member"
    if re.fullmatch(EXPERIMENT_AXIS, dim, re.I):
        return "experiment"
    return "model" if dim.lower() in MODEL_LABELS and dim in source.names else None


def _text(source: Source, name: str, selection: dict[str, int]) -> str:
    """Return a coordinate's label at one place, or the place if there is no such coordinate."""
    if name not in source.names:
        return str(selection[name])
    variable = source.data.variables[name]
    value = variable.isel(selection, missing_dims="ignore").values
    label = value.tobytes().rstrip(b"\0") if value.ndim else value.item()  # a row of characters
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def _model_labels(source: Source, selection: dict[str, int]) -> dict[str, str]:
    """Return what the coordinates say of the model at one place, as if they were attributes."""
    labels = {}
    for name in source.names:
        if name.lower() in MODEL_LABELS:
            is_characters = source.data.variables[name].dtype == "S1"
            dims = source.dims(name)[:-1] if is_characters else source.dims(name)
            if set(dims) <= set(selection):
                labels[name.lower()] = re.sub(r"\s+", "_", _text(source, name, selection))
    return labels


def _member(source: Source, name: str, selection: dict[str, int], reading: Reading) -> Member:
    attrs = source.attrs(name) | source.data.attrs
    labels = _model_labels(source, selection)
    if set(labels) & set(names.MODEL_KEYS):  # then the attributes are those of just one member
        attrs = {key: value for key, value in attrs.items() if key not in names.MODEL_KEYS}
    if set(labels) & set(names.DRIVING_KEYS):
        attrs = {key: value for key, value in attrs.items() if key not in names.DRIVING_KEYS}
    attrs |= labels
    identity = names.identify(source.file_name, attrs)

    scalars = [key for key in source.names if not source.dims(key) and key in source.data.coords]
    parts = []
    for dim in sorted({*scalars, *selection}):
        role = _role(source, dim, reading)
        if role is None:
            continue
        label = names.tidy_experiment(_text(source, dim, selection))
        label = re.sub(r"^(\d+)(\.0)?$", r"member\1", label)
        is_one_of_several = source.data.sizes.get(dim, 1) > 1
        if is_one_of_several:
            parts.append(label)
        if role == "model":
            continue
        if is_one_of_several and not labels:
            identity = identity._replace(esm=names.model_in_label(label) or identity.esm)
        # A lone number says less than a label in the attributes.
        if is_one_of_several or not (label.startswith("member") and getattr(identity, role)):
            identity = identity._replace(**{role: label})
    pedigree = names.pedigree(source.file_name, attrs, identity)
    return Member(identity, pedigree, selection, "_".join(parts))


def split_members(
    source: Source, name: str, time_and_space: tuple[str, ...], reading: Reading
) -> Iterator[Member]:
    """Yield each run that a variable holds. Its other dimensions must have length 1."""
    sizes = {dim: source.data.sizes[dim] for dim in source.dims(name) if dim not in time_and_space}
    for dim, size in sizes.items():
        if size != 1 and not _role(source, dim, reading):
            raise EmulatorError(
                f"{source.name}: {name} has a dimension {dim} of length {size} besides time and "
                f"space. If it holds members, use {option('axes', f'member={dim}')}. Otherwise "
                f"select one level first, or choose others with {option('variables')}."
            )
    for places in product(*map(range, sizes.values())):
        yield _member(source, name, dict(zip(sizes, places, strict=True)), reading)
