"""De-duplicating and joining in the warehouse: its twin of `ingest.merge_rule`.

A table has no order of arrival. So an id's earliest prediction stands, and its labels count in
the order of their timestamps.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    String,
    Subquery,
    and_,
    case,
    cast,
    distinct,
    func,
    literal,
    not_,
    null,
    or_,
    select,
    true,
    union_all,
)

from calwatch.config import Model
from calwatch.ingest.merge_rule import CONTRADICTED, SAME_SCORE, SAME_TIME
from calwatch.ingest.sources.database import Query, Relation, Sql
from calwatch.ingest.sources.ranges import Ranges
from calwatch.ingest.warehouse.columns import read_columns
from calwatch.rollups.layout import Layout
from calwatch.rollups.query import slot_of
from calwatch.tables.columns import Table

_TIED = "its id has both labels under one timestamp, or under none, so the positive one counts"


class WarehouseTable:
    """One table, in calwatch's columns."""

    def __init__(self, table: Table, relation: Relation, model: Model) -> None:
        self.table: Table = table
        self.relation = relation
        self.ranges = Ranges(relation)
        self.cells = read_columns(relation, table, model.reading)
        self._bad = or_(*(cell.bad for cell in self.cells.values()))

    def sound(self, *where: Sql) -> Subquery:
        columns = (cell.value.label(name) for name, cell in self.cells.items())
        labelled = self.cells["label"].value.is_not(None) if self.table == "labels" else true()
        return select(*columns).where(*where, not_(self._bad), labelled).subquery()

    def bad(self, *where: Sql) -> Query:
        """The reason, then the row's cells as text."""
        reason = case(*((cell.bad, cell.reason) for cell in self.cells.values() if cell.reason))
        raw = (cast(column, String) for column in self.relation.columns.values())
        texts = (text.label(f"c{i}") for i, text in enumerate(raw))
        return select(reason.label("reason"), *texts).where(*where, self._bad)


