"""CrewAI's delegation. It takes a card's URL, `stream` or `poll`, and the turns of one context.

TOKEN must be set. For each turn it prints a JSON line with the `text` that came back.
"""

import json
import os
import sys
import uuid

from crewai.a2a.auth import BearerTokenAuth
from crewai.a2a.updates import PollingConfig, StreamingConfig
from crewai.a2a.utils.delegation import execute_a2a_delegation

card_url, mode, *turns = sys.argv[1:]
auth = BearerTokenAuth(token=os.environ["TOKEN"])
updates = StreamingConfig() if mode == "stream" else PollingConfig(interval=0.02)
context = str(uuid.uuid4())
for turn in turns:
    answer = execute_a2a_delegation(card_url, auth, 120, turn, context_id=context, updates=updates)
    print(json.dumps({"text": answer.get("result"), "error": answer.get("error")}))
