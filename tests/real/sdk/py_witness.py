"""Runs the given agent program, and logs each call as the SDK hands it to the handler."""

import runpy
import sys
from collections.abc import Callable
from typing import Any

from a2a.server.request_handlers import DefaultRequestHandler
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel

from agent_script import log

# The handler's methods in 1.x and in 0.3, by the guard's names for them.
OPERATIONS = {
    "on_message_send": "send_message",
    "on_message_send_stream": "stream_message",
    "on_get_task": "get_task",
    "on_list_tasks": "list_tasks",
    "on_cancel_task": "cancel_task",
    "on_subscribe_to_task": "subscribe",
    "on_resubscribe_to_task": "subscribe",
    "on_create_task_push_notification_config": "set_push_config",
    "on_set_task_push_notification_config": "set_push_config",
    "on_get_task_push_notification_config": "get_push_config",
    "on_list_task_push_notification_configs": "list_push_configs",
    "on_list_task_push_notification_config": "list_push_configs",
    "on_delete_task_push_notification_config": "delete_push_config",
    "on_get_extended_agent_card": "extended_card",
}


def logged(method: Callable[..., Any], operation: str) -> Callable[..., Any]:
    def call(handler: Any, params: Any, *rest: Any, **named: Any) -> Any:
        is_model = isinstance(params, BaseModel)
        fields = params.model_dump(mode="json") if is_model else MessageToDict(params)
        log("call", operation=operation, params=fields)
        return method(handler, params, *rest, **named)

    return call


for name, operation in OPERATIONS.items():
    if method := getattr(DefaultRequestHandler, name, None):
        setattr(DefaultRequestHandler, name, logged(method, operation))
runpy.run_path(sys.argv[1])
