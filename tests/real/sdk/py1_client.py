"""A client driver on a2a-sdk 1.x. It speaks 0.3 when the card offers nothing newer."""

from a2a import types
from a2a.client import A2ACardResolver, AuthInterceptor, ClientConfig, ClientFactory
from google.protobuf.json_format import MessageToDict, ParseDict

from client_driver import HTTP, OneToken, channel_factory, run

# Operation: the SDK's method and its request type.
CALLS = {
    "send_message": ("send_message", types.SendMessageRequest),
    "stream_message": ("send_message", types.SendMessageRequest),
    "get_task": ("get_task", types.GetTaskRequest),
    "list_tasks": ("list_tasks", types.ListTasksRequest),
    "cancel_task": ("cancel_task", types.CancelTaskRequest),
    "subscribe": ("subscribe", types.SubscribeToTaskRequest),
    "set_push": ("create_task_push_notification_config", types.TaskPushNotificationConfig),
    "get_push": ("get_task_push_notification_config", types.GetTaskPushNotificationConfigRequest),
    "list_push": (
        "list_task_push_notification_configs",
        types.ListTaskPushNotificationConfigsRequest,
    ),
    "delete_push": (
        "delete_task_push_notification_config",
        types.DeleteTaskPushNotificationConfigRequest,
    ),
    "extended_card": ("get_extended_agent_card", types.GetExtendedAgentCardRequest),
}


class Client:
    async def connect(self, request: dict) -> types.AgentCard:
        channels = channel_factory(request, {})

        def factory(streaming: bool) -> ClientFactory:
            config = ClientConfig(
                streaming,
                httpx_client=HTTP,
                grpc_channel_factory=channels,
                supported_protocol_bindings=[request["binding"]],
            )
            return ClientFactory(config)

        blocking, streaming = factory(False), factory(True)
        card = await A2ACardResolver(HTTP, request["url"]).get_agent_card()
        interceptors = [AuthInterceptor(OneToken(request["token"]))]
        self.blocking = blocking.create(card, interceptors)
        self.streaming = streaming.create(card, interceptors)
        return card

    def __getattr__(self, operation: str):
        method, request_type = CALLS[operation]
        client = self.blocking if operation == "send_message" else self.streaming
        return lambda request: getattr(client, method)(ParseDict(request, request_type()))


def error_code(error: Exception) -> int | None:
    response = getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)


run(Client, lambda result: MessageToDict(result) if result else {}, error_code)
