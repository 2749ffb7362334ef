"""How soon calwatch alarms, how rarely it cries wolf, and how well it repairs, beside its peers.

Every calwatch figure comes from `calwatch.replay`, with default settings unless it says otherwise.
"""

import argparse
import os
import secrets
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.quality import delay, false_alarms, logs, public, regret

SIMULATED = {
    "delay": delay.report,
    "false-alarms": false_alarms.report,
    "regret": regret.report,
    "logs": logs.report,
}


def main() -> None:
    names = [*SIMULATED, "public"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("--only", action="append", choices=names, help="by default, all")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--effort", type=float, default=1.0, help="scales the number of runs")
    parser.add_argument("--streams", type=Path, default=os.environ.get("CALWATCH_STREAMS"))
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="MODULE.NAME=NUMBER",
        help="change a constant of engine/drift, to see what it earns on the same seed",
    )
    arguments = parser.parse_args()
    for setting in arguments.set:
        constant, value = setting.split("=")
        patch(f"calwatch.engine.drift.{constant}", float(value)).start()
    print(f"seed {arguments.seed}")
    for number, name in enumerate(names):
        if name not in (arguments.only or names):
            continue
        if name in SIMULATED:
            SIMULATED[name](np.random.default_rng([arguments.seed, number]), arguments.effort)
        elif arguments.streams:
            public.report(arguments.streams)
        else:
            print("\nThe public streams were left out: give --streams or set CALWATCH_STREAMS.")


if __name__ == "__main__":
    main()
