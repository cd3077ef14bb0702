"""An agent on LangGraph, for `langgraph dev`."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def add(first: int, second: int) -> int:
    """Adds two numbers."""
    return first + second


graph = create_agent(ChatOpenAI(model="mock"), tools=[add])
