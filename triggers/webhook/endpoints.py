"""A delivery, given to the webhook that it proves itself to, and turned into an event."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...state.common.secrets import Secrets
from ...state.queue.inbox import Arrival, event_data
from ..base import AgentTriggers
from ..routing import arrive, record_only
from . import bodies
from .config import WebhookTrigger
from .signatures import SCHEMES, Delivery, Headers, UnprovenError

_CREDENTIAL = re.compile(r"authorization|cookie|token|secret|signature|passw|credential|api.?key|\b(auth|jwt)\b")


@dataclass(frozen=True, slots=True)
class Hook:
    agent: AgentTriggers
    trigger: WebhookTrigger
    secrets: Secrets

    def receive(self, delivery: Delivery) -> Arrival | dict[str, Any]:
        """A proven delivery's event, or the answer to a handshake."""
        scheme, headers = self.trigger.webhook, delivery.headers
        body = bodies.parse(delivery.body, headers.get("content-type", ""), self.secrets)
        value = body.value
        if scheme in ("github", "slack") and isinstance(value, dict):
            value = self._unwrapped(value)
        if scheme == "slack" and isinstance(value, dict):
            value.pop("token", None)
            if value.get("type") == "url_verification":
                return {"challenge": value.get("challenge")}
        shown = {name: self.secrets.scrub(text) for name, text in headers.items() if not _is_credential(name)}
        data = event_data("webhook", self.trigger.identity, delivery.now, body=value, headers=shown)
        if body.content:
            data |= {"size": len(body.content), "media_type": body.media_type}
        key = SCHEMES[scheme].delivery_id(headers, value)
        if scheme == "github" and headers.get("x-github-event") == "ping":
            return record_only(self.agent, self.trigger, data, "filtered", "GitHub's ping: the hook works", key)
        arrival = arrive(self.agent, self.trigger, data, key=key, content=body.content)
        if body.remark:
            arrival.reason = "; ".join(filter(None, [arrival.reason, body.remark]))
        return arrival

    def is_proven(self, delivery: Delivery) -> bool:
        scheme = SCHEMES[self.trigger.webhook]
        for secret in filter(None, map(self.secrets.find, self.trigger.secret_env)):
            with contextlib.suppress(ValueError):  # A secret that was spoilt since it was loaded proves nothing.
                if scheme.verify(delivery, scheme.key(secret)):
                    return True
        return False

    def _unwrapped(self, form: dict[str, Any]) -> Any:
        """GitHub's forms and Slack's interactions carry their JSON in one field."""
        if form.keys() == {"payload"} and isinstance(form["payload"], str):
            with contextlib.suppress(ValueError):
                return bodies.parse_json(form["payload"], self.secrets)
        return form


@dataclass(frozen=True, slots=True)
class Address:
    """The webhooks at one path. Its methods raise `UnprovenError` for a delivery that none of them takes."""

    agent: str
    hooks: list[Hook]

    def screen(self, headers: Headers, now: float) -> None:
        """Go by the headers alone, which cannot show that a signature is wrong."""
        bare = Delivery(headers, b"", now)
        self._first(lambda hook: hook.is_proven(bare) or hook.trigger.webhook != "token")

    def receive(self, delivery: Delivery) -> Arrival | dict[str, Any]:
        return self._first(lambda hook: hook.is_proven(delivery)).receive(delivery)

    def _first(self, passes: Callable[[Hook], bool]) -> Hook:
        causes = []
        for hook in self.hooks:
            try:
                if passes(hook):
                    return hook
                causes.append("the signature or token is wrong")
            except UnprovenError as error:
                causes.append(str(error))
        raise UnprovenError("; ".join(causes))


def addresses(agents: Mapping[str, AgentTriggers], secrets: Secrets) -> dict[str, Address]:
    """By path. An agent's own belongs to its unnamed webhooks, or to its only one, so that naming it loses nothing."""
    found = {}
    for name, agent in agents.items():
        hooks = [Hook(agent, trigger, secrets) for trigger in agent.triggers if isinstance(trigger, WebhookTrigger)]
        hooks.sort(key=lambda hook: hook.trigger.identity)
        found |= {f"/hooks/{name}/{hook.trigger.name}": Address(name, [hook]) for hook in hooks if hook.trigger.name}
        if own := [hook for hook in hooks if not hook.trigger.name or len(hooks) == 1]:
            found[f"/hooks/{name}"] = Address(name, own)
    return found


@lru_cache(maxsize=256)
def _is_credential(header: str) -> bool:
    return bool(_CREDENTIAL.search(header))
