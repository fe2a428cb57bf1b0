"""The keys of `webhook`."""

from typing import Literal

from pydantic import Field

from ...state.common.config_types import AnyCase, Many, Variable
from ..base import Trigger


class WebhookTrigger(Trigger):
    kind = "webhook"
    webhook: AnyCase[Literal["token", "github", "gitlab", "stripe", "slack", "standard"]]
    secret_env: Many[Variable] = Field(default_factory=list)
