"""An [[alerts]] section: a route that events take to a receiver."""

import hashlib
from typing import Self

from pydantic import model_validator

from calwatch.config.values import SecretText, Section, Texts
from calwatch.engine.findings import Kind


class Route(Section):
    webhook: SecretText | None = None
    alertmanager: SecretText | None = None
    apprise: SecretText | None = None
    command: tuple[str, ...] | None = None
    secret: SecretText | None = None
    models: Texts = ()
    kinds: tuple[Kind, ...] = ()

    @model_validator(mode="after")
    def _one_receiver(self) -> Self:
        if sum(map(bool, (self.webhook, self.alertmanager, self.apprise, self.command))) != 1:
            raise ValueError("give one of `webhook`, `alertmanager`, `apprise` or `command`")
        return self

    @property
    def key(self) -> str:
        """Names the route in the outbox without giving its address away."""
        address = self.webhook or self.alertmanager or self.apprise
        text = address.template if address else repr(self.command)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def wants(self, model: str, kind: str) -> bool:
        return (not self.models or model in self.models) and (not self.kinds or kind in self.kinds)
