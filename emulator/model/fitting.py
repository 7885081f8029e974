"""From the matrix of samples to an emulator, one block of cells at a time.

The first pass fits each column alone, and adds up how alike the years are. That sum gives the
modes. The second pass projects each column onto them. Results go to disk if the samples lie there,
so memory holds only the blocks under way. The blocks and the order of the sum are fixed, so the
model does not depend on where the data lies or on who does the work.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.core.cluster import Workers
from emulator.core.messages import log, track, warn
from emulator.core.samples import Matrix, Samples, cells_of
from emulator.core.scratch import ScratchArray, ScratchSpace, cell_blocks
from emulator.core.threads import check_memory, serial_blas, thread_count
from emulator.core.variables import FROM_ZERO
from emulator.core.version import __version__
from emulator.interp.tables import knot_scores
from emulator.model import eofs
from emulator.model.fit_error import RATIO_WIDENING, FitError
from emulator.model.header import Format, Header, expected_slopes
from emulator.model.layout import ARRAYS, COLUMN_ARRAYS, PROBES, TILE, columns_at, put_columns
from emulator.model.marginals import FEWEST_WET, Fitted, Marginal, Rules
from emulator.model.ordering import find_orderings
from emulator.model.parts import MOST_EXCESS, Part, Product, excess, find_precipitation, shares
from emulator.model.predictors import Predictors, Terms, forced_means
from emulator.model.settings import Settings
from emulator.model.store import InScratch

TYPICAL_COLUMNS = 4096  # that show how common each effect is: enough for shares of a percent
OUT_OF_ORDER = 0.1  # K: a minimum or maximum that passes its mean by more is not rounding
ENOUGH_SAMPLES = 30
EOF_COLUMNS = 2048  # at a time, in the products that find the EOFs


def fit_blocks(
    samples: Samples,
    settings: Settings,
    file_format: Format,
    keep_training_data: bool,
    workers: Workers,
) -> InScratch:
    """Train. If the samples lie on disk, so does the result."""
    header = new_header(samples, settings, file_format)
    values = samples.values
    _check_size(header)
    space = values.space if isinstance(values, ScratchArray) else ScratchSpace()
    with serial_blas():  # also keeps the model the same for any number of threads
        modes, notes = _fit_columns(values, header, space, workers)
        count = modes.shape[1]
        eofs.check_tolerance(settings.tolerance, count)
        header = replace(
            header,
            modes=count,
            weight_step=eofs.weight_step(settings.tolerance, count),
            provenance=header.provenance | {"notes": header.provenance["notes"] + notes},
        )
        _project(modes, header, space, workers)
        _match_parts(values, header, space, workers)
    whole = {
        "table_scores": knot_scores(header.samples, settings.knots),
        "modes": np.rint(modes * eofs.MODE_UNIT).astype("i2"),
        "fingerprints": _fingerprints(values),
    }
    return InScratch(header, space, whole, values if keep_training_data else None)


def new_header(samples: Samples, settings: Settings, file_format: Format) -> Header:
    """Return the header of the emulator to be fitted. Its modes are not yet known."""
    count, _, months, cells = samples.values.shape
    runs = forced_means(samples.runs, samples.scenarios, settings)
    grid = samples.grid
    header = Header(
        format=file_format,
        variables=samples.variables,
        orderings=find_orderings(samples.variables),
        precipitation=find_precipitation(samples.variables),
        runs=runs,
        grid=grid,
        calendar=samples.calendar,
        season=samples.season,
        months=months,
        samples=count,
        modes=0,
        settings=settings,
        predictors=Predictors.fit(runs, settings.shape.curved, settings.shape.derived),
        expected_slopes=expected_slopes(samples.variables),
        weight_step=0.0,
        ratio_widening=RATIO_WIDENING,
        true_global_mean=bool(samples.true_global_mean),
        probes=[[float(grid.lat[cell]), float(grid.lon[cell])] for cell in probe_cells(cells)],
        provenance={
            "esm": samples.esm,
            "files": list(samples.files),
            "notes": list(samples.notes),
            "package_version": __version__,
            **({"origins": list(samples.origins)} if samples.origins else {}),
            **({"accepted": list(samples.accepted)} if samples.accepted else {}),
        },
    )
    return _with_true_parts(
        replace(header, fit_error=FitError.fit(header.design())), samples.values
    )


def _with_true_parts(header: Header, values: Matrix) -> Header:
    """Keep as parts of the precipitation only those that stay within it. They are bounded."""
    parts, notes = [], []
    for name in header.precipitation[1:]:
        _, own, whole = Inputs.take(header, header.index_of(name), values, typical_cells(header))
        assert whole is not None
        above, total = excess(own, whole)
        if above <= MOST_EXCESS * total:
            parts.append(name)
        else:
            notes.append(
                f"{name}: {above / total:.0%} of it exceeds {header.precipitation[0]}, so it is "
                "emulated on its own, and not as a share of that."
            )
            log.warning("%s", notes[-1])
    return replace(
        header,
        variables=tuple(
            replace(one, kind=FROM_ZERO) if one.name in parts else one for one in header.variables
        ),
        precipitation=(header.precipitation[0], *parts) if parts else (),
        provenance=header.provenance | {"notes": header.provenance["notes"] + notes},
    )


def probe_cells(cells: int) -> Array:
    """Return the evenly spread cells whose values fingerprint a sample."""
    return (2 * np.arange(PROBES) + 1) * cells // (2 * PROBES)


# One variable, a tile of its cells at a time.


class Findings(NamedTuple):
    """What the user should hear about some columns."""

    too_dry: int  # columns
    crossed: int  # values on the wrong side of their anchor
    farthest: float  # K: the worst of those


class Inputs(NamedTuple):
    """The values (samples, months, cells) that it takes to fit some cells of one variable."""

    variable: int
    own: Array
    anchor: Array | None  # those of the variable that it may not pass, if it is ordered or a part

    @classmethod
    def take(cls, header: Header, index: int, values: Matrix, cells: slice | Array) -> "Inputs":
        ordering = header.ordering(index)
        anchor = cells_of(values, header.index_of(ordering.anchor), cells) if ordering else None
        if part := Part.of(header, index):
            anchor = cells_of(values, part.whole, cells) * part.scale_of_samples()[..., None]
        return cls(index, cells_of(values, index, cells), anchor)


@dataclass(frozen=True, eq=False)
class VariableFit:
    """Knows how to fit any cells of one variable. The result does not depend on the others."""

    header: Header
    marginal: Marginal
    rules: Rules

    @classmethod
    def prepare(cls, header: Header, typical: Inputs) -> "VariableFit":
        """Look at the variable's `typical_cells` first."""
        marginal = header.marginal(typical.variable)
        values, _ = _what_is_fitted(header, typical, slice(None))
        with serial_blas():
            rules = marginal.rules(values, header.design(), header.settings)
        return cls(header, marginal, rules)

    def fit(self, inputs: Inputs, cells: slice) -> tuple[Fitted, Findings]:
        """Fit all months of some cells. The columns run over the months, and then the cells."""
        own, crossings = _what_is_fitted(self.header, inputs, cells)
        fitted = self.marginal.fit(own.reshape(len(own), -1), self.rules)
        return fitted, Findings(fitted.too_dry, len(crossings), float(crossings.max(initial=0)))


