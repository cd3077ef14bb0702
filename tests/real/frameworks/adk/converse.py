"""ADK's own client. It takes a card's URL and the turns of one conversation, with TOKEN set.

For each turn it prints a JSON line with the `text` and the `error` that came back.
"""

import asyncio
import json
import os
import sys

import httpx
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import UserContent


async def converse(card_url, *turns):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {os.environ['TOKEN']}"}, timeout=60)
    runner = InMemoryRunner(RemoteA2aAgent("notes", card_url, httpx_client=http))
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="user")
    for turn in turns:
        run = runner.run_async(user_id="user", session_id=session.id, new_message=UserContent(turn))
        events = [event async for event in run]
        parts = [part for event in events if event.content for part in event.content.parts]
        text = "".join(part.text or "" for part in parts if not part.thought)
        error = "".join(event.error_message or "" for event in events)
        print(json.dumps({"text": text, "error": error}))


asyncio.run(converse(*sys.argv[1:]))
