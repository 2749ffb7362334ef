"""From parsed JSON to certificates: treecf's, its saved batches, plain plans and wrappers."""

import hashlib
import math
from array import array
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from calwatch.certificates import records
from calwatch.certificates.records import (
    NOTHING,
    BrokenRecordError,
    Certificate,
    Interval,
    Metadata,
    RefusedRecord,
    number,
    text,
)
from calwatch.core.times import instant
from calwatch.engine.calibrator import segment_text
from calwatch.engine.certificates.verdicts import Kind, Reason
from calwatch.engine.outcomes import Segment

Document = Mapping[str, Any]

SPELLINGS = {
    "subject": ("subject", "subject_id"),
    "version": ("model_version", "version"),
    "expires": ("expires", "expiry"),
    "buffer": ("buffer", "buffer_logit"),
}
SCORES = ("logit", "score", "score_raw", "raw_score")
EITHER_SCALE = "either"
"""The space of a plain plan whose raw score could be log-odds or a probability."""

_instant = lru_cache(maxsize=64)(instant)
_BESIDE = frozenset({"id", "segment", *(key for keys in SPELLINGS.values() for key in keys)})


def parse(
    value: Any,
    place: str,
    given: Metadata = NOTHING,
    columns: Collection[str] = (),
    source: str | None = None,
) -> Iterator[Certificate | RefusedRecord]:
    """Each record in a JSON value. `columns` are the segment columns; `source` is its text."""
    if not isinstance(value, list):
        yield from _unwrapped(value, place, given, columns, source)
        return
    for i, item in enumerate(value, 1):
        yield from _unwrapped(item, f"{place}, record {i}", given, columns, None)


def metadata(holder: Document, columns: Collection[str]) -> Metadata:
    """What a wrapper, a row or a certificate's added keys say."""
    stated = holder.get("target")
    if _BESIDE.isdisjoint(holder) and not columns and not isinstance(stated, list):
        return NOTHING
    if not isinstance(named := holder.get("segment") or {}, dict):
        if "segment" not in columns:
            raise BrokenRecordError('its segment must be an object such as {"channel": "web"}')
        named = {}
    values = {column: holder[column] for column in columns if column in holder} | named
    if isinstance(stated, list) and len(stated) != 2:
        raise BrokenRecordError("its target must be a pair [lo, hi]")
    buffer = _spelt(holder, "buffer")
    return Metadata(
        text(_spelt(holder, "subject"), "subject"),
        _segment(*values, *values.values()),
        text(_spelt(holder, "version"), "model version"),
        records.expires(_spelt(holder, "expires")),
        records.target(*stated) if isinstance(stated, list) else None,
        None if buffer is None else records.buffer(buffer),
    )


@lru_cache(maxsize=4096, typed=True)
def _segment(*columns_then_values: Any) -> Segment:
    texts = [text(part, "segment") or "" for part in columns_then_values]
    half = len(texts) // 2
    return tuple(sorted(zip(texts[:half], map(segment_text, texts[half:]), strict=True)))


def _unwrapped(
    record: Any, place: str, given: Metadata, columns: Collection[str], source: str | None
) -> Iterator[Certificate | RefusedRecord]:
    try:
        if not isinstance(record, dict):
            raise BrokenRecordError("it is not a JSON object")
        given = metadata(record, columns).over(given)
        inner = record.get("certificate", record)
        if not isinstance(inner, dict):
            raise BrokenRecordError("its `certificate` is not a JSON object")
        if isinstance(batch := inner.get("records"), list):
            shared = {key: inner[key] for key in ("feature_names", "diversity") if key in inner}
            for i, item in enumerate(batch, 1):
                if isinstance(item, dict) and "records" not in item:
                    yield from _unwrapped(
                        shared | item, f"{place}, record {i}", given, columns, None
                    )
                else:
                    yield RefusedRecord(f"{place}, record {i}", "it is not a record of a batch")
            return
        yield _certificate(record, inner, given, source or record)
    except BrokenRecordError as error:
        yield RefusedRecord(place, str(error))
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        yield RefusedRecord(place, f"it is not laid out as treecf writes it ({error})")


def _certificate(record: Document, inner: Document, given: Metadata, original: Any) -> Certificate:
    own_id = text(record.get("id", inner.get("id")), "id")
    if own_id and not given.subject:
        given = given._replace(subject=own_id)
    if "schema_version" in inner or "verification" in inner:
        return _treecf(inner, own_id, given, original)
    if "feasible" in inner:
        return _batch_record(inner, own_id, given, original)
    if "menu_schema_version" in inner:
        raise BrokenRecordError("a recourse menu holds no scores; certify the plans chosen from it")
    if any(key in inner for key in SCORES):
        return _plain(inner, own_id, given, original)
    raise BrokenRecordError("it is not a treecf certificate or batch, nor a plan with a score")


def _treecf(document: Document, own_id: str | None, given: Metadata, original: Any) -> Certificate:
    if (schema := document.get("schema_version", 1)) not in (1, 2):
        raise BrokenRecordError(
            f"its schema_version {str(schema)[:40]} is unknown; 1 and 2 are read"
        )
    model, target = _part(document, "model"), _part(document, "target")
    maker = target.get("calibrator") or {}
    aim = _aim(
        model.get("link"),
        target.get("space"),
        target.get("lo"),
        target.get("hi"),
        target.get("band"),
        maker.get("fingerprint"),
        maker.get("buffer_logit", 0.0),
        *_part(target, "raw_interval", list),
    )
    kind, score, flaw = _outcome(document)
    made = document.get("created_utc")
    digest = _digest(
        f"{kind} {made} {model.get('ir_fingerprint')} {aim.made_by}",
        (score or 0, *aim.raw_interval, *(aim.target or ()), aim.buffer or 0),
        document.get("factual", {}).get("x", ()),
        document.get("plan", {}).get("x_cf", ()),
    )
    made_at = _instant(made) if made else None
    return Certificate(
        digest, own_id or digest[:16], kind, score, *aim, made_at, flaw, given, original
    )


