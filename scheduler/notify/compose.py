"""Writes the notification for an outbox message: a JSON payload for programs, and a title and a body for people."""

import hashlib
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from ...state.common.clock import iso
from ...state.common.formatting import money
from ...state.common.text import shorten
from ...state.db.transaction import Tx
from ...state.outbox.alerts import OUTAGE, SHARED_CAUSES, is_request
from ...state.outbox.snapshot import RunSnapshot
from ...state.outbox.subscriptions import EVERY_AGENT
from ...state.queue import journal, requests, runs
from ...state.queue.entries import EndEntry
from ...state.queue.requests import Request
from ...state.rows import MessageRow, RunRow
from ...state.types import EndReason, MessageKind, WaitReason
from ..admin.tokens import approval_link, owner_token
from ..formatting import RESTORED_REQUEST, decision_commands, pluralise
from ..invisible import exact_json, reveal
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
_CHAT_MARKUP = re.compile(r"<(?=[!@#]|\w++:[^\s|>]*+\|)|@(?=(?:everyone|here|channel|all|room)\b)|\](?=\()")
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
            if not (request := _open_request(tx, run, snapshot)):
                return None
            wait = request.wait
            payload["request"] = {
                "call": request.id,
                "tool": wait.tool,
                "arguments": wait.arguments or None,
                "text": wait.text,
            } | ({"restored": True} if run.quarantine else {})
            links, subject = _approval_links(home, snapshot, request.id, message), message.cause
    payload |= {"event": message.kind, "time": iso(message.created_at)}
    payload |= {"reason": message.cause, "detail": message.detail}
    if message.repeats:
        is_recovery = message.kind in (MessageKind.DONE, MessageKind.SKIPPED, MessageKind.RECOVERED)
        payload["recovered_after" if is_recovery else "repeats"] = message.repeats
    if public_url := home.settings.public_url:
        page = f"runs/{payload['id']}" if payload["id"] else f"agents/{agent}" if agent else ""
        links["url"] = f"{public_url}/{page}"
    payload = home.secrets.scrub_all(payload)
    headline = "has a new name" if message.cause == "renamed" else _HEADLINES[subject]
    title = _escape_for_chat(f"{agent or 'Wakeful'} {headline}")
    paragraphs = [*map(_escape_for_chat, _main_paragraphs(payload, subject)), *_next_steps(payload | links, subject)]
    body = "\n\n".join(filter(None, paragraphs))
    identity = hashlib.sha256(f"{message.number} {message.created_at!r} {message.target}".encode()).hexdigest()[:32]
    text = {"text": f"{title}\n\n{body}"}
    return Notification(f"msg_{identity}", title, body, _TONES.get(subject, "warning"), payload | links | text)


def _open_request(tx: Tx, run: RunRow, snapshot: RunRow) -> Request | None:
    """Return the request that the message is about, unless it has since been settled, asked again or has expired."""
    request = next(reversed(requests.history(tx, run)), None)
    if not request or request.answer or request.wait.position >= snapshot.length:
        return None
    has_expired = snapshot.ready_at is not None and snapshot.ready_at <= tx.now
    has_ended = any(isinstance(entry, EndEntry) for entry in journal.read(tx, run.number, snapshot.length))
    return None if has_expired or has_ended else request


def _approval_links(home: "Home", run: RunRow, call: str, message: MessageRow) -> dict[str, str]:
    if not home.settings.public_url:
        return {}
    token, expires = owner_token(home.path, home.secrets), run.ready_at or message.created_at + LINK_LIFETIME
    return {"approve_url": approval_link(home.settings.public_url, token, run.id, call, expires)}


def _main_paragraphs(payload: Payload, subject: str) -> list[str]:
    paragraphs = []
    if failures := payload.get("recovered_after"):
        paragraphs.append(f"It has recovered, after {pluralise(failures, 'run')} that failed or stopped.")
    if repeats := payload.get("repeats"):
        among = ", to this agent or others" if payload["reason"] in SHARED_CAUSES else ""
        paragraphs.append(f"This happened {pluralise(repeats, 'more time')}{among}. The latest:")
    request = payload.get("request") or {}
    if subject == WaitReason.APPROVAL and request.get("tool"):
        paragraphs += [reveal(request["text"]), f"{request['tool']} {exact_json(request['arguments'] or {})}"]
    elif request:
        paragraphs += [reveal(request["text"])]
    elif subject in (MessageKind.FAILED, MessageKind.STOPPED):
        paragraphs += [": ".join(filter(None, (payload["reason"], payload["detail"])))]
        paragraphs += [payload.get("result")] if payload.get("result") != payload["detail"] else []
    elif subject != MessageKind.RECOVERED or payload["reason"] == OUTAGE:
        paragraphs += [payload.get("result") or payload["detail"]]
    if request.get("restored"):
        paragraphs.append(RESTORED_REQUEST)
    hint = f"; `wakeful show {payload['id']}` has them" if payload["id"] else ""
    return [shorten(paragraph, MAX_TEXT, hint) for paragraph in paragraphs if paragraph]


def _next_steps(payload: Payload, subject: str) -> list[str]:
    run_id = payload["id"]
    commands: dict[str, str] = {
        MessageKind.FAILED: f"To go on: wakeful resume {run_id}",
        MessageKind.STOPPED: f"To go on: wakeful resume {run_id}",
    }
    if request := payload.get("request"):
        is_question = subject == WaitReason.QUESTION
        commands[subject] = "\n".join(decision_commands(run_id, request["call"], is_question=is_question))
    if payload["reason"] == EndReason.ACCOUNT:
        commands[MessageKind.FAILED] += _SHARED_ACCOUNT_NOTE
    summary = run_id and f"Run {run_id}: {pluralise(payload['steps'], 'step')}, {money(payload['usd'])}"
    return [payload.get("approve_url") or payload.get("url", ""), commands.get(subject, ""), summary]


def _escape_for_chat(text: str) -> str:
    return _CHAT_MARKUP.sub("\\g<0>\u200b", _CONTROL.sub("", text))
