import argparse
import secrets
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.faults import __doc__ as description
from benchmarks.faults.scenarios import clock_jumps, full_disk, kills, restarts
from benchmarks.faults.soak import soak

SCENARIOS = {each.__name__: each for each in (kills, restarts, full_disk, clock_jumps, soak)}


def main() -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("store", choices=["sqlite", "postgres"])
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    print(f"{options.store}, seed {options.seed}")
    for name in options.only or SCENARIOS:
        if (name, options.store) != ("restarts", "sqlite"):
            with TemporaryDirectory() as folder:
                outcome = SCENARIOS[name](Path(folder), options.store, options.seed)
            print(f"{name}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
