"""A client driver on a2a-sdk 0.3.x, which cannot list tasks, or list or delete push configs."""

from a2a import types
from a2a.client import (
    A2ACardResolver,
    AuthInterceptor,
    ClientCallContext,
    ClientConfig,
    ClientFactory,
)

from client_driver import HTTP, OneToken, channel_factory, run

EVENT_NAMES = {"status-update": "statusUpdate", "artifact-update": "artifactUpdate"}


class Client:
    async def connect(self, request: dict) -> types.AgentCard:
        card = await A2ACardResolver(HTTP, request["url"]).get_agent_card()
        self.card, self.binding = card, request["binding"]
        self.auth = AuthInterceptor(OneToken(request["token"]))
        # Only this SDK's JSON-RPC transport runs its interceptors, so run the one for tokens here.
        _, self.rest_options = await self.auth.intercept("", {}, {}, card, None)
        self.channels = channel_factory(request, self.rest_options.get("headers", {}))
        self.sdk = self.configured()
        return card

    def configured(self, **options):
        config = ClientConfig(
            httpx_client=HTTP,
            grpc_channel_factory=self.channels,
            supported_transports=[self.binding],
            **options,
        )
        return ClientFactory(config).create(self.card, interceptors=[self.auth])

    @property
    def context(self) -> ClientCallContext | None:
        if self.binding == "HTTP+JSON":
            return ClientCallContext(state={"http_kwargs": dict(self.rest_options)})
        return None

    def send_message(self, request: dict, streaming: bool = False):
        wanted = request.get("configuration", {})
        webhook = wanted.get("taskPushNotificationConfig")
        client = self.configured(
            streaming=streaming,
            polling=wanted.get("returnImmediately", False),
            push_notification_configs=[types.PushNotificationConfig(**webhook)] if webhook else [],
        )
        message = types.Message(**request["message"] | {"role": "user"})
        return client.send_message(message, context=self.context)

    def stream_message(self, request: dict):
        return self.send_message(request, streaming=True)

    def get_task(self, request: dict):
        return self.sdk.get_task(types.TaskQueryParams(**request), context=self.context)

    def cancel_task(self, request: dict):
        return self.sdk.cancel_task(types.TaskIdParams(**request), context=self.context)

    def subscribe(self, request: dict):
        return self.sdk.resubscribe(types.TaskIdParams(**request), context=self.context)

    async def set_push(self, request: dict):
        config = types.TaskPushNotificationConfig(
            task_id=request["taskId"], push_notification_config=request
        )
        stored = await self.sdk.set_task_callback(config, context=self.context)
        return stored.push_notification_config

    async def get_push(self, request: dict):
        params = types.GetTaskPushNotificationConfigParams(
            id=request["taskId"], push_notification_config_id=request["id"]
        )
        stored = await self.sdk.get_task_callback(params, context=self.context)
        return stored.push_notification_config

    def extended_card(self, _request: dict):
        return self.sdk.get_card(context=self.context)


def to_json(result) -> dict:
    if isinstance(result, tuple):
        task, update = result
        event = update or task
        return {EVENT_NAMES.get(event.kind, event.kind): to_json(event)}
    return result.model_dump(mode="json", exclude_none=True)


def error_code(error: Exception) -> int | None:
    return error.error.code if hasattr(error, "error") else getattr(error, "status_code", None)


run(Client, to_json, error_code)
