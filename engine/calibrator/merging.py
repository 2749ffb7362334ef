"""Joining neighbouring steps, so that years of repairs stay one or two steps."""

import numpy as np

from calwatch.engine.calibrator.steps import Affine, Knots, Stairs, Step


def merged(first: Step, second: Step) -> Step | None:
    """One step that does `first` and then `second`, where there is one."""
    if isinstance(first, Stairs) and second.takes == second.gives == "logit":
        levels = second(np.array(first.levels))
        rises = np.diff(levels) > 0
        return Stairs(np.array(first.edges)[rises], levels[np.append(True, rises)])
    if isinstance(first, Affine) and isinstance(second, Affine):
        return Affine(first.slope * second.slope, first.intercept * second.slope + second.intercept)
    if isinstance(first, Affine | Knots) and isinstance(second, Affine | Knots):
        return _merged_lines(first, second)
    return None


def _merged_lines(first: Affine | Knots, second: Affine | Knots) -> Knots:
    x = np.array(first.x if isinstance(first, Knots) else ())
    if isinstance(second, Knots):
        x = np.union1d(x, _inverted(first)(np.array(second.x)))
    y = second(first(x))
    # Knots that coincide but for rounding would make a line that does not rise.
    distinct = np.append(True, (np.diff(x) > 1e-12) & (np.diff(np.maximum.accumulate(y)) > 1e-12))
    (left, right), (then_left, then_right) = _end_slopes(first), _end_slopes(second)
    return Knots(x[distinct], y[distinct], left * then_left, right * then_right)


def _inverted(step: Affine | Knots) -> Affine | Knots:
    if isinstance(step, Affine):
        return Affine(1 / step.slope, -step.intercept / step.slope)
    return Knots(step.y, step.x, 1 / step.left, 1 / step.right)


def _end_slopes(step: Affine | Knots) -> tuple[float, float]:
    return (step.slope, step.slope) if isinstance(step, Affine) else (step.left, step.right)
