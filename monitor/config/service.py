"""The top level of calwatch.toml."""

import re
from collections import Counter
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from calwatch.config.alerts import Route
from calwatch.config.model import Model
from calwatch.config.values import DatabaseUrl, Duration, Section
from calwatch.errors import InputError
from calwatch.times import SECOND


class Config(Section):
    store: DatabaseUrl = Field("sqlite:///calwatch.db", validate_default=True)  # type: ignore[assignment]
    every: Duration = 60 * SECOND
    models: dict[str, Model] = {}
    alerts: tuple[Route, ...] = ()

    @field_validator("every")
    @classmethod
    def _positive(cls, every: int) -> int:
        if every <= 0:
            raise ValueError("must be longer than zero")
        return every

    @field_validator("models", mode="before")
    @classmethod
    def _named(cls, models: Any) -> Any:
        if not isinstance(models, dict) or not all(isinstance(m, dict) for m in models.values()):
            raise ValueError("write each model as a [models.NAME] section")
        for name, section in models.items():
            if not re.fullmatch(r"\w[\w .-]{0,99}", name):
                raise ValueError(f"{name!r}: a name is up to 100 letters, digits, and _ . -")
            if "name" in section:
                raise ValueError(f"{name}: drop `name`; a model is named by its section")
        return {name: {**section, "name": name} for name, section in models.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in {name for route in self.alerts for name in route.models} - set(self.models):
            raise ValueError(f"an alert route names the model {name!r}, which is not configured")
        published = Counter(model.publish for model in self.models.values() if model.publish)
        for path, count in published.items():
            if count > 1:
                raise ValueError(f"{count} models publish to {path}; give each its own file")
        return self

    def model(self, name: str | None) -> Model:
        """The model of this name or, given none, the only one."""
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name is None or name not in self.models:
            problem = "name a model with --model" if name is None else f"no model is named {name!r}"
            raise InputError(f"{problem}; the config has: {', '.join(self.models) or 'none'}")
        return self.models[name]
