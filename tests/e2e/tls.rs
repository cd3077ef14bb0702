//! TLS to callers and to the agent.
