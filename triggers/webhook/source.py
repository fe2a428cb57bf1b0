"""The source of `webhook` triggers. The daemon's web server passes their requests to its ASGI app."""

from collections.abc import Mapping

from ..base import AgentTriggers, Source, SourceContext
from .asgi import Webhooks


class WebhookSource(Source):
    def __init__(self, context: SourceContext) -> None:
        self.app = Webhooks(context.store, context.secrets, context.backpressure)

    async def configure(self, agents: Mapping[str, AgentTriggers]) -> None:
        self.app.configure(agents)
