"""The handlers of the page's forms."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Request
from pydantic import AfterValidator
from starlette.responses import Response

from ...state.common.secrets import Secrets
from ...state.db.transaction import Tx
from ..admin import actions, renames
from ..formatting import pluralise
from ..invisible import reveal
from ..reports.types import DecidedRun
from . import flash, sessions
from .dependencies import SiteDep
from .login import redirect_to

Field = Annotated[str, Form()]
# Browsers send each line break of a text area as CRLF.
Text = Annotated[str, Form(), AfterValidator(lambda text: text.replace("\r\n", "\n"))]
Choice = Literal["approve", "deny", "answer"]
"""The value of the button that the owner pressed on a request."""
_VERBS = {"approve": "Approved", "deny": "Denied", "answer": "Answered"}


async def _check_form_key(request: Request, form_key: Field = "") -> None:
    expected = getattr(request.state, "form_key", None)
    if not (expected and sessions.equal_in_constant_time(form_key, expected)):
        raise HTTPException(403, "this form is not from the present login; reload the page and try again")


router = APIRouter(dependencies=[Depends(_check_form_key)])


def decide(tx: Tx, secrets: Secrets, run_id: str, decision: Choice, call: str, text: str) -> DecidedRun:
    """Apply the owner's decision, if the run still waits for the call that the owner was shown."""
    if decision == "approve":
        return actions.approve(tx, run_id, call=call)
    return (actions.deny if decision == "deny" else actions.answer)(tx, secrets, run_id, text, call=call)


@router.post("/runs/{run_id}/decide")
async def decide_run(
    site: SiteDep, run_id: str, decision: Annotated[Choice, Form()], call: Field, text: Text = "", back: Field = "/"
) -> Response:
    run = await site.store.try_write(decide, site.home.secrets, run_id, decision, call, text)
    return flash.attach(redirect_to(back), f"{_VERBS[decision]} for {run['agent']}: {reveal(run['decided']['text'])}")


@router.post("/runs/{run_id}/cancel")
async def cancel_run(site: SiteDep, run_id: str, back: Field = "/") -> Response:
    await site.store.try_write(actions.cancel, run_id)
    return redirect_to(back)


@router.post("/runs/{run_id}/resume")
async def resume_run(
    site: SiteDep, run_id: str, length: Annotated[int | None, Form()] = None, back: Field = "/"
) -> Response:
    await site.store.try_write(actions.resume, run_id, seen_length=length)
    return redirect_to(back)


@router.post("/agents/{name}/run")
async def start_run(
    site: SiteDep, name: str, text: Text = "", dry_run: Annotated[bool, Form()] = False, once: Field = ""
) -> Response:
    run = await site.store.try_write(
        actions.start, site.home, name, text=text or None, dry_run=dry_run, follow=True, idempotency_key=once
    )
    return redirect_to(f"/runs/{run['id']}")


@router.post("/restored/{action}")
async def settle_restored(site: SiteDep, action: Literal["resume", "cancel"], back: Field = "/") -> Response:
    act, verb = (actions.resume_many, "Resumed") if action == "resume" else (actions.cancel_many, "Cancelled")
    return flash.attach(redirect_to(back), f"{verb} {pluralise(len(await act(site.store, restored=True)), 'run')}.")


@router.post("/agents/{name}/cancel")
async def cancel_runs_of_agent(site: SiteDep, name: str) -> Response:
    cancelled = await actions.cancel_many(site.store, agent=name)
    return flash.attach(redirect_to("/"), f"Cancelled {pluralise(len(cancelled), 'run')} of {name}.")


@router.post("/agents/{name}/rename")
async def rename_agent(site: SiteDep, name: str, to: Field) -> Response:
    moved = await renames.rename(site.store, site.home, name, to.strip())
    left = f" Files remain in {moved['left_behind']}." if moved["left_behind"] else ""
    return flash.attach(
        redirect_to("/"), f"Moved {name} to {moved['to']}, with {pluralise(moved['runs'], 'run')}.{left}"
    )


@router.post("/agents/{name}/{action}")
async def pause_agent(site: SiteDep, name: str, action: Literal["pause", "unpause"], back: Field = "/") -> Response:
    await site.store.try_write(actions.pause, site.home.path, name, action == "pause")
    return redirect_to(back)


@router.post("/logout")
async def log_out(site: SiteDep) -> Response:
    response = redirect_to("/login")
    sessions.end(response, site.token)
    return response
