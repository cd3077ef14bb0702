// An agent on @a2a-js/sdk. agent_script.py says how it answers.
// CommonJS, because only `require` finds packages through NODE_PATH.
const { setTimeout: sleep } = require("node:timers/promises");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const express = require("express");
const a2a = require("@a2a-js/sdk");
const server = require("@a2a-js/sdk/server");
const routes = require("@a2a-js/sdk/server/express");
const { A2AService, grpcService } = require("@a2a-js/sdk/server/grpc");
const { LegacyA2AService, legacyGrpcService } = require("@a2a-js/sdk/compat/v0_3/server/grpc");

const legacyCompat = { enabled: Boolean(process.env.AGENT_COMPAT) };
const openContexts = new Map();

function log(message, fields) {
  console.log(JSON.stringify({ message, ...fields }));
}

function replyChunks(text) {
  const leak = `The key is ${process.env.AGENT_KEY} so keep it safe.`;
  if (text === "leak") return [leak];
  if (text === "leak slowly") return leak.match(/.{1,3}/g);
  return ["echo: ", text];
}

function publishState(bus, taskId, state) {
  const status = { state: `TASK_STATE_${state}`, timestamp: new Date().toISOString() };
  const update = { taskId, contextId: openContexts.get(taskId), status };
  bus.publish(server.AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON(update)));
}

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const text = userMessage.parts.map((part) => part.content.value).join("\n");
    const fresh = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } };
    openContexts.set(taskId, contextId);
    bus.publish(
      server.AgentEvent.task(task ?? { ...a2a.Task.fromJSON(fresh), history: [userMessage] }),
    );
    publishState(bus, taskId, "WORKING");
    for (let tick = 0; text === "wait" && tick < 600; tick++) {
      await sleep(50);
      if (!openContexts.has(taskId)) return;
      publishState(bus, taskId, "WORKING");
    }
    if (text === "ask") return publishState(bus, taskId, "INPUT_REQUIRED");
    replyChunks(text).forEach((chunk, index, all) => {
      const update = a2a.TaskArtifactUpdateEvent.fromJSON({
        taskId,
        contextId,
        artifact: { artifactId: "reply", parts: [{ text: chunk }] },
        append: index > 0,
        lastChunk: index === all.length - 1,
      });
      bus.publish(server.AgentEvent.artifactUpdate(update));
    });
    publishState(bus, taskId, "COMPLETED");
  },

  async cancelTask(taskId, bus) {
    publishState(bus, taskId, "CANCELED");
    openContexts.delete(taskId);
  },
};

function card(name, url, grpcPort) {
  const interfaces = [
    { protocolBinding: "JSONRPC", url: `${url}/a2a/jsonrpc` },
    { protocolBinding: "HTTP+JSON", url: `${url}/a2a/rest` },
    { protocolBinding: "GRPC", url: `127.0.0.1:${grpcPort}` },
  ];
  return a2a.AgentCard.fromJSON({
    name,
    description: "Answers the guard's tests.",
    version: "1.0.0",
    documentationUrl: `${url}/docs`,
    supportedInterfaces: (legacyCompat.enabled ? ["1.0", "0.3"] : ["1.0"]).flatMap(
      (protocolVersion) => interfaces.map((entry) => ({ ...entry, protocolVersion })),
    ),
    capabilities: { streaming: true, pushNotifications: true, extendedAgentCard: true },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
    skills: [{ id: "echo", name: "Echo", description: "Repeats a message.", tags: ["test"] }],
  });
}

function logCall(method, call) {
  const onReceiveMetadata = (metadata, next) => {
    log("request", { method: "POST", target: method.path, headers: metadata.getMap() });
    next(metadata);
  };
  return new grpc.ServerInterceptingCall(call, { start: (next) => next({ onReceiveMetadata }) });
}

const grpcServer = new grpc.Server({ interceptors: [logCall] });
const app = express();
app.use((request, _response, next) => {
  log("request", { method: request.method, target: request.url, headers: request.headers });
  next();
});
const listener = app.listen(Number(process.env.AGENT_PORT), "127.0.0.1", async () => {
  const grpcPort = await promisify(grpcServer.bindAsync.bind(grpcServer))(
    `127.0.0.1:${process.env.AGENT_GRPC_PORT ?? 0}`,
    grpc.ServerCredentials.createInsecure(),
  );
  const { port } = listener.address();
  const url = `http://127.0.0.1:${port}`;
  const webhooks = new server.InMemoryPushNotificationStore();
  const requestHandler = new server.DefaultRequestHandler(
    card("public", url, grpcPort),
    new server.InMemoryTaskStore(),
    executor,
    undefined,
    webhooks,
    process.env.AGENT_PUSHES
      ? new server.DefaultPushNotificationSender(webhooks)
      : { send: async () => {} },
    async () => card("extended", url, grpcPort),
  );
  const options = { requestHandler, userBuilder: routes.UserBuilder.noAuthentication, legacyCompat };
  app.use(
    "/.well-known/agent-card.json",
    routes.agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }),
  );
  app.use("/a2a/jsonrpc", routes.jsonRpcHandler(options));
  app.use("/a2a/rest", routes.restHandler(options));
  grpcServer.addService(A2AService, grpcService(options));
  if (legacyCompat.enabled) grpcServer.addService(LegacyA2AService, legacyGrpcService(options));
  log("listening", { port, grpc_port: grpcPort });
});
