"""A delivery, proven and turned into an event."""

import contextlib
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..state.inbox import Arrival, event_data
from ..state.secrets import Secrets
from . import bodies
from .arrivals import arrive, record_only
from .config import AgentTriggers, WebhookTrigger
from .schemes import SCHEMES, Delivery, UnprovenError

_CREDENTIAL = re.compile(r"authorization|cookie|token|secret|signature|passw|credential|api.?key|\b(auth|jwt)\b")


@dataclass(frozen=True, slots=True)
class Hook:
    agent: AgentTriggers
    trigger: WebhookTrigger
    secrets: Secrets

    def receive(self, delivery: Delivery) -> Arrival | dict[str, Any]:
        """Its event, or the answer to a handshake. Raises `UnprovenError`."""
        if not self.is_proven(delivery):
            raise UnprovenError("the signature or token is wrong")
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


@lru_cache(maxsize=256)
def _is_credential(header: str) -> bool:
    return bool(_CREDENTIAL.search(header))
