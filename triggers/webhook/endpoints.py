"""Finds the webhook trigger that a delivery is meant for, verifies the delivery, and turns it into an event."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from ...state.common.secrets import Secrets
from ...state.queue.inbox import Arrival, event_data
from ...state.types import Fate
from ..base import AgentTriggers
from ..routing import record_only, route, storable_key
from . import bodies
from .config import WebhookTrigger
from .signatures import SCHEMES, Delivery, Handshake, Headers, Scheme, VerificationError

_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|token|secret|signature|passw|credential|api.?key|\b(auth|jwt)\b")


@dataclass(frozen=True, slots=True)
class Hook:
    """One webhook trigger of one agent."""

    agent: AgentTriggers
    trigger: WebhookTrigger
    secrets: Secrets

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.trigger.webhook]

    @property
    def was_unnamed(self) -> bool:
        """Whether the trigger has been given its name by an edit, and no other has taken its earlier place."""
        unnamed = f"{self.trigger.kind}:{self.trigger.canonical_value}"
        earlier = self.agent.predecessors.get(self.trigger.identity, ())
        return (self.agent.agent, unnamed) in earlier and unnamed not in self.agent.identities

    def verify(self, delivery: Delivery) -> bool:
        """Whether the delivery was made with one of the trigger's secrets."""
        scheme = self.scheme
        for secret in filter(None, map(self.secrets.find, self.trigger.secret_env)):
            with contextlib.suppress(ValueError):  # The secret may have become malformed since the agent was loaded.
                if scheme.verify(delivery, scheme.key(secret)):
                    return True
        return False

    def receive(self, delivery: Delivery) -> Arrival | Handshake:
        """Turn a verified delivery into an event. If it is a handshake, return the answer to it instead."""
        scheme, headers = self.scheme, delivery.headers
        parsed = bodies.parse(delivery.body, headers.get("content-type", ""))
        body = self._unwrap_form(parsed.value)
        if isinstance(body, dict):
            for name in scheme.credential_fields:
                body.pop(name, None)
            if (answer := scheme.handshake(body)) is not None:
                return answer
        secrets = self.secrets
        kept_headers = {name: text for name, text in headers.items() if not _is_credential(name)}
        as_sent = {"body": body, "headers": kept_headers}
        if parsed.content:
            as_sent |= {"size": len(parsed.content), "media_type": parsed.media_type}
        # Most deliveries hold no secret, which one search of their text shows sooner than a walk through their values.
        texts = (parsed.source, "\n".join([*kept_headers, *kept_headers.values()]))
        is_clean = body is parsed.value and all(text is not None and secrets.scrub(text) == text for text in texts)
        fields = as_sent if is_clean else secrets.scrub_all(as_sent)
        data = event_data("webhook", self.trigger.identity, delivery.now, **fields)
        key = scheme.delivery_id(headers, body)
        if reason := scheme.ping(headers):
            return record_only(
                self.agent, self.trigger, data, Fate.FILTERED, reason, key and storable_key(key, secrets)
            )
        arrival = route(
            self.agent, self.trigger, data, key=key, content=parsed.content, as_sent=as_sent, secrets=secrets
        )
        if parsed.parse_error:
            arrival.reason = "; ".join(filter(None, [arrival.reason, parsed.parse_error]))
        return arrival

    def _unwrap_form(self, body: object) -> object:
        """The JSON inside a form, if the scheme wraps it in one. Any other body is returned as it is."""
        field = self.scheme.json_form_field
        if field and isinstance(body, dict) and body.keys() == {field} and isinstance(body[field], str):
            with contextlib.suppress(ValueError):
                return bodies.parse_json(body[field])
        return body


@dataclass(frozen=True, slots=True)
class WebhookEndpoint:
    """The webhooks that share one URL path. A delivery that none of them accepts raises `VerificationError`."""

    agent: str
    hooks: list[Hook]

    def verify_headers(self, headers: Headers, now: float) -> None:
        """Check what can be checked before the body is read: required headers, timestamps and plain tokens."""
        without_body = Delivery(headers, b"", now)
        # `verify` comes first because it raises for a missing header, whatever the body will be.
        self._first_hook(lambda hook: hook.verify(without_body) or hook.scheme.verifies_body)

    def receive(self, delivery: Delivery) -> Arrival | Handshake:
        return self._first_hook(lambda hook: hook.verify(delivery)).receive(delivery)

    def _first_hook(self, accepts: Callable[[Hook], bool]) -> Hook:
        causes = []
        for hook in self.hooks:
            try:
                if accepts(hook):
                    return hook
                causes.append("the signature or token is wrong")
            except VerificationError as error:
                causes.append(str(error))
        raise VerificationError("; ".join(causes))


def endpoints_by_path(agents: Mapping[str, AgentTriggers], secrets: Secrets) -> dict[str, WebhookEndpoint]:
    """The webhooks of all agents, by URL path.

    A named webhook is at `/hooks/AGENT/NAME`, and the unnamed ones share `/hooks/AGENT`. An agent's only webhook is
    there too, and so is one that had no name before, so that giving it one does not break its senders.
    """
    by_path = {}
    for name, agent in agents.items():
        hooks = [Hook(agent, trigger, secrets) for trigger in agent.triggers if isinstance(trigger, WebhookTrigger)]
        hooks.sort(key=lambda hook: hook.trigger.identity)
        by_path |= {
            f"/hooks/{name}/{hook.trigger.name}": WebhookEndpoint(name, [hook]) for hook in hooks if hook.trigger.name
        }
        if default_hooks := [hook for hook in hooks if not hook.trigger.name or len(hooks) == 1 or hook.was_unnamed]:
            by_path[f"/hooks/{name}"] = WebhookEndpoint(name, default_hooks)
    return by_path


@lru_cache(maxsize=256)
def _is_credential(header: str) -> bool:
    return bool(_CREDENTIAL_HEADER.search(header))
