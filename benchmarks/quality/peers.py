"""Other ways to raise an alarm. Each yields the periods in which it does."""

from collections.abc import Iterator

from benchmarks.quality.streams import Stream


def probcal(stream: Stream) -> Iterator[int]:
    from probcal.monitor import CalibrationMonitor

    # The grid serves only its confidence sequence, which takes most of its time.
    # Without a window it refits on all history every period, which is too slow for daily ones.
    window = 14 if stream.days == 1 else None
    monitor = CalibrationMonitor(alpha=0.05, delta_ci_grid=(-3.0, 3.0, 3), plug_in_window=window)
    for period, (scores, outcomes) in enumerate(stream.batches()):
        if monitor.update(outcomes, scores).alarm:
            yield period


def adwin(stream: Stream) -> Iterator[int]:
    """On each row's outcome less its score."""
    from river.drift import ADWIN

    detector = ADWIN()
    for period, (scores, outcomes) in enumerate(stream.batches()):
        for residual in (outcomes - scores).tolist():
            detector.update(residual)
            if detector.drift_detected:
                yield period


def jeffreys(stream: Stream) -> Iterator[int]:
    """Two-sided at 5%, on each period by itself."""
    from scipy.special import betainc

    for period, (scores, outcomes) in enumerate(stream.batches()):
        positives = outcomes.sum()
        below = betainc(positives + 0.5, len(scores) - positives + 0.5, scores.mean())
        if not 0.025 < below < 0.975:
            yield period


PEERS = {"probcal": probcal, "ADWIN": adwin, "Jeffreys": jeffreys}
