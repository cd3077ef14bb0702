"""An agent on Google's ADK, in the layout that `adk api_server` reads."""

from google.adk import Agent
from google.adk.integrations.openai import OpenAILlm


def add(first: int, second: int) -> int:
    """Adds two numbers."""
    return first + second


root_agent = Agent(
    name="notes", description="Keeps notes.", model=OpenAILlm(model="mock"), tools=[add]
)
