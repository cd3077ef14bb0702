"""An agent on Strands. It takes a port, and `artifacts` to stream those and not statuses."""

import sys

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


@tool
def add(first: int, second: int) -> int:
    """Adds two numbers."""
    return first + second


def new_agent(_context):
    model = OpenAIModel(model_id="mock")
    return Agent(
        model, name="notes", description="Keeps notes.", tools=[add], callback_handler=None
    )


A2AServer(
    agent_factory=new_agent,
    port=int(sys.argv[1]),
    enable_a2a_compliant_streaming="artifacts" in sys.argv,
).serve()
