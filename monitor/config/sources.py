"""Where a model's predictions, labels and certificates come from."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import PlainValidator, ValidationInfo, model_validator

from calwatch.config.values import DatabaseUrl, Section, folder


@dataclass(frozen=True)
class Files:
    folder: Path
    patterns: tuple[str, ...]

    def paths(self) -> list[Path]:
        found = {
            name
            for pattern in self.patterns
            for name in glob.glob(pattern, root_dir=self.folder, recursive=True)  # noqa: PTH207
        }
        return [self.folder / name for name in sorted(found)]


class Database(Section):
    url: DatabaseUrl
    table: str | None = None
    query: str | None = None

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("give either `table` or `query`")
        return self


def _files(value: Any, info: ValidationInfo) -> Files:
    patterns = value if isinstance(value, list) else [value]
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise ValueError('must be a glob such as "inbox/*.csv", or a list of them')
    return Files(folder(info), tuple(patterns))


def _source(value: Any, info: ValidationInfo) -> Files | Database:
    if isinstance(value, dict):
        return Database.model_validate(value, context=info.context)
    return _files(value, info)


Glob = Annotated[Files, PlainValidator(_files)]
Source = Annotated[Files | Database, PlainValidator(_source)]
