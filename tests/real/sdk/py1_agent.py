"""An agent on a2a-sdk 1.x."""

import os

from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, a2a_pb2_grpc
from starlette.applications import Starlette

import agent_script as script

COMPAT = bool(os.environ["AGENT_COMPAT"])


class Executor(AgentExecutor):
    async def execute(self, context, event_queue) -> None:
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await script.answer(context.get_user_input(), updater, new_text_part)

    async def cancel(self, context, event_queue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card(name: str) -> AgentCard:
    return AgentCard(
        name=name,
        supported_interfaces=[
            {"url": url, "protocol_binding": binding, "protocol_version": version}
            for version in (["1.0", "0.3"] if COMPAT else ["1.0"])
            for binding, url in script.INTERFACES.items()
        ],
        capabilities={"streaming": True, "push_notifications": True, "extended_agent_card": True},
        skills=[script.SKILL],
        **script.CARD_BASICS,
    )


webhooks = InMemoryPushNotificationConfigStore()
handler = DefaultRequestHandler(
    Executor(),
    InMemoryTaskStore(),
    card("public"),
    push_config_store=webhooks,
    push_sender=script.PUSH_CLIENT and BasePushNotificationSender(script.PUSH_CLIENT, webhooks),
    extended_agent_card=card("extended"),
)
routes = [
    *create_agent_card_routes(card("public")),
    *create_jsonrpc_routes(handler, script.JSONRPC_PATH, enable_v0_3_compat=COMPAT),
    *create_rest_routes(handler, path_prefix=script.REST_PATH, enable_v0_3_compat=COMPAT),
]


def add_grpc_services(server) -> None:
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    if COMPAT:
        a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), server)


script.serve(Starlette(routes=routes), add_grpc_services)
