"""The options of the commands that read a table with no config: check, gate and init."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calwatch.errors import InputError

if TYPE_CHECKING:
    from calwatch.tables.reading import ReadingOptions


def _rows(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Which rows count")


def _files(*names: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="Reading the files")


def _money(*, metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Money and grades")


Predictions = Annotated[
    Path,
    typer.Argument(
        metavar="PREDICTIONS", help="CSV, Parquet, JSON Lines or Excel: a file, folder or glob."
    ),
]
Labels = Annotated[
    Path | None, typer.Argument(metavar="[LABELS]", help="Not needed beside a label column.")
]
Segments = Annotated[
    list[str] | None,
    typer.Option("--segment", "-s", metavar="COL", help="A segment column; A*B crosses two."),
]
DecisionRegion = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LO HI", help="The probabilities at which decisions are close."),
]
Tolerance = Annotated[float, typer.Option(help="The error to let pass, in log-odds.")]
CalibratorFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Judge the scores under this calibrator.")
]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an offline report.")]

Threshold = Annotated[float | None, _money(metavar="P", help="You act above this probability.")]
Cost = Annotated[
    float | None, _money(metavar="X", help="You act when probability x amount exceeds this.")
]
Amount = Annotated[
    float | None, _money(metavar="X", help="What an event costs. Default: the amount column.")
]
Masterscale = Annotated[
    str | None, _money(metavar="A=0.01,B=1", help="Back-test grades with these upper bounds.")
]

Maturity = Annotated[
    str | None, _rows(metavar="90d", help="How long a label may take; younger rows are left out.")
]
MaturityFrom = Annotated[
    str | None, _rows(metavar="COL", help="Count the maturity from this date column.")
]
Unlabelled = Annotated[
    Literal["unknown", "negative"], _rows(help="Choose negative where no label means no event.")
]
AsOf = Annotated[
    str | None,
    _rows("--now", metavar="TIME", help="Ignore what is stamped later. Default: the data's end."),
]

Columns = Annotated[
    list[str] | None,
    _files("--column", metavar="OURS=YOURS", help="Such as score=p_fraud; id= for none."),
]
LabelValues = Annotated[
    list[str] | None,
    _files("--label-value", metavar="WORD=0|1", help="Such as bad=1; open= for not known."),
]
ScoreScale = Annotated[
    Literal["probability", "percent", "logit"], _files(help="What the scores are.")
]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, _files(help="For dates such as 01/02/2026.")]
Timezone = Annotated[str, _files(metavar="ZONE", help="The zone of times that name none.")]
Decimal = Annotated[Literal[".", ","] | None, _files(help="For amounts such as 1,234.")]
Sheet = Annotated[str | None, _files(metavar="NAME", help="The workbook's sheet.")]
Encoding = Annotated[str, _files(metavar="NAME", help="Such as cp1252 or utf-16.")]


def reading_options(context: typer.Context) -> ReadingOptions:
    """Gather a command's "Reading the files" options."""
    given = context.params
    words = _pairs(given["label_values"], "--label-value", "bad=1")
    if wrong := [value for value in words.values() if value not in ("0", "1", "")]:
        raise InputError(
            f"--label-value takes 0 or 1, or nothing, after the = sign, not {wrong[0]!r}"
        )
    return {
        "columns": renamed(given["columns"]),
        "label_values": {word: int(value) if value else None for word, value in words.items()},
        "score_scale": given["score_scale"],
        "date_order": given["date_order"],
        "timezone": given["timezone"],
        "decimal": given["decimal"],
        "sheet": given["sheet"],
        "encoding": given["encoding"],
    }


def renamed(columns: list[str] | None) -> dict[str, str]:
    return _pairs(columns, "--column", "score=p_fraud")


def money(context: typer.Context) -> dict[str, float]:
    given = {name: context.params[name] for name in ("threshold", "cost", "amount")}
    return {name: value for name, value in given.items() if value is not None}


def masterscale(text: str | None) -> dict[str, float]:
    items = text.split(",") if text else []
    grades = _pairs(items, "--masterscale", "A=0.01,B=0.05,C=1")
    if len(grades) < len(items):
        raise InputError(f"--masterscale {text}: a grade is named twice")
    try:
        return {grade: float(bound) for grade, bound in grades.items()}
    except ValueError:
        raise InputError(
            f"--masterscale {text}: write each bound as a number, as in A=0.01"
        ) from None


def crossings(segments: list[str] | None) -> list[list[str]]:
    return [[name.strip() for name in segment.split("*")] for segment in segments or ()]


def _pairs(items: list[str] | None, option: str, example: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in items or ()]
    for name, sign, _ in pairs:
        if not sign:
            raise InputError(f"{option} {name}: write it as {option} {example}")
    return {name.strip(): value.strip() for name, _, value in pairs}
