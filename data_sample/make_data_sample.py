"""Write this folder's synthetic files again. The recipe is in the package, for `emulator demo`."""

from pathlib import Path

from emulator.cli.synthetic import write_daily_sample, write_sample

write_sample(Path(__file__).parent)
write_daily_sample(Path(__file__).parent / "daily")
