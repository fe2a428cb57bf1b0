"""What a message says: a JSON payload for programs, and in it a title and a body for people."""

import hashlib
import json
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from ...state.common.clock import iso
from ...state.common.formatting import money
from ...state.common.text import decode, shorten
from ...state.db.transaction import Row, Tx
from ...state.outbox.alerts import SHARED_CAUSES, is_request
from ...state.outbox.messages import EVERY_AGENT
from ...state.queue import journal, runs
from ..admin.tokens import approval_link, owner_token
from ..formatting import counted
from ..reports.history import run_report

if TYPE_CHECKING:
    from ..home.loader import Home

Payload = dict[str, Any]

MAX_TEXT = 12_000
LINK_LIFE = 3 * 86400

_HEADLINES = {
    "done": "is done",
    "failed": "failed",
    "stopped": "was stopped",
    "cancelled": "was cancelled",
    "skipped": "had nothing to do",
    "waiting": "is waiting",
    "problem": "has a problem",
    "recovered": "has recovered",
    "approval": "needs your approval",
    "question": "has a question",
}
_SHARED_ACCOUNT = (
    "\nOther agents that fail this way get no message of their own: `wakeful runs --status failed` lists their runs."
)
_TONES = {"done": "success", "recovered": "success", "failed": "failure", "skipped": "info", "cancelled": "info"}
# Chat services act on these even in plain text: they alert a whole channel, or hide where a link leads.
_CHAT_MARKUP = re.compile(r"<(?=[!@#]|\w+:[^\s|>]*\|)|@(?=(?:everyone|here|channel|all|room)\b)|\](?=\()")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Notification(NamedTuple):
    id: str
    """The same for every attempt."""
    title: str
    body: str
    tone: str
    payload: Payload


def compose(tx: Tx, message: Row, home: "Home") -> Notification | None:
    """None for a request that has been settled meanwhile."""
    agent = None if message.agent == EVERY_AGENT else message.agent
    payload: Payload = {"id": None, "agent": agent, "status": None}
    links, topic = {}, message.kind
    if message.run and (run := runs.find(tx, message.run_id)):
        then = run._replace(**decode(message.run))
        payload = run_report(then)
        if is_request(message.kind, message.cause):
            if not (wait := _open_request(tx, run, then)):
                return None
            payload["request"] = {key: wait.body.get(key) for key in ("call", "tool", "arguments", "text")}
            links, topic = _request_link(home, then, wait, message), message.cause
    payload |= {"event": message.kind, "time": iso(message.created_at)}
    payload |= {"reason": message.cause, "detail": message.detail}
    if message.repeats:
        payload["recovered_after" if message.kind in ("done", "skipped", "recovered") else "repeats"] = message.repeats
    if public_url := home.settings.public_url:
        page = f"runs/{payload['id']}" if payload["id"] else f"agents/{agent}" if agent else ""
        links["url"] = f"{public_url}/{page}"
    payload = home.secrets.scrub_all(payload)
    title = _inert(f"{agent or 'Wakeful'} {_HEADLINES[topic]}")
    paragraphs = [*map(_inert, _story(payload, topic)), *_next_steps(payload | links, topic)]
    body = "\n\n".join(filter(None, paragraphs))
    identity = hashlib.sha256(f"{message.number} {message.created_at!r} {message.target}".encode()).hexdigest()[:32]
    text = {"text": f"{title}\n\n{body}"}
    return Notification(f"msg_{identity}", title, body, _TONES.get(topic, "warning"), payload | links | text)


def _open_request(tx: Tx, run: Row, then: Row) -> journal.Line | None:
    """What the run waited for then, unless that has been answered, has expired or has ended with the run."""
    wait = journal.latest(tx, run, "wait")
    if not wait or wait.position >= then.length or (then.ready_at is not None and then.ready_at <= tx.now):
        return None
    for line in journal.read(tx, run.number, then.length):
        if line.kind == "end" or (line.kind == "answer" and line.body["call"] == wait.body["call"]):
            return None
    return wait


def _request_link(home: "Home", run: Row, wait: journal.Line, message: Row) -> dict[str, str]:
    if not home.settings.public_url:
        return {}
    owner, expires = owner_token(home.path, home.secrets), run.ready_at or message.created_at + LINK_LIFE
    return {"approve_url": approval_link(home.settings.public_url, owner, run.id, wait.body["call"], expires)}


def _story(payload: Payload, topic: str) -> list[str]:
    paragraphs = []
    if failures := payload.get("recovered_after"):
        paragraphs.append(f"It has recovered, after {counted(failures, 'run')} that failed or stopped.")
    if repeats := payload.get("repeats"):
        among = ", to this agent or others" if payload["reason"] in SHARED_CAUSES else ""
        paragraphs.append(f"This happened {counted(repeats, 'more time')}{among}. The latest:")
    request = payload.get("request") or {}
    if topic == "approval" and request.get("tool"):
        paragraphs += [request["text"], f"{request['tool']} {_exactly(request['arguments'] or {})}"]
    elif topic in ("failed", "stopped"):
        paragraphs += [": ".join(filter(None, (payload["reason"], payload["detail"])))]
        paragraphs += [payload.get("result")] if payload.get("result") != payload["detail"] else []
    elif topic != "recovered":
        paragraphs += [request.get("text") or payload.get("result") or payload["detail"]]
    hint = f"; `wakeful show {payload['id']}` has them" if payload["id"] else ""
    return [shorten(paragraph, MAX_TEXT, hint) for paragraph in paragraphs if paragraph]


def _next_steps(payload: Payload, topic: str) -> list[str]:
    run_id = payload["id"]
    commands = {
        "approval": f"wakeful approve {run_id}\nwakeful deny {run_id}",
        "question": f"wakeful answer {run_id} TEXT",
        "failed": f"To go on: wakeful resume {run_id}",
        "stopped": f"To go on: wakeful resume {run_id}",
    }
    if payload["reason"] == "account":
        commands["failed"] += _SHARED_ACCOUNT
    about = run_id and f"Run {run_id}: {counted(payload['steps'], 'step')}, {money(payload['usd'])}"
    return [payload.get("approve_url") or payload.get("url", ""), commands.get(topic, ""), about]


def _exactly(arguments: Any) -> str:
    """JSON in which no character is invisible."""
    text = json.dumps(arguments, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(arguments)


def _inert(text: str) -> str:
    return _CHAT_MARKUP.sub("\\g<0>\u200b", _CONTROL.sub("", text))
