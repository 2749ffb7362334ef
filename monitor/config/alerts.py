"""An [[alerts]] section: a route that events take to a receiver."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from calwatch.config.values import Duration, Secret, SecretText, Section, Texts, folder
from calwatch.core.findings import Kind
from calwatch.core.times import SECOND

Medium = Literal["webhook", "alertmanager", "apprise", "command"]


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...] = field(repr=False)
    folder: Path
    """The config's own, which the command runs in."""


def _command(value: Any, info: ValidationInfo) -> Command:
    if not (value and isinstance(value, list) and all(isinstance(word, str) for word in value)):
        raise ValueError('must list a program and its arguments, such as ["./page.sh", "risk"]')
    return Command(tuple(value), folder(info))


class Route(Section):
    webhook: SecretText | None = None
    alertmanager: SecretText | None = None
    apprise: SecretText | None = None
    command: Annotated[Command, PlainValidator(_command)] | None = None
    secret: SecretText | None = None
    models: Texts = ()
    kinds: tuple[Kind, ...] = ()
    timeout: Annotated[Duration, Field(gt=0)] = 10 * SECOND

    @model_validator(mode="after")
    def _one_receiver(self) -> Self:
        if sum(getattr(self, medium) is not None for medium in get_args(Medium)) != 1:
            raise ValueError("give one of `webhook`, `alertmanager`, `apprise` or `command`")
        if self.secret and not self.webhook:
            raise ValueError("`secret` signs a webhook, and this route has none")
        return self

    @property
    def medium(self) -> Medium:
        media: tuple[Medium, ...] = get_args(Medium)
        return next(medium for medium in media if getattr(self, medium))

    @property
    def key(self) -> str:
        """Names the receiver's queue in the outbox without giving its address away.

        Routes that differ only in what they want share a queue, so an event goes out once.
        """
        address: Secret | Command = getattr(self, self.medium)
        where = address.argv if isinstance(address, Command) else address.template
        identity = repr((where, self.secret and self.secret.template))
        return f"{self.medium}:{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    def wants(self, model: str, kind: str) -> bool:
        return (not self.models or model in self.models) and (not self.kinds or kind in self.kinds)
