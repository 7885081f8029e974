"""How values are stored, and how the work of storing them is done."""

from dataclasses import dataclass

from emulator.base.arrays import MANTISSA_BITS, Array, round_in_place
from emulator.base.messages import EmulatorError, listing
from emulator.io.flags import option

FORMATS = ("netcdf", "npy", "zarr")


@dataclass(frozen=True)
class Storage:
    """What decides an output's bytes, beside the request."""

    format: str = "netcdf"
    compression: int = 1
    keep_bits: int | None = None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise EmulatorError(f"format is one of {listing(FORMATS)}, not {self.format!r}.")
        if self.compression not in range(10):
            raise EmulatorError(f"compression is a level from 0 to 9, not {self.compression!r}.")
        if self.keep_bits not in (None, *range(1, MANTISSA_BITS + 1)):
            raise EmulatorError(f"keep_bits is a number from 1 to 23, not {self.keep_bits!r}.")
        object.__setattr__(self, "compression", int(self.compression))  # not NumPy's, for JSON
        if self.keep_bits is not None:
            object.__setattr__(self, "keep_bits", int(self.keep_bits))

    def rounded(self, values: Array) -> Array:
        """Round float32 in place to `keep_bits` of mantissa, ties to even."""
        round_in_place(values, self.keep_bits or MANTISSA_BITS)
        return values


@dataclass(frozen=True)
class Running:
    """What to do about existing output, and where to compute. None of it changes a byte."""

    overwrite: bool = False
    resume: bool = False
    scheduler: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise EmulatorError(f"Give {option('resume')} or {option('overwrite')}, not both.")
