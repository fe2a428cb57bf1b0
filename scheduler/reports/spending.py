"""Reports on spend by agent and day, and the projection for the month."""

import calendar
from collections import defaultdict
from datetime import date, datetime, time, timedelta, tzinfo
from statistics import fmean

from ...agents.config import Budget, DailyBudget
from ...state.db.transaction import Tx
from ...state.queries import lookups
from ...state.queries.lookups import SpendTotals
from ...state.queue.ledger import HOME, day_of
from ..home.loader import Definition, Home
from .history import spend_report, to_usd
from .types import AgentProjection, CostReport, DaySpend, Spend, TodaySpend

DAY = 86400
RECENT_DAYS = 7
RECENT_RUNS = 50
MAX_FIRES = 100


def spent_today(tx: Tx, zone: tzinfo, scope: str, limits: Budget | DailyBudget | None) -> TodaySpend:
    """Report today's spend against the daily limits. An agent's spend includes that of its sub-agents."""
    (today,) = daily(tx, zone, scope, days=1)
    return {
        **today,
        "daily_usd": limits.daily_usd if limits else None,
        "daily_tokens": limits.daily_tokens if limits and _tokens_bind(limits, today) else None,
    }


def _tokens_bind(limits: Budget | DailyBudget, today: DaySpend) -> bool:
    """Whether the day's tokens can be held against the limit. The default limit does not count paid calls."""
    return "daily_tokens" in limits.model_fields_set or not today["usd"]


def daily(tx: Tx, zone: tzinfo, scope: str = HOME, *, days: int = 30) -> list[DaySpend]:
    """List the spend of an agent or of the whole home on each of the last days, newest first."""
    names = _last_days(day_of(tx.now, zone), days)
    by_day: dict[str, DaySpend] = {day: {"day": day, **spend_report()} for day in names}
    for row in lookups.spend(tx, names, scope):
        spend = spend_report(row.tokens, row.nanos, row.presumed_tokens, row.presumed_nanos)
        by_day[row.day] = {"day": row.day, **spend}
    return list(by_day.values())


def cost(tx: Tx, home: Home, *, agent: str | None = None, days: int = 30) -> CostReport:
    today = day_of(tx.now, home.settings.zone)
    rows = lookups.spend(tx, _last_days(today, max(days, today.day, RECENT_DAYS)), agent)
    rows = [row for row in rows if row.scope != HOME and row.tokens]
    by_agent: dict[str, list[SpendTotals]] = defaultdict(list)
    for row in rows:
        by_agent[row.scope].append(row)
    paused = lookups.paused_agents(tx)
    names = [agent] if agent else sorted(by_agent.keys() | home.agents.keys())
    months = [_project_month(tx, home, name, by_agent[name], name in paused) for name in names]
    spent = sum(month["usd"] for month in months)
    home_today = spent_today(tx, home.settings.zone, HOME, home.settings.budget)
    allowed = _allowed_in_rest_of_month(today, home.settings.budget.daily_usd, home_today["usd"])
    most = min(sum(month["most_usd"] for month in months), spent + allowed)
    first = _last_days(today, days)[-1]
    return {
        "days": [
            {"day": row.day, "agent": row.scope, **_own_spend([row])}
            for row in sorted(rows, key=lambda row: (row.day, row.own_nanos), reverse=True)
            if row.day >= first
        ],
        "agents": sorted(months, key=lambda month: -month["usd"]),
        "today": home_today,
        "unpriced": home.unpriced_models(),
        "month": {
            "month": f"{today:%Y-%m}",
            "tokens": sum(month["tokens"] for month in months),
            "usd": round(spent, 9),
            "presumed_tokens": sum(month["presumed_tokens"] for month in months),
            "presumed_usd": round(sum(month["presumed_usd"] for month in months), 9),
            "projected_usd": round(min(sum(month["projected_usd"] for month in months), most), 9),
            "most_usd": round(most, 9),
        },
    }


def _own_spend(rows: list[SpendTotals]) -> Spend:
    figures = ((row.own_tokens, row.own_nanos, row.own_presumed_tokens, row.own_presumed_nanos) for row in rows)
    return spend_report(*map(sum, zip(*figures, strict=True)))


def _last_days(today: date, count: int) -> list[str]:
    return [(today - timedelta(back)).isoformat() for back in range(count)]


def _last_of_month(today: date) -> date:
    return today.replace(day=calendar.monthrange(today.year, today.month)[1])


def _allowed_in_rest_of_month(today: date, daily_usd: float, spent_today: float) -> float:
    return max(daily_usd - spent_today, 0) + daily_usd * (_last_of_month(today) - today).days


def _project_month(tx: Tx, home: Home, name: str, rows: list[SpendTotals], paused: bool) -> AgentProjection:
    zone = home.settings.zone
    today = day_of(tx.now, zone)
    this_month = _own_spend([row for row in rows if row.day >= today.replace(day=1).isoformat()])
    spent = this_month["usd"]
    allowed = expected = 0.0
    if (definition := home.agents.get(name)) and definition.agent.config.enabled:
        used = to_usd(sum(row.nanos for row in rows if row.day == today.isoformat()))
        allowed = _allowed_in_rest_of_month(today, definition.agent.config.budget.daily_usd, used)
        end = datetime.combine(_last_of_month(today) + timedelta(1), time(), zone).timestamp()
        expected = 0 if paused or not rows else to_usd(_expected_nanos(tx, definition, rows, today, end))
    return {
        "agent": name,
        **this_month,
        "projected_usd": round(spent + min(expected, allowed), 9),
        "most_usd": round(spent + allowed, 9),
    }


def _expected_nanos(tx: Tx, definition: Definition, rows: list[SpendTotals], today: date, end: float) -> float:
    """Estimate what the agent will spend from now until `end`.

    Each scheduled fire costs the mean of its trigger's recent runs. All other runs go on at the last week's rate.
    Presumed spend comes from mishaps, so it is left out.
    """
    costs: dict[str, list[int]] = defaultdict(list)
    for run in lookups.runs(tx, RECENT_RUNS, agent=definition.agent.name):
        if run.ended_at is not None:
            costs[run.trigger].append(run.nanos - run.presumed_nanos)
    sampled = [nanos for amounts in costs.values() for nanos in amounts]
    if not sum(sampled):
        return 0
    upcoming = definition.triggers.next_fires(tx, tx.now, MAX_FIRES)
    fires = [fire for fire in upcoming if fire.at < end]
    scheduled = sum(fmean(costs.get(fire.trigger.identity) or sampled) for fire in fires)
    if len(fires) == MAX_FIRES:  # There are more fires than were listed, so extrapolate.
        scheduled *= (end - tx.now) / max(fires[-1].at - tx.now, 1)
    schedules = {fire.trigger.identity for fire in upcoming}
    other_share = sum(sum(amounts) for trigger, amounts in costs.items() if trigger not in schedules) / sum(sampled)
    week = [row for row in rows if row.day > (today - timedelta(RECENT_DAYS)).isoformat()]
    days_seen = min((today - date.fromisoformat(min(row.day for row in rows))).days + 1, RECENT_DAYS)
    others = other_share * sum(row.nanos - row.presumed_nanos for row in week) / days_seen * (end - tx.now) / DAY
    billed = sum(row.nanos - row.presumed_nanos for row in rows)
    own_share = sum(row.own_nanos - row.own_presumed_nanos for row in rows) / (billed or 1)
    return (scheduled + others) * own_share
