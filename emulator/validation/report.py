"""A result as a table for the terminal and as JSON, and the results of several folds as one."""

import json
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.messages import counted
from emulator.validation.scores import CHANGE, OWN, SCORES, Family
from emulator.validation.verdicts import VERDICTS, worst

# The attributes in which folds differ. Each becomes a coordinate: `fold_verdict`, and so on.
OWN_ATTRIBUTES = (
    "verdict",
    "warnings",
    "held_out",
    "held_out_years",
    "training",
    "training_years",
    "model_hash",
)
LINE_LABELS = ("subject", "score", "of_run", "units", "meaning")
COLUMNS = ("Units", "Held-out", "Emulated", "Sampling allows", "Error", "Floor", "Limit", "Verdict")
Row = dict[str, Any]  # one line of a result: its variables and coordinates by name


def as_text(result: xr.Dataset) -> str:
    """Return the scores as a table. Of a cross-validation, it shows the lines that do not pass."""
    if "fold" not in result.dims:
        result = single(result)
        return f"{_table(rows_of(result), columns_of(result))}\n\n{summary(result)}"
    parts = []
    for name, fold in unstack(result).items():
        doubts = [row for row in rows_of(fold) if row["verdict"] != "pass"]
        heading = f"Without {name}: {summary(fold)}"
        parts.append(f"{heading}\n{_table(doubts, COLUMNS)}" if doubts else heading)
    return "\n\n".join([*parts, summary(result)])


def as_json(result: xr.Dataset) -> str:
    """Return the attributes and the scores, without maps and curves."""
    if "fold" not in result.dims:
        return json.dumps(_record(single(result)), indent=2)
    folds = [{"fold": name} | _record(fold) for name, fold in unstack(result).items()]
    return json.dumps(_facts(result) | {"folds": folds}, indent=2)


def summary(result: xr.Dataset) -> str:
    """Count the verdicts, in one sentence."""
    given = [word for word in result["verdict"].values.ravel().tolist() if word]
    counts = ", ".join(f"{given.count(word)} {word}" for word in VERDICTS)
    basis = f"{result.attrs['held_out_years']} years"
    if "fold" in result.dims:
        basis += f" in {counted(result.sizes['fold'], 'fold')}"
    sentence = f"{len(given)} scores on {basis}: {counts}."
    if result.attrs["independent"]:
        return sentence
    if is_daily(result):
        return f"{sentence} The weather was learnt from this record, so this tests the method."
    return f"{sentence} These are training years: no independent test."


def is_daily(result: xr.Dataset) -> bool:
    return bool(result.attrs["frequency"] == "daily")


def columns_of(result: xr.Dataset) -> tuple[str, ...]:
    return (COLUMNS[0], "Record", *COLUMNS[2:]) if is_daily(result) else COLUMNS


def rows_of(result: xr.Dataset) -> list[Row]:
    columns = {
        str(name): variable.values.tolist()
        for name, variable in result.variables.items()
        if variable.dims == ("line",)
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def entries_of(row: Row) -> list[str]:
    """Write a line's entries under COLUMNS."""
    score = SCORES[row["score"]]
    if score.family is Family.IMPOSSIBLE:
        shares = [f"{row[name]:.2g}" for name in ("held_out", "emulated")]
        return [row["units"], *shares, "", "", "", "", row["verdict"]]

    # A number in the variable's own units may be of any size.
    size = abs(row["emulated"]) if score.units == OWN else 10 * row["floor"]
    is_unwieldy = score.units in (OWN, CHANGE) and not 0.1 <= size < 1000
    style = "z#.3g" if is_unwieldy else "z.3f"
    error_style = style if score.units == CHANGE else ".3f"
    return [
        row["units"],
        f"{row['held_out']:{style}}",
        f"{row['emulated']:{style}}",
        f"{row['low']:{style}} to {row['high']:{style}}",
        *(f"{row[name]:{error_style}}" for name in ("error", "floor", "limit")),
        row["verdict"],
    ]


def _table(rows: list[Row], columns: tuple[str, ...]) -> str:
    texts = [["", *columns], *([row["line"], *entries_of(row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    sides = "<<>>>>>><"  # names to the left, numbers to the right
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(template.format(*text).rstrip() for text in texts)


def _facts(result: xr.Dataset) -> dict[str, Any]:
    facts = {name: np.asarray(value).item() for name, value in result.attrs.items()}
    return facts | {"warnings": facts["warnings"].splitlines()}


def _record(result: xr.Dataset) -> dict[str, Any]:
    return _facts(result) | {"lines": rows_of(result)}


def stack(folds: dict[str, xr.Dataset], leave_out: str) -> xr.Dataset:
    """Join results. A line, map or sample that a fold lacks is NaN there, or empty text."""
    results = list(folds.values())
    labels = xr.concat([result["line"].coords.to_dataset() for result in results], "line")
    labels = labels.drop_duplicates("line")
    index = {
        "line": labels["line"].values,
        "map": list(dict.fromkeys(name for result in results for name in result["map"].values)),
        "sample": np.arange(max(result.sizes["sample"] for result in results)),
    }
    padded = [
        result.drop_vars(LINE_LABELS)
        .assign_coords(sample=np.arange(result.sizes["sample"]))
        .reindex(index, fill_value={"verdict": "", "run": ""})
        for result in results
    ]
    stacked = xr.concat(padded, "fold", data_vars="all", coords=["run", "year"], compat="override")
    own = {
        f"fold_{name}": ("fold", [result.attrs[name] for result in results])
        for name in OWN_ATTRIBUTES
    }
    stacked = stacked.drop_vars("sample").assign_coords(labels.coords)
    stacked = stacked.assign_coords({"fold": list(folds), **own})
    stacked.attrs = {
        name: value for name, value in results[0].attrs.items() if name not in OWN_ATTRIBUTES
    }
    return stacked.assign_attrs(
        verdict=worst([result.attrs["verdict"] for result in results]),
        warnings="\n".join(
            f"{fold}: {message}"
            for fold, result in folds.items()
            for message in result.attrs["warnings"].splitlines()
        ),
        held_out_years=sum(result.attrs["held_out_years"] for result in results),
        leave_out=leave_out,
    )


def unstack(stacked: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return each fold's result as `validate` would give it."""
    return {fold: single(stacked.sel(fold=fold)) for fold in stacked["fold"].values.tolist()}


def single(result: xr.Dataset) -> xr.Dataset:
    """Take the padding off one fold that was selected. Leave a plain validation as it is."""
    if "fold" not in result.coords:
        return result
    own = {name: result[f"fold_{name}"].item() for name in OWN_ATTRIBUTES}
    result = result.isel(line=result["verdict"].values != "", sample=result["run"].values != "")
    result = result.drop_vars(["fold", *(f"fold_{name}" for name in own)])
    return result.assign_coords(year=result["year"].astype(int)).assign_attrs(own)
