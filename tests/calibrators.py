"""Calibrators of every kind, and scores that find their weak spots."""

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.calibrator.steps import Affine, Beta, Knots, Lines, ScoreStairs, Spline, Stairs

BENT = Knots([-3, -1, 0.5], [-2.5, -1.2, 1.0])
SEGMENTED = Calibrator(
    (Affine(0.9, 0.3),), {"channel": {"web": 0.4, "": -0.2}, "region": {"NA": 0.1}}
)
KINDS = {
    "identity": Calibrator(),
    "platt": Calibrator((Affine(0.7, -0.4),)),
    "steep": Calibrator((Affine(40.0, 3.0),)),
    "knots": Calibrator((BENT,)).then(Affine(1.2, 0.1)),
    "stairs": Calibrator((Affine(1.1, 0.2), Stairs([-3, -1, 1], [-4, -2, 0, 2]))),
    "score_stairs": Calibrator((ScoreStairs([0.01, 0.1, 0.5], [0, 0.02, 0.3, 1]),)),
    "lines": Calibrator((Lines([0.01, 0.1, 0.2, 0.9], [0, 0.02, 0.02, 1]),)),
    "repaired_lines": Calibrator((Lines([0.01, 0.1, 0.9], [0, 0.02, 1]), BENT)),
    "margin_lines": Calibrator((Lines([-4, 0, 3], [0.01, 0.4, 0.9], takes="logit"),)),
    "logistic": Calibrator((Lines([0, 1], [-4, 3], gives="logit"),)),
    "beta": Calibrator((Beta(0.6, 1.4, -0.2),)).shifted(0.3),
    "spline": Calibrator((Spline([-3, 0, 2], [-2, 0.3, 2], [0.5, 1.0, 0.7]),)),
    "segment": SEGMENTED.for_segment(channel="web", region="NA"),
}

EXTREMES = [0.0, 5e-324, 1e-300, 1e-13, 1e-12, 0.01, 0.1, 0.5, 1 - 1e-12, 1 - 2**-53, 1.0]
SCORES = np.sort([*EXTREMES, *np.random.default_rng(0).beta(0.5, 1.0, 400)])


def miscalibrated(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(-1.5, 1.4, rows)
    return 1 / (1 + np.exp(-z)), (rng.random(rows) < 1 / (1 + np.exp(-0.8 * z - 0.3))).astype(int)
