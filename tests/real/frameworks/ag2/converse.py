"""AG2's client. It takes a guard's URL, `stream` or `poll`, and the turns of one conversation.

TOKEN must be set. For each turn it prints a JSON line with the `text` that came back.
"""

import asyncio
import json
import os
import sys

from ag2 import Agent
from ag2.a2a import A2AConfig


async def converse(url, mode, *turns):
    headers = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    config = A2AConfig(url, headers=headers, streaming=mode == "stream", polling_interval=0.02)
    speaker = Agent("notes", config=config)
    for turn in turns:
        speaker = await speaker.ask(turn)
        print(json.dumps({"text": speaker.body}))


asyncio.run(converse(*sys.argv[1:]))
