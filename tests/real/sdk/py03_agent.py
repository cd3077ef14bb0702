"""An agent on a2a-sdk 0.3.x."""

from a2a.grpc.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, Part, TextPart
from a2a.utils import new_task

import agent_script as script


class Executor(AgentExecutor):
    def __init__(self) -> None:
        self.working: dict[str, TaskUpdater] = {}

    async def execute(self, context, event_queue) -> None:
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        self.working[context.task_id] = updater
        await script.answer(context.get_user_input(), updater, lambda t: Part(TextPart(text=t)))
        del self.working[context.task_id]

    async def cancel(self, context, event_queue) -> None:
        # Subscribers hear only the queue that `execute` got.
        idle = TaskUpdater(event_queue, context.task_id, context.context_id)
        await self.working.pop(context.task_id, idle).cancel()


def card(name: str) -> AgentCard:
    return AgentCard(
        name=name,
        url=script.INTERFACES["JSONRPC"],
        additional_interfaces=[
            {"url": url, "transport": binding} for binding, url in script.INTERFACES.items()
        ],
        capabilities={"streaming": True, "push_notifications": True},
        supports_authenticated_extended_card=True,
        skills=[script.SKILL],
        **script.CARD_BASICS,
    )


webhooks = InMemoryPushNotificationConfigStore()
handler = DefaultRequestHandler(
    Executor(),
    InMemoryTaskStore(),
    push_config_store=webhooks,
    push_sender=script.PUSH_CLIENT and BasePushNotificationSender(script.PUSH_CLIENT, webhooks),
)
parts = (card("public"), handler, card("extended"))
app = A2ARESTFastAPIApplication(*parts).build(rpc_url=script.REST_PATH)
A2AStarletteApplication(*parts).add_routes_to_app(app, rpc_url=script.JSONRPC_PATH)
service = GrpcHandler(card("extended"), handler)
script.serve(app, lambda server: add_A2AServiceServicer_to_server(service, server))
