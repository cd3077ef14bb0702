// An agent on Mastra's own server, the one that `mastra build` bundles. It takes a port.
const { Agent } = require("@mastra/core/agent");
const { Mastra } = require("@mastra/core/mastra");
const { createNodeServer } = require("@mastra/deployer/server");

const notes = new Agent({
  id: "notes",
  name: "notes",
  instructions: "Keeps notes.",
  model: { id: "mock/mock", url: process.env.OPENAI_BASE_URL, apiKey: "unused" },
});
const server = { host: "127.0.0.1", port: Number(process.argv[2]) };
createNodeServer(new Mastra({ agents: { notes }, server }));