@dataclass(frozen=True)
class WarehouseJoin:
    """A model's two tables, from the time `floor` on."""

    predictions: WarehouseTable
    labels: WarehouseTable | None
    layout: Layout
    floor: int | None

    def touched_slots(self, changed: dict[Table, Collection[str]]) -> Query:
        """The slots of the predictions whose ids are in the changed ranges of either table."""
        feeds = (feed for feed in self.feeds if changed.get(feed.table))
        ids = union_all(*(select(f.sound(f.ranges.among(changed[f.table])).c.id) for f in feeds))
        scored = self._scored()
        slots = select(slot_of(scored.c.ts, self.layout).label("slot")).where(scored.c.id.in_(ids))
        return select(slots.subquery().c.slot).distinct()

    def joined(self, slots: Collection[int] | None) -> Subquery:
        """The roll-up query's input, for the predictions of some slots or of all."""
        first = self._firsts(slots)
        if self.labels is None:
            given = self._beside(slots)
        else:
            given = select(self._labels_of(slots), literal(1).label("turn"))
            if "label" in self.predictions.relation.columns:
                given = select(union_all(given, self._beside(slots)).subquery())
        t = given.subquery().c
        in_order = (t.ts.asc().nulls_first(), t.turn, t.label)
        previous = func.lag(t.label).over(partition_by=t.id, order_by=in_order)
        labels = select(
            t.id, t.label, t.ts.label("labelled_at"), previous.label("previous")
        ).subquery()
        own = (column for column in first.c if column.name not in ("id", "label", "place"))
        weight = cast(literal(1), BigInteger).label("weight")
        return (
            select(*own, labels.c.label, labels.c.labelled_at, labels.c.previous, weight)
            .join_from(first, labels, first.c.id == labels.c.id, isouter=True)
            .subquery()
        )

    def within(self, slots: Collection[int] | None) -> Subquery:
        """The sound predictions of some slots, repeats included."""
        if slots is None:
            return self._scored()
        ranges, period = self.predictions.ranges, self.layout.period
        start, end = (period.origin + slot * period.step for slot in (min(slots), max(slots) + 1))
        near = self.predictions.sound(ranges.since(start), ranges.before(end))
        return select(near).where(self._among(near, slots)).subquery()

    def contradictions(self, slots: Collection[int] | None) -> dict[Table, Query]:
        """The reason and the id, for each id whose rows disagree."""
        p = self._under_ids_of(slots).c
        spread = or_(
            func.max(p.ts) - func.min(p.ts) >= SAME_TIME,
            func.max(p.score) - func.min(p.score) > SAME_SCORE,
        )
        found: dict[Table, Query] = {}
        found["predictions"] = select(literal(CONTRADICTED), p.id).group_by(p.id).having(spread)
        if self.labels:
            t = self._labels_of(slots).c
            both = func.min(t.label) != func.max(t.label)
            found["labels"] = select(literal(_TIED), t.id).group_by(t.id, t.ts).having(both)
        return found

    def unmatched(self) -> Query | None:
        """The number of ids that have a label, but no prediction that is still read."""
        if self.labels is None:
            return None
        labels, scored = self.labels.sound(self.labels.ranges.since(self.floor)), self._scored()
        young = true() if self.floor is None else labels.c.ts >= self.floor + self.layout.maturity
        return (
            select(func.count(distinct(labels.c.id)))
            .join_from(labels, scored, labels.c.id == scored.c.id, isouter=True)
            .where(young, scored.c.id.is_(None))
        )

    @property
    def feeds(self) -> list[WarehouseTable]:
        return [self.predictions, self.labels] if self.labels else [self.predictions]

    def _scored(self) -> Subquery:
        rows = self.predictions.sound(self.predictions.ranges.since(self.floor))
        return (
            rows if self.floor is None else select(rows).where(rows.c.ts >= self.floor).subquery()
        )

    def _under_ids_of(self, slots: Collection[int] | None) -> Subquery:
        """Every prediction under an id of these slots: the same id may stand in an earlier one."""
        return self._with_ids_of(self._scored(), slots)

    def _labels_of(self, slots: Collection[int] | None) -> Subquery:
        assert self.labels
        return self._with_ids_of(self.labels.sound(self.labels.ranges.since(self.floor)), slots)

    def _with_ids_of(self, rows: Subquery, slots: Collection[int] | None) -> Subquery:
        if slots is None:
            return rows
        return select(rows).where(rows.c.id.in_(select(self.within(slots).c.id))).subquery()

    def _firsts(self, slots: Collection[int] | None) -> Subquery:
        rows = self._under_ids_of(slots)
        rest = (column for column in rows.c if column.name not in ("id", "ts", "score", "label"))
        place = func.row_number().over(
            partition_by=rows.c.id, order_by=(rows.c.ts, rows.c.score, *rest)
        )
        ranked = select(rows, place.label("place")).subquery()
        return select(ranked).where(ranked.c.place == 1, self._among(ranked, slots)).subquery()

    def _beside(self, slots: Collection[int] | None) -> Query:
        """The labels beside a first prediction or its repeats. They yield to the other table's."""
        rows = self._under_ids_of(slots).c
        order = rows.ts, rows.score
        ts, score = (
            c - func.first_value(c).over(partition_by=rows.id, order_by=order) for c in order
        )
        same = and_(ts < SAME_TIME, func.abs(score) <= SAME_SCORE)
        p = select(rows.id, rows.label, same.label("same")).subquery().c
        columns = p.id, cast(null(), BigInteger).label("ts"), p.label, literal(0).label("turn")
        return select(*columns).where(p.label.is_not(None), p.same)

    def _among(self, rows: FromClause, slots: Collection[int] | None) -> ColumnElement[bool]:
        return true() if slots is None else slot_of(rows.c.ts, self.layout).in_(sorted(slots))
