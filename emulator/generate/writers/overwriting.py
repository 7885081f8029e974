"""Replace an output, with all its parts, in one step.

All new parts are written in a hidden folder, and are then swapped for the old ones together.

A call with several warming levels replaces the set of levels, so old levels that it does not ask
for go too, and likewise for pathways and ESMs. A label of which it gives one value only says where
it writes: jobs that each write one ESM or level leave the others alone. Whatever else would stay
behind, and could pass for a part of the new output, is refused and never deleted.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from emulator.core.messages import EmulatorError, listing, log
from emulator.generate.writers import swaps
from emulator.generate.writers.member_files import (
    description_of,
    descriptions_among,
    files_by_member,
    files_described_by,
    is_edited_table,
    read_attrs,
    read_recipe,
    recipe_in,
)
from emulator.generate.writers.target import OVERWRITE, Target
from emulator.io.files import Workspace, is_zarr_store, nearest_existing

# What the parts of one call share, among their attributes and in their recipes. An old part that
# shares one of these with a part that is replaced, but not with its successor, is out of date.
SHARED_ATTRS = ("seed", "model_hash", "weather_hash", "driver", "baseline", "selection")
SHARED_IN_RECIPE = ("years", "variables", "variability", "keep_bits")


@dataclass(frozen=True)
class OldPart:
    """A place that is named like a part of the output, and may hold one."""

    path: Path
    name: str  # such as "esm=CESM2/warming=2.0", or "" for the output without labels

    @property
    def labels(self) -> dict[str, str]:
        return dict(pair.partition("=")[::2] for pair in self.name.split("/") if pair)

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """Its attributes, or none if we did not write it."""
        found = map(read_attrs, self._descriptions())
        return next((attrs for attrs in found if "recipe" in attrs), {})

    def shared(self) -> list[tuple[str, Any]]:
        return _shared(self.attrs, recipe_in(self.attrs))

    def is_as_we_left_it(self) -> bool:
        return self.attrs.get("part") == self.name and not is_edited_table(self.path, self.attrs)

    def files(self) -> list[Path]:
        """Return those that we wrote, and none of the user's own."""
        if not self._is_folder():
            return list(dict.fromkeys([self.path, description_of(self.path)]))
        ours = filter(read_recipe, self._descriptions())
        return [file for description in ours for file in files_described_by(description)]

    def _is_folder(self) -> bool:
        return self.path.is_dir() and not is_zarr_store(self.path)

    def _descriptions(self) -> list[Path]:
        if not self._is_folder():
            return [description_of(self.path)] if self.path.exists() else []
        members = files_by_member(self.path).values()
        return [file for files in members for file in descriptions_among(files)]


@dataclass(frozen=True)
class Overwrite:
    """The parts of one call, and the old output that they replace, if any."""

    targets: Sequence[Target]
    root: Path  # the folder that holds the parts
    suffix: str  # of each part's name

    def outdated(self) -> list[Path]:
        """Check all targets, and return the old files that must go as the new ones come."""
        files = [file for target in self.targets for file in target.check()]
        return files + [file for part in self._stale_parts() for file in part.files()]

    @contextmanager
    def waiting(self) -> Iterator[list[Target]]:
        """Yield the targets, moved to a hidden folder. If the block succeeds, swap them in."""
        with self._claim() as own:
            self._old_names(own)  # to refuse before the work, what can be seen before it
            room = swaps.waiting_room(own)
            moved = [one.elsewhere(room / _name_in(own, one.path)) for one in self.targets]
            yield moved
            stale = [part.name for part in self._stale_parts()]
            new = [str(file.relative_to(room)) for target in moved for file in target.files()]
            swaps.swap_in(own, new, self._old_names(own))
        if stale:
            log.warning(f"Removed the rest of the old output in {self.root}: {listing(stale)}.")

    def _claim(self) -> AbstractContextManager[Workspace]:
        if len(self.targets) == 1:
            return self.targets[0].claim()
        claim = swaps.Claim(self.root, swaps.PARTS, [target.name for target in self.targets])
        return swaps.claimed(claim, self.root, swaps.IN_FOLDER)

    def _old_names(self, own: Workspace) -> list[str]:
        if len(self.targets) > 1:  # a claim on several parts does not keep out the writer of one
            for part in [*self._asked(), *self._stale_parts()]:
                if part.name:
                    swaps.check_idle(part.path)
        return [_name_in(own, file) for file in self.outdated()]

    def _stale_parts(self) -> list[OldPart]:
        """Return the old parts that an overwrite removes, and refuse those that it would strand."""
        if not self.targets[0].running.overwrite:
            return []
        asked = self._asked()
        labels = asked[0].labels
        fixed = {key for key in labels if len({part.labels.get(key) for part in asked}) == 1}
        names = {part.name for part in asked}
        replaced = {one for part in asked for one in part.shared()}
        replaced -= {one for new in self.targets for one in _shared(new.request.attrs, new.recipe)}
        stale = []
        for part in self._old_parts():
            is_beside = any(part.labels.get(key, labels[key]) != labels[key] for key in fixed)
            if part.name in names or (is_beside and replaced.isdisjoint(part.shared())):
                continue
            # The parts of 0.2 do not record their names, and nor does output without labels.
            recorded_name = part.attrs.get("part", part.name if labels else "")
            if not part.attrs or recorded_name != part.name:
                continue  # the user has put it there
            if is_beside or list(part.labels) != list(labels) or not part.is_as_we_left_it():
                raise EmulatorError(
                    f"{part.path} is old output that {OVERWRITE} would leave beside the new one. "
                    "Remove it or move it away, or write elsewhere."
                )
            stale.append(part)
        return stale

    def _asked(self) -> list[OldPart]:
        return [self._part_at(target.path) for target in self.targets]

    def _old_parts(self) -> Iterator[OldPart]:
        yield self._part_at(Path(f"{self.root}{self.suffix}"))
        folders = [self.root]
        while folders:
            for path in sorted(folders.pop().glob("[!.]*=*")):
                is_folder = path.is_dir() and not is_zarr_store(path)
                if is_folder and not path.is_symlink():
                    folders.append(path)
                if path.name.endswith(self.suffix) and is_folder == (not self.suffix):
                    yield self._part_at(path)

    def _part_at(self, path: Path) -> OldPart:
        is_below = self.root in path.parents
        name = path.relative_to(self.root).as_posix() if is_below else ""
        return OldPart(path, name.removesuffix(self.suffix))


def _shared(attrs: Mapping[str, Any], recipe: Mapping[str, str]) -> list[tuple[str, Any]]:
    shared = [(key, attrs[key]) for key in SHARED_ATTRS if key in attrs]
    return shared + [(key, recipe[key]) for key in SHARED_IN_RECIPE if key in recipe]


def _name_in(own: Workspace, path: Path) -> str:
    """Name a path from the folder in which the swap is made. Links are followed, as by a write."""
    home = own.folder.resolve()
    is_member = path.parent.resolve() == home and own.name == swaps.IN_FOLDER
    place = home / path.name if is_member else path.resolve()
    is_on_its_disk = nearest_existing(place).stat().st_dev == home.stat().st_dev
    if not (place.is_relative_to(home) and is_on_its_disk):
        raise EmulatorError(
            f"{path} lies elsewhere, in {place.parent}, so it cannot be replaced together with the "
            "rest. Remove it first, or write elsewhere."
        )
    return str(place.relative_to(home))
