# An agent that LiteLLM's gateway answers itself, by asking the model.
general_settings:
  master_key: os.environ/AGENT_TOKEN
agents:
  - agent_name: notes
    agent_card_params:
      name: notes
      description: Keeps notes.
      url: ""
      version: 1.0.0
      protocolVersion: "1.0"
      capabilities: { streaming: true }
      defaultInputModes: [text/plain]
      defaultOutputModes: [text/plain]
      skills: []
    litellm_params:
      custom_llm_provider: openai
      model: mock
