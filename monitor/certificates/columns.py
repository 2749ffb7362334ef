"""Certificates in columns, so that a million are judged in a few passes of numpy."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calwatch.certificates.records import Certificate
from calwatch.engine.calibrator import Calibrator, Scale
from calwatch.engine.certificates.verdicts import Reason, Terms, Verdicts, judge, raw_intervals
from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.outcomes import Segment

Context = tuple[str | None, Segment]
"""A model version, if one was given, and a segment."""

Band = tuple[str, float, float]

ROW = np.dtype(
    [
        *((name, "<f8") for name in ("score", "lo", "hi", "buffer", "raw_lo", "raw_hi")),
        ("context", "<u4"),
        ("kind", "u1"),
        ("obstacle", "u1"),
    ]
)

_UNKNOWN = (math.nan, math.nan)


@dataclass(frozen=True)
class ServingCalibrators:
    """The calibrators that a model's certificates are judged by."""

    by_version: Mapping[str, Calibrator]
    """Of each model version that is serving; "" is a model without versions."""
    presumed: str
    """The version of certificates that name none."""

    @classmethod
    def only(cls, calibrator: Calibrator, version: str | None = None) -> Self:
        return cls({version or "": calibrator}, version or "")

    def version_for(self, stated: str | None) -> str | None:
        """The serving version that a certificate was made for, if any."""
        version = self.presumed if stated is None else stated
        if version in self.by_version:
            return version
        return "" if "" in self.by_version else None

    @cached_property
    def key(self) -> str:
        content = {version: each.to_dict() for version, each in self.by_version.items()}
        text = json.dumps([content, self.presumed], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class CertificateColumns:
    rows: NDArray[Any]
    """Of the type `ROW`."""
    contexts: tuple[Context, ...] = ()
    bands: tuple[Band, ...] = ()
    """The grades that its certificates aimed at."""

    @classmethod
    def of(cls, certificates: Sequence[Certificate]) -> Self:
        contexts: dict[Context, int] = {}
        rows = np.array(
            [
                (
                    math.nan if c.score_raw is None else c.score_raw,
                    *(c.target or _UNKNOWN),
                    c.buffer,
                    *((c.flaw is None and c.raw_interval) or _UNKNOWN),
                    contexts.setdefault((c.given.version, c.given.segment), len(contexts)),
                    c.kind,
                    _obstacle(c),
                )
                for c in certificates
            ],
            dtype=ROW,
        )
        margin = np.array([c.margin for c in certificates], dtype=bool)
        rows["score"][margin] = expit(rows["score"][margin])
        for end in ("raw_lo", "raw_hi"):
            rows[end][~margin] = logit(rows[end][~margin].clip(0, 1))
        return cls(rows, tuple(contexts), bands_of(certificates))

    def __len__(self) -> int:
        return len(self.rows)

    def with_rows(
        self, places: NDArray[np.intp], other: "CertificateColumns"
    ) -> "CertificateColumns":
        """With the other's rows at these places, which may lie beyond the end."""
        contexts = {context: i for i, context in enumerate(self.contexts)}
        codes = np.array([contexts.setdefault(c, len(contexts)) for c in other.contexts])
        rows = np.zeros(max(len(self), places.max() + 1), ROW)
        rows[: len(self)], rows[places] = self.rows, other.rows
        rows["context"][places] = codes[other.rows["context"]]
        return CertificateColumns(rows, tuple(contexts), tuple(sorted({*self.bands, *other.bands})))

    @cached_property
    def terms(self) -> Terms:
        return Terms(**{field.name: self.rows[field.name].copy() for field in fields(Terms)})

    def versions(
        self, serving: ServingCalibrators
    ) -> Iterator[tuple[str | None, NDArray[np.bool_]]]:
        """Which rows belong to each serving version, and under None the rest."""
        by_context = [serving.version_for(version) for version, _ in self.contexts]
        for version in dict.fromkeys(by_context):
            yield version, np.array([own == version for own in by_context])[self.rows["context"]]

    def judge(self, serving: ServingCalibrators) -> Verdicts:
        reason = np.full(len(self), Reason.OTHER_VERSION, dtype=np.uint8)
        probability = np.full(len(self), np.nan)
        for at, terms, calibrator, offsets in self._served(serving):
            found = judge(terms, calibrator, offsets)
            reason[at], probability[at] = found.reason, found.probability
        return Verdicts(reason, probability)

    def raw_intervals(self, serving: ServingCalibrators, space: Scale) -> Floats:
        """For each row, the raw scores that a new search should aim at."""
        found = np.full((2, len(self)), np.nan)
        for at, terms, calibrator, offsets in self._served(serving):
            found[:, at] = raw_intervals(terms, calibrator, offsets, space)
        return found.T

    def _served(
        self, serving: ServingCalibrators
    ) -> Iterator[tuple[Any, Terms, Calibrator, Floats]]:
        for version, own in self.versions(serving):
            if version is not None:
                calibrator, at = serving.by_version[version], slice(None) if own.all() else own
                offsets = [calibrator.segment_offset(dict(segment)) for _, segment in self.contexts]
                yield at, self.terms.at(at), calibrator, np.array(offsets)[self.rows["context"][at]]


def bands_of(certificates: Sequence[Certificate]) -> tuple[Band, ...]:
    """The grades that they aimed at."""
    bands = {(c.band, *c.own_target) for c in certificates if c.band and c.own_target}
    return tuple(sorted(bands))


def _obstacle(certificate: Certificate) -> int:
    if certificate.flaw and certificate.flaw.status == "unverifiable":
        return certificate.flaw
    if not certificate.margin and not 0 <= (certificate.score_raw or 0) <= 1:
        return Reason.NOT_A_PROBABILITY
    if certificate.target is None:
        uncalibrated = certificate.space in ("probability", "raw")
        return Reason.UNCALIBRATED if uncalibrated else Reason.NO_TARGET
    return 0
