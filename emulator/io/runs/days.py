"""Measure the days of each month as they are read, before they are averaged away."""

from collections.abc import Mapping

import numpy as np

from emulator.core.arrays import Array
from emulator.core.samples import Measure, claimants
from emulator.core.variables import ADDITIVE
from emulator.io.runs.plan import Plan
from emulator.io.runs.reader import Block
from emulator.io.runs.timeline import Timeline
from emulator.io.runs.variables import describe_variable


def measures_for(plan: Plan, by_role: Mapping[str, Measure]) -> dict[str, Measure]:
    """Return by name the measures of those variables that have days in any run."""
    variables = [
        describe_variable(line.fields[0], plan.units[line.name], ADDITIVE, np.inf)
        for line in plan.lines
    ]
    daily = {line.name for lines in plan.runs.values() for line in lines if line.step <= 1}
    return {
        name: by_role[role]
        for role, (name, *_) in claimants(variables).items()
        if role in by_role and name in daily and plan.months == 12
    }


class Measuring:
    """Collects a timeline's blocks into months, and measures each as soon as it is whole."""

    def __init__(self, line: Timeline, points: Array, measure: Measure) -> None:
        self.found = np.empty((len(line.years), 12, measure.size, len(points)), "f4")
        self._month = line.periods(line.years, 12)
        self._edges = np.searchsorted(self._month, np.arange(12 * len(line.years) + 1))
        self._lacking = np.diff(self._edges)  # steps, in each month
        self._steps_a_day = round(1 / line.step)
        self._points = points
        self._measure = measure
        self._begun: dict[int, Array] = {}

    def add(self, steps: Array, block: Block) -> None:
        """Take some ascending steps of the timeline."""
        values = block.at(self._points)
        months, starts, counts = np.unique(self._month[steps], True, return_counts=True)
        for month, start, count in zip(months, starts, counts, strict=True):
            first, stop = self._edges[month : month + 2]
            whole = own = values[start : start + count]
            if count < stop - first:
                if month not in self._begun:
                    self._begun[month] = np.empty((stop - first, len(self._points)), "f4")
                whole = self._begun[month]
                whole[steps[start : start + count] - first] = own
            self._lacking[month] -= count
            if not self._lacking[month]:
                self._begun.pop(month, None)
                self._measure.write(self._days_of(whole), self.found[divmod(month, 12)])

    def _days_of(self, steps: Array) -> Array:
        steps = np.ascontiguousarray(steps, "f4")
        if self._steps_a_day == 1:
            return steps
        days = len(steps) // self._steps_a_day
        by_day = steps[: days * self._steps_a_day].reshape(days, self._steps_a_day, -1)
        return np.asarray(by_day.mean(1, "f8"), "f4")
