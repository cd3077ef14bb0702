"""Serves the agent with `to_a2a`, with token streaming on. It takes a port."""

import sys

import uvicorn
from google.adk.a2a.converters.request_converter import convert_a2a_request_to_agent_run_request
from google.adk.a2a.executor.a2a_agent_executor import A2aAgentExecutor
from google.adk.a2a.executor.config import A2aAgentExecutorConfig
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents.run_config import StreamingMode
from notes.agent import root_agent


def with_token_streaming(*arguments):
    request = convert_a2a_request_to_agent_run_request(*arguments)
    request.run_config.streaming_mode = StreamingMode.SSE
    return request


def executor(runner):
    config = A2aAgentExecutorConfig(request_converter=with_token_streaming)
    return A2aAgentExecutor(runner=runner, config=config)


port = int(sys.argv[1])
uvicorn.run(to_a2a(root_agent, port=port, agent_executor_factory=executor), port=port)