def fitting_tiles(cells: int, months: int) -> list[slice]:
    """Cut the cells into tiles that, with all their months, stay in cache."""
    return tiles(cells, TILE if months == 1 else TILE // 16)


def typical_cells(header: Header) -> Array:
    """Return cells from all over the grid. A plain stride could follow one meridian."""
    cells = header.grid.size
    wanted = min(cells, TYPICAL_COLUMNS // header.months)
    golden_ratio = (1 + 5**0.5) / 2
    starts = np.arange(wanted + 1) * cells // wanted
    within = np.arange(wanted) * golden_ratio % 1
    return np.asarray(starts[:-1] + (within * np.diff(starts)).astype(int))


def _what_is_fitted(header: Header, inputs: Inputs, cells: slice) -> tuple[Array, Array]:
    """Return the values (samples, months, cells), or an ordered variable's gap, or a part's share.

    Also return how far it passes its anchor, wherever it does. There the gap is taken as 0.
    """
    own = np.ascontiguousarray(inputs.own[..., cells])
    ordering = header.ordering(inputs.variable)
    if inputs.anchor is None:
        return own, np.empty(0)
    if ordering is None:
        return shares(own, inputs.anchor[..., cells]), np.empty(0)
    gap = ordering.gap(own, inputs.anchor[..., cells])
    return gap.clip(0), -gap[gap < 0]


def report(header: Header, index: int, findings: Iterable[Findings]) -> list[str]:
    """Tell the user what was found in all tiles of a variable. Return it for the model's notes."""
    too_dry, crossed, farthest = zip(*findings, strict=True)
    name = header.variables[index].name
    ordering = header.ordering(index)
    notes = []
    if sum(too_dry) and not ordering:
        columns = "cells" if header.months == 1 else "columns (a cell in one month)"
        notes.append(
            f"{name}: {sum(too_dry):,} of {header.months * header.grid.size:,} {columns} are too "
            f"dry for a trend, or the runs too short: it takes {FEWEST_WET} wet years. Their "
            "forced response is constant."
        )
        log.warning(notes[-1])
    if ordering and sum(crossed):
        side = "below" if ordering.sign > 0 else "above"
        notes.append(
            f"{name}: {sum(crossed):,} values are {side} {ordering.anchor}, by up to "
            f"{max(farthest):.2g} K, and were taken as equal to it."
        )
        if max(farthest) > OUT_OF_ORDER:
            warn(f"{notes[-1]} Check that both come from one run, or train on them apart.")
        else:
            log.warning(notes[-1])
    return notes


# The two passes over all blocks.


class _Block(NamedTuple):
    """All months of some cells of one variable."""

    variable: int
    number: int
    cells: slice

    def key(self, name: str) -> tuple[str, int, int]:
        return name, self.variable, self.number


class _FittedBlock(NamedTuple):
    arrays: dict[str, Array]  # those of COLUMN_ARRAYS, each (months, cells, ...)
    doubled_ranks: Array  # (months, cells, samples)
    gram: Array | None  # (samples, samples): its part of ZZᵀ, if the modes are found from that
    findings: list[Findings]


class _Projection(NamedTuple):
    basis: Array  # (samples, modes): U/√n
    tolerance: float


def _column_count(header: Header) -> int:
    return len(header.variables) * header.months * header.grid.size


def _uses_gram(header: Header) -> bool:
    """With fewer columns than samples, the modes are quicker to find from the scores themselves."""
    return _column_count(header) >= header.samples


def _check_size(header: Header) -> None:
    if header.samples < ENOUGH_SAMPLES:
        warn(
            f"There are only {header.samples} distinct years. Below {ENOUGH_SAMPLES} the ensemble "
            "is clearly too narrow: add runs or years."
        )
    gram_size = min(header.samples, _column_count(header)) ** 2
    # The eigenvectors take four such matrices in float64, and each block in hand one in float32.
    needed = (32 + 4 * min(2 * thread_count() + 1, len(_blocks(header)))) * gram_size
    check_memory(needed, f"Training on {header.samples:,} years", "Train on fewer runs.")


def _blocks(header: Header) -> list[_Block]:
    spans = cell_blocks(header.grid.size, header.months)
    return [
        _Block(variable, number, cells)
        for variable in range(len(header.variables))
        for number, cells in enumerate(spans)
    ]


def _fingerprints(values: Matrix) -> Array:
    """Each sample's first month at a few cells: unlike a digest, it survives a change of units."""
    _, variables, _, cells = values.shape
    return np.stack([cells_of(values, v, probe_cells(cells))[:, 0] for v in range(variables)])


def _fit_block(fits: list[VariableFit], inputs: Inputs) -> _FittedBlock:
    """Fit the response, spread and tables, and rank the residuals."""
    fit = fits[inputs.variable]
    samples, months, cells = inputs.own.shape
    arrays = {
        name: np.empty((months, cells, fit.header.shape(name)[-1]), ARRAYS[name].dtype)
        for name in COLUMN_ARRAYS
    }
    ranks = np.empty((months, cells, samples), "u2")
    findings = []
    with serial_blas():  # on a cluster's worker too
        for tile in fitting_tiles(cells, months):
            fitted, found = fit.fit(inputs, tile)
            put_columns(arrays, fitted.columns, slice(None), tile)
            ranks[:, tile] = fitted.doubled_ranks.reshape(months, -1, samples)
            findings.append(found)
        gram = _gram(ranks.reshape(-1, samples)) if _uses_gram(fit.header) else None
    return _FittedBlock(arrays, ranks, gram, findings)


def _gram(ranks: Array) -> Array:
    """Return ZZᵀ (samples, samples) of the scores of ranks (columns, samples)."""
    gram = np.zeros((ranks.shape[1], ranks.shape[1]), "f4")
    for some in tiles(len(ranks), EOF_COLUMNS):
        z = eofs.normal_scores(ranks[some])
        gram += z.T @ z
    return gram


def _fit_columns(
    values: Matrix, header: Header, space: ScratchSpace, workers: Workers
) -> tuple[Array, list[str]]:
    """Make the first pass. Return the modes (samples, modes), and notes for the user."""
    variables = range(len(header.variables))

    def load(block: _Block) -> Inputs:
        return Inputs.take(header, block.variable, values, block.cells)

    def load_typical(variable: int) -> Inputs:
        return Inputs.take(header, variable, values, typical_cells(header))

    fits = list(workers.map(VariableFit.prepare, header, load_typical, variables))
    blocks = _blocks(header)
    findings: list[list[Findings]] = [[] for _ in variables]
    gram = np.zeros((header.samples, header.samples)) if _uses_gram(header) else None
    results = workers.map(_fit_block, fits, load, blocks)
    for block, fitted in zip(track(blocks, "Fitting"), results, strict=True):
        for name, array in fitted.arrays.items():
            space.put(block.key(name), array)
        space.put(block.key("loadings"), fitted.doubled_ranks)  # the loadings will take their place
        findings[block.variable] += fitted.findings
        if gram is not None and fitted.gram is not None:
            gram += fitted.gram
    notes = [note for index in variables for note in report(header, index, findings[index])]
    if gram is not None:
        return eofs.modes_from_gram(gram), notes
    ranks = [space.get(block.key("loadings")).reshape(-1, header.samples) for block in blocks]
    return eofs.modes_from_scores(eofs.normal_scores(np.concatenate(ranks)).astype("f8")), notes


def _project_block(projection: _Projection, doubled_ranks: Array) -> eofs.Loadings:
    """Return the packed loadings UᵀZ/√n as (months, cells, ...)."""
    months, cells, samples = doubled_ranks.shape
    ranks = doubled_ranks.reshape(-1, samples)
    steps = np.empty((len(ranks), projection.basis.shape[1]), "i2")
    scale = np.empty((len(ranks), 1), "f4")
    with serial_blas():
        for some in tiles(len(ranks), EOF_COLUMNS):
            loadings = eofs.normal_scores(ranks[some]) @ projection.basis
            steps[some], scale[some] = eofs.pack_loadings(loadings, projection.tolerance)
    return eofs.Loadings(steps.reshape(months, cells, -1), scale.reshape(months, cells, 1))


def _project(modes: Array, header: Header, space: ScratchSpace, workers: Workers) -> None:
    """Make the second pass."""
    basis = (modes / np.sqrt(header.samples)).astype("f4")
    projection = _Projection(basis, header.settings.tolerance)
    blocks = _blocks(header)

    def load(block: _Block) -> Array:
        return space.get(block.key("loadings"))

    results = workers.map(_project_block, projection, load, blocks)
    for block, packed in zip(track(blocks, "Packing"), results, strict=True):
        space.put(block.key("loadings"), packed.steps)
        space.put(block.key("loading_scale"), packed.scale)


class _PartBlock(NamedTuple):
    """What it takes to give a block of snowfall, say, its mean."""

    part: Part
    values: Array  # (samples, months, cells), in the precipitation's units
    arrays: dict[str, Array]  # (2, months, cells, ...): of its share, and of the precipitation


def _matched_response(terms: Terms, block: _PartBlock) -> Array:
    """Return the share's response (months, cells, coefficients) that gives the part its mean."""
    part, values, arrays = block
    scores = knot_scores(part.header.samples, part.header.settings.knots)
    response: Array = arrays["response"][0].copy()
    for month, cells in product(range(len(response)), tiles(response.shape[1], TILE // 4)):
        own, whole = (0, month, cells), (1, month, cells)
        found = Product.at(part, arrays | {"table_scores": scores}, own, whole, terms)
        matched = found.matching(columns_at(arrays, *own), values[:, month, cells])
        response[month, cells] = matched.response.stored()
    return response


def _match_parts(values: Matrix, header: Header, space: ScratchSpace, workers: Workers) -> None:
    """Make a third pass over the parts of the precipitation, whose means need the loadings."""
    blocks = [block for block in _blocks(header) if Part.of(header, block.variable)]

    def load(block: _Block) -> _PartBlock:
        part = Part.of(header, block.variable)
        assert part is not None
        both = block, block._replace(variable=part.whole)
        arrays = {
            name: np.stack([space.get(one.key(name)) for one in both])
            for name in (*COLUMN_ARRAYS, "loadings", "loading_scale")
        }
        own = cells_of(values, part.index, block.cells) / part.scale_of_samples()[..., None]
        return _PartBlock(part, own, arrays)

    if blocks:
        results = workers.map(_matched_response, header.design().terms, load, blocks)
        for block, response in zip(blocks, results, strict=True):
            space.put(block.key("response"), response)
