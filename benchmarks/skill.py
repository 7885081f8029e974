"""Skill on held-out runs of real climate models, beside fldgen's and MESMER's.

    python benchmarks/skill.py DATA_FOLDER [CASE ...] [--seed 1] [--reports FOLDER]

skill_cases.py says where the data comes from, and how its files are named.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from skill_cases import CASES
from skill_score import score

import emulator
from emulator.validation import as_html, as_text

PEERS = json.loads(Path(__file__).with_name("skill_peers.json").read_text())
MEMBERS = 100  # as the peers were given


def scores_of(emu, case, seed):
    """Return {metric: (score, floor)}."""
    years, values = case.driver()
    driver = xr.DataArray(values, {"year": years}, "year", attrs={"units": "K"})
    shape = len(years), case.steps_per_year, -1
    with emu.stream(driver, MEMBERS, seed) as run:
        members = [{v: member[v].values.reshape(shape) for v in case.variables} for member in run]
    return score(members, case.held_out_runs(), values, *case.cells())


def print_table(scores, peers):
    floors = {metric: floor for metric, (_, floor) in scores.items()}
    columns = {"this": {metric: value for metric, (value, _) in scores.items()}} | peers
    print(f"{'':30}{'floor':>10}" + "".join(f"{name:>10}" for name in columns))
    for metric, floor in floors.items():
        cells = (f"{c[metric]:10.4f}" if metric in c else f"{'-':>10}" for c in columns.values())
        print(f"{metric:30}{floor:10.4f}" + "".join(cells))
    tas = [metric for metric in floors if metric.startswith("tas ")]
    means = (np.exp(np.mean([np.log(c[m] / floors[m]) for m in tas])) for c in columns.values())
    print(f"{'tas: geometric mean / floor':40}" + "".join(f"{mean:10.2f}" for mean in means))
    for name, peer in peers.items():
        ratios = np.array([round(scores[metric][0], 4) / value for metric, value in peer.items()])
        mean = np.exp(np.log(ratios).mean())
        print(f"against {name}: better on {(ratios < 1).sum()} of {len(ratios)}, ratio {mean:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="see skill_cases.py")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--reports", type=Path, help="also validate, and write CASE.html here")
    args = parser.parse_args()
    for name in args.cases or CASES:
        if name not in CASES:
            parser.error(f"{name} is none of {', '.join(CASES)}")
        case = replace(CASES[name], root=args.data)
        held_out = [f for v in case.variables for run in case.held_out for f in case.files(v, run)]
        if missing := [path for path in case.training_files() + held_out if not path.exists()]:
            parser.error(f"{missing[0]} is missing. skill_cases.py says where the data comes from.")
        print(f"\n{name}")
        emu = emulator.train(case.training_files(), keep_training_data=False)
        print_table(scores_of(emu, case, args.seed), PEERS[name])
        if args.reports:
            result = emulator.validate(emu, held_out)
            print(f"\n{as_text(result)}")
            args.reports.mkdir(parents=True, exist_ok=True)
            (args.reports / f"{name}.html").write_text(as_html(result), "utf-8")


if __name__ == "__main__":
    main()
