"""Writes the notification for an outbox message: a JSON payload for programs, and a title and a body for people."""

import hashlib
import json
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from ...state.common.clock import iso
from ...state.common.formatting import money
from ...state.common.text import shorten
from ...state.db.transaction import Tx
from ...state.outbox.alerts import SHARED_CAUSES, is_request
from ...state.outbox.snapshot import RunSnapshot
from ...state.outbox.subscriptions import EVERY_AGENT
from ...state.queue import journal, runs
from ...state.queue.entries import AnswerEntry, EndEntry, WaitEntry
from ...state.rows import MessageRow, RunRow
from ...state.types import EndReason, MessageKind, WaitReason
from ..admin.tokens import approval_link, owner_token
from ..formatting import pluralise
from ..reports.history import run_report

if TYPE_CHECKING:
    from ..home.loader import Home

Payload = dict[str, Any]

MAX_TEXT = 12_000
LINK_LIFETIME = 3 * 86400

# The subject of a notification is the kind of its message or, for a request, the reason why the run waits.
_HEADLINES: dict[str, str] = {
    MessageKind.DONE: "is done",
    MessageKind.FAILED: "failed",
    MessageKind.STOPPED: "was stopped",
    MessageKind.CANCELLED: "was cancelled",
    MessageKind.SKIPPED: "had nothing to do",
    MessageKind.WAITING: "is waiting",
    MessageKind.PROBLEM: "has a problem",
    MessageKind.RECOVERED: "has recovered",
    WaitReason.APPROVAL: "needs your approval",
    WaitReason.QUESTION: "has a question",
}
_SHARED_ACCOUNT_NOTE = (
    "\nOther agents that fail this way get no message of their own: `wakeful runs --status failed` lists their runs."
)
_TONES: dict[str, str] = {
    MessageKind.DONE: "success",
    MessageKind.RECOVERED: "success",
    MessageKind.FAILED: "failure",
    MessageKind.SKIPPED: "info",
    MessageKind.CANCELLED: "info",
}
# Chat services act on these even in plain text: they alert a whole channel, or hide where a link leads.
_CHAT_MARKUP = re.compile(r"<(?=[!@#]|\w+:[^\s|>]*\|)|@(?=(?:everyone|here|channel|all|room)\b)|\](?=\()")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Notification(NamedTuple):
    id: str
    """The id is the same for every attempt, so that a receiver can detect repeats."""
    title: str
    body: str
    tone: str
    payload: Payload


def compose(tx: Tx, message: MessageRow, home: "Home") -> Notification | None:
    """Return the notification, or None if the message is a request that has been settled meanwhile."""
    agent = None if message.agent == EVERY_AGENT else message.agent
    payload: Payload = {"id": None, "agent": agent, "status": None}
    links, subject = {}, message.kind
    if message.run and message.run_id and (run := runs.find(tx, message.run_id)):
        snapshot = RunSnapshot.from_json(message.run).apply_to(run)
        payload = dict(run_report(snapshot))
        if message.cause and is_request(message.kind, message.cause):
            if not (wait := _open_request(tx, run, snapshot)):
                return None
            payload["request"] = {
                "call": wait.call,
                "tool": wait.tool,
                "arguments": wait.arguments or None,
                "text": wait.text,
            }
            links, subject = _approval_links(home, snapshot, wait, message), message.cause
    payload |= {"event": message.kind, "time": iso(message.created_at)}
    payload |= {"reason": message.cause, "detail": message.detail}
    if message.repeats:
        is_recovery = message.kind in (MessageKind.DONE, MessageKind.SKIPPED, MessageKind.RECOVERED)
        payload["recovered_after" if is_recovery else "repeats"] = message.repeats
    if public_url := home.settings.public_url:
        page = f"runs/{payload['id']}" if payload["id"] else f"agents/{agent}" if agent else ""
        links["url"] = f"{public_url}/{page}"
    payload = home.secrets.scrub_all(payload)
    title = _escape_for_chat(f"{agent or 'Wakeful'} {_HEADLINES[subject]}")
    paragraphs = [*map(_escape_for_chat, _main_paragraphs(payload, subject)), *_next_steps(payload | links, subject)]
    body = "\n\n".join(filter(None, paragraphs))
    identity = hashlib.sha256(f"{message.number} {message.created_at!r} {message.target}".encode()).hexdigest()[:32]
    text = {"text": f"{title}\n\n{body}"}
    return Notification(f"msg_{identity}", title, body, _TONES.get(subject, "warning"), payload | links | text)