class _Aim(NamedTuple):
    """The fields of a `Certificate` that a whole file tends to share, in their order."""

    margin: bool
    space: str
    target: Interval | None
    buffer: float | None
    raw_interval: Interval
    band: str | None
    made_by: str | None


@lru_cache(maxsize=4096, typed=True)
def _aim(
    link: str, space: str, lo: Any, hi: Any, band: Any, maker: Any, buffer: Any, *raw: Any
) -> _Aim:
    if space not in ("calibrated", "probability", "raw") or link not in ("SIGMOID", "IDENTITY"):
        raise BrokenRecordError("its target's space or its model's link is missing or unknown")
    raw_lo, raw_hi = (number(end, "raw_interval") for end in raw)
    if raw_lo > raw_hi:
        raise BrokenRecordError("its raw_interval runs backwards")
    return _Aim(
        link == "SIGMOID",
        space,
        records.target(lo, hi) if space == "calibrated" else None,
        records.buffer(buffer) if space == "calibrated" else None,
        (raw_lo, raw_hi),
        text(band, "band"),
        text(maker, "calibrator's fingerprint"),
    )


def _outcome(document: Document) -> tuple[Kind, float | None, Reason | None]:
    if "plan" not in document and "infeasible" in document:
        proved = _part(document, "infeasible").get("proof") == "certified"
        return Kind.INFEASIBLE, None, None if proved else Reason.EXHAUSTED
    plan, checks = _part(document, "plan"), _part(document, "verification")
    kind = Kind.REGION if "region_feature_intervals" in plan else Kind.PLAN
    flaw = None
    if False in (checks.get("constraints_ok"), checks.get("plausibility_ok")):
        flaw = Reason.FAILED_CHECKS
    elif kind is Kind.REGION and not all(p["ok"] for p in checks.get("region_points", ())):
        flaw = Reason.REGION_UNKNOWN
    return kind, _finite(checks.get("score_raw"), "verification.score_raw"), flaw


def _batch_record(
    record: Document, own_id: str | None, given: Metadata, original: Any
) -> Certificate:
    if not record["feasible"]:
        kind, score = Kind.INFEASIBLE, None
        flaw = None if record.get("proof") == "certified" else Reason.EXHAUSTED
    else:
        region = record.get("region")
        kind, score = (
            Kind.REGION if region else Kind.PLAN,
            _finite(record.get("score_raw"), "score_raw"),
        )
        flaw = Reason.REGION_UNKNOWN if region and not region.get("certified") else None
    made_by = text(record.get("calibrator_fingerprint"), "calibrator's fingerprint")
    rank = int(record.get("k", 0))
    digest = _digest(f"{kind} {made_by} {own_id}", [score or 0, rank], record.get("x_cf") or ())
    return Certificate(
        digest,
        (own_id or digest[:16]) + f"#{rank}" * (rank > 0),
        kind,
        score,
        margin=score is None or record.get("score_prob", 0) is not None,
        made_by=made_by,
        flaw=flaw,
        given=given,
        original=original,
    )


def _plain(row: Document, own_id: str | None, given: Metadata, original: Any) -> Certificate:
    key = next(key for key in SCORES if key in row)
    score = _finite(row[key], key)
    if key == "score" and not 0 <= score <= 1:
        raise BrokenRecordError(f"its score {score} is no probability; name log-odds `logit`")
    lo, hi = row.get("lo"), row.get("hi")
    target = None if lo is None and hi is None else records.target(lo or 0, 1 if hi is None else hi)
    digest = _digest(f"plain {key == SCORES[1]} {own_id}", [score, *(target or ())])
    return Certificate(
        digest,
        own_id or digest[:16],
        Kind.PLAN,
        score,
        margin=key != "score",
        space=EITHER_SCALE if key in SCORES[2:] else None,
        own_target=target,
        band=text(row.get("band"), "band"),
        made_by=text(row.get("calibrator"), "calibrator's fingerprint"),
        given=given,
        original=original,
    )


def _spelt(holder: Document, name: str) -> Any:
    first, second = SPELLINGS[name]
    return holder.get(first, holder.get(second))


def _part(holder: Document, key: str, shape: type = dict) -> Any:
    if not isinstance(part := holder.get(key), shape):
        raise BrokenRecordError(f"it has no `{key}`")
    return part


def _finite(value: object, what: str) -> float:
    if math.isinf(parsed := number(value, what)):
        raise BrokenRecordError(f"its {what} is infinite")
    return parsed


def _digest(names: str, *numbers: Collection[Any]) -> str:
    digest = hashlib.sha256(names.encode(errors="replace"))
    for part in numbers:
        try:
            digest.update(array("d", part))
        except TypeError:  # a missing feature is null in a batch, and "NaN" in a certificate
            digest.update(array("d", [math.nan if v is None else float(v) for v in part]))
    return digest.hexdigest()[:32]
