"""A result as one web page that needs no other file."""

from base64 import b64encode
from html import escape
from importlib.resources import files
from importlib.util import find_spec
from io import BytesIO
from itertools import groupby
from string import Template

import xarray as xr

from emulator.core.messages import counted, install_command
from emulator.validation.report import (
    Row,
    columns_of,
    entries_of,
    is_daily,
    rows_of,
    single,
    summary,
    unstack,
)
from emulator.validation.verdicts import JURY

NO_PICTURES = f"For pictures, install matplotlib: {install_command('plot')}"
FULL_GAUGE = 3  # the excess that fills a line's gauge
OF_RUNS = f"""The emulator was driven with the held-out runs' own smoothed global mean temperature.
Every statistic was then measured in the same way on those runs and on each of {JURY} members. An
anomaly is a departure from a run's own quadratic fit to the global mean, and sd is a standard
deviation. What sampling allows comes from the scatter among members, widened for the finite
training set and for the number of scores."""
OF_DAYS = f"""{JURY} members were made for the record's years and cells, and were given its gaps.
Every statistic was then measured in the same way on them and on the record, which takes the place
of held-out data. What sampling allows is the record's own error: the larger of the scatter when
its years are drawn again at random, and that among members. It is widened where the emulator or
the weather learnt from other years, and for the number of scores."""


def as_html(result: xr.Dataset) -> str:
    """Return a page that needs no other file. It has pictures if matplotlib is installed."""
    if "fold" in result.dims:
        kind = "Cross-validation"
        body = _folds(result)
    else:
        kind = "Validation of the days" if is_daily(result) else "Validation"
        result = single(result)
        body = _doubts(result) + _details(result)
    esm = result.attrs["emulated_model"] or "a climate model"
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        title=escape(f"{kind} of an emulator of {esm}"),
        summary=escape(summary(result)),
        body=body,
        method=OF_DAYS if is_daily(result) else OF_RUNS,
    )


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


def _folds(result: xr.Dataset) -> str:
    """Give each fold's doubts in the open, and its details on a click."""
    return "\n".join(
        f"<h2>Without {escape(name)}</h2><p>{escape(summary(fold))}</p>{_doubts(fold)}"
        f"<details><summary>All scores and maps</summary>{_details(fold)}</details>"
        for name, fold in unstack(result).items()
    )


def _doubts(result: xr.Dataset) -> str:
    """Name the lines that do not pass, the worst first, and give the warnings."""
    doubts = [row for row in rows_of(result) if row["verdict"] != "pass"]
    doubts.sort(key=lambda row: row["excess"], reverse=True)
    badges = " ".join(_badge(row["line"], row["verdict"]) for row in doubts)
    notes = "".join(map(_note, result.attrs["warnings"].splitlines()))
    return f"<p>{badges}</p>\n{notes}\n"


def _details(result: xr.Dataset) -> str:
    """Days have many subjects, so after their return levels only the doubtful are drawn."""
    parts = [_facts(result)]
    if "return_level" in result:
        parts += ["<h2>Return levels</h2>", _picture(result, None)]
    for subject, lines in groupby(rows_of(result), lambda row: str(row["subject"])):
        rows = list(lines)
        parts += [f"<h2>{escape(subject)}</h2>", _table(rows, columns_of(result))]
        if not is_daily(result) or any(row["verdict"] != "pass" for row in rows):
            parts.append(_picture(result, subject))
    return "\n".join(parts)


def _facts(result: xr.Dataset) -> str:
    attrs = result.attrs
    facts = {
        "Record" if is_daily(result) else "Held out": attrs["held_out"],
        "Read from": attrs["held_out_files"] or "memory",
        "Trained on": f"{attrs['training']}: {attrs['training_years']} distinct years",
        "Ensemble": (
            f"{attrs['members']} members with seed {attrs['seed']}, {attrs['frequency']}, "
            f"on {counted(attrs['cells'], 'cell')}"
        ),
        "Emulator": f"{attrs['model_hash']}, climate-field-emulator {attrs['emulator_version']}",
    }
    if is_daily(result):
        facts["Weather"] = f"{attrs['weather_hash']}, learnt from {attrs['weather_years']}"
    entries = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>\n" for name, text in facts.items())
    return f"<dl>{entries}</dl>"


def _table(rows: list[Row], columns: tuple[str, ...]) -> str:
    titles = "".join(f"<th>{title}</th>" for title in ("Score", *columns, "Excess"))
    parts = [f"<tr>{titles}</tr>"]
    for run, own in groupby(rows, lambda row: str(row["of_run"])):
        if run:
            parts.append(f"<tr><th colspan={len(columns) + 2}>{escape(run)} alone</th></tr>")
        parts += map(_row, own)
    body = "\n".join(parts)
    return f"<div class=wide><table>{body}</table></div>"


def _row(row: Row) -> str:
    *numbers, verdict = entries_of(row)
    meaning = "" if row["of_run"] else f"<small>{escape(row['meaning'])}</small>"
    filled = min(row["excess"], FULL_GAUGE) / FULL_GAUGE
    gauge = f"<span class=gauge><i class={verdict} style='width:{filled:.0%}'></i></span>"
    cells = [
        escape(row["score"]) + meaning,
        *map(escape, numbers),
        _badge(verdict, verdict),
        f"{gauge}{row['excess']:.1f}",
    ]
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


def _badge(text: str, verdict: str) -> str:
    return f"<b class={verdict}>{escape(text)}</b>"


def _note(text: str) -> str:
    return f"<p class=note>{escape(text)}</p>"


def _picture(result: xr.Dataset, subject: str | None) -> str:
    if not can_draw():
        return _note(NO_PICTURES)
    from matplotlib.figure import Figure

    from emulator.plot.panels import validation

    figure = validation(result, subject, Figure())  # not pyplot's, which may want a screen
    png = BytesIO()
    figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 2})
    source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
    text = f"Curves and maps for {subject}" if subject else "Return levels"
    return f'<img alt="{escape(text)}" src="{source}">'