def _open_request(tx: Tx, run: RunRow, snapshot: RunRow) -> WaitEntry | None:
    """Return the wait that the message is about, unless it has since been answered or expired, or the run has ended."""
    wait = journal.latest(tx, run, WaitEntry)
    if not wait or wait.position >= snapshot.length or (snapshot.ready_at is not None and snapshot.ready_at <= tx.now):
        return None
    for entry in journal.read(tx, run.number, snapshot.length):
        if isinstance(entry, EndEntry) or (isinstance(entry, AnswerEntry) and entry.call == wait.call):
            return None
    return wait


def _approval_links(home: "Home", run: RunRow, wait: WaitEntry, message: MessageRow) -> dict[str, str]:
    if not home.settings.public_url:
        return {}
    token, expires = owner_token(home.path, home.secrets), run.ready_at or message.created_at + LINK_LIFETIME
    return {"approve_url": approval_link(home.settings.public_url, token, run.id, wait.call or "", expires)}


def _main_paragraphs(payload: Payload, subject: str) -> list[str]:
    paragraphs = []
    if failures := payload.get("recovered_after"):
        paragraphs.append(f"It has recovered, after {pluralise(failures, 'run')} that failed or stopped.")
    if repeats := payload.get("repeats"):
        among = ", to this agent or others" if payload["reason"] in SHARED_CAUSES else ""
        paragraphs.append(f"This happened {pluralise(repeats, 'more time')}{among}. The latest:")
    request = payload.get("request") or {}
    if subject == WaitReason.APPROVAL and request.get("tool"):
        paragraphs += [request["text"], f"{request['tool']} {_visible_json(request['arguments'] or {})}"]
    elif subject in (MessageKind.FAILED, MessageKind.STOPPED):
        paragraphs += [": ".join(filter(None, (payload["reason"], payload["detail"])))]
        paragraphs += [payload.get("result")] if payload.get("result") != payload["detail"] else []
    elif subject != MessageKind.RECOVERED:
        paragraphs += [request.get("text") or payload.get("result") or payload["detail"]]
    hint = f"; `wakeful show {payload['id']}` has them" if payload["id"] else ""
    return [shorten(paragraph, MAX_TEXT, hint) for paragraph in paragraphs if paragraph]


def _next_steps(payload: Payload, subject: str) -> list[str]:
    run_id = payload["id"]
    commands: dict[str, str] = {
        WaitReason.APPROVAL: f"wakeful approve {run_id}\nwakeful deny {run_id}",
        WaitReason.QUESTION: f"wakeful answer {run_id} TEXT",
        MessageKind.FAILED: f"To go on: wakeful resume {run_id}",
        MessageKind.STOPPED: f"To go on: wakeful resume {run_id}",
    }
    if payload["reason"] == EndReason.ACCOUNT:
        commands[MessageKind.FAILED] += _SHARED_ACCOUNT_NOTE
    summary = run_id and f"Run {run_id}: {pluralise(payload['steps'], 'step')}, {money(payload['usd'])}"
    return [payload.get("approve_url") or payload.get("url", ""), commands.get(subject, ""), summary]


def _visible_json(arguments: object) -> str:
    """Return JSON in which invisible characters are escaped, so that the owner sees exactly what they approve."""
    text = json.dumps(arguments, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(arguments)


def _escape_for_chat(text: str) -> str:
    return _CHAT_MARKUP.sub("\\g<0>\u200b", _CONTROL.sub("", text))
