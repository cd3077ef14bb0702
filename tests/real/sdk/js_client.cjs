// A client driver on @a2a-js/sdk. client_driver.py describes its protocol.
const fs = require("node:fs");
const readline = require("node:readline");
const grpc = require("@grpc/grpc-js");
const a2a = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");
const { GrpcTransportFactory } = require("@a2a-js/sdk/client/grpc");

const CALL_MILLISECONDS = 20_000;
const compat = { legacyCompat: { enabled: true } };
const clients = new Map();
const hangUps = new Map();

const sendResult = {
  toJSON: (result) =>
    "messageId" in result
      ? { message: a2a.Message.toJSON(result) }
      : { task: a2a.Task.toJSON(result) },
};
const pushConfig = a2a.TaskPushNotificationConfig;

// Operation: the SDK's method, its request type and its result type.
const CALLS = {
  send_message: ["sendMessage", a2a.SendMessageRequest, sendResult],
  stream_message: ["sendMessageStream", a2a.SendMessageRequest, a2a.StreamResponse],
  get_task: ["getTask", a2a.GetTaskRequest, a2a.Task],
  list_tasks: ["listTasks", a2a.ListTasksRequest, a2a.ListTasksResponse],
  cancel_task: ["cancelTask", a2a.CancelTaskRequest, a2a.Task],
  subscribe: ["resubscribeTask", a2a.SubscribeToTaskRequest, a2a.StreamResponse],
  set_push: ["createTaskPushNotificationConfig", pushConfig, pushConfig],
  get_push: ["getTaskPushNotificationConfig", a2a.GetTaskPushNotificationConfigRequest, pushConfig],
  list_push: [
    "listTaskPushNotificationConfig",
    a2a.ListTaskPushNotificationConfigsRequest,
    a2a.ListTaskPushNotificationConfigsResponse,
  ],
  delete_push: [
    "deleteTaskPushNotificationConfig",
    a2a.DeleteTaskPushNotificationConfigRequest,
    { toJSON: () => ({}) },
  ],
};

// This SDK ships no interceptor that reads the card, so this one uses the SDK's parsed card.
function bearerIfRequired(token) {
  return {
    async before(args) {
      const { securityRequirements = [], securitySchemes } = args.agentCard;
      const required = securityRequirements
        .flatMap((requirement) => Object.keys(requirement.schemes))
        .map((name) => securitySchemes[name])
        // The SDK leaves a card that holds both versions as plain JSON.
        .map((scheme) => scheme?.httpAuthSecurityScheme ?? scheme?.scheme?.value)
        .some((http) => /^bearer$/i.test(http?.scheme));
      if (token && required) {
        const headers = { ...args.options?.serviceParameters, Authorization: `Bearer ${token}` };
        args.options = { ...args.options, serviceParameters: headers };
      }
    },
    async after() {},
  };
}

function transport({ url, binding, seconds }) {
  if (binding === "JSONRPC") return new sdk.JsonRpcTransportFactory(compat);
  if (binding === "HTTP+JSON") return new sdk.RestTransportFactory(compat);
  const files = ["CLIENT_CA", "CLIENT_KEY", "CLIENT_CERTIFICATE"]
    .map((name) => process.env[name])
    .map((path) => path && fs.readFileSync(path));
  return new GrpcTransportFactory({
    ...compat,
    grpcChannelCredentials: url.startsWith("https:") ? grpc.credentials.createSsl(...files) : null,
    grpcCallOptions: {
      get deadline() {
        return seconds ? Date.now() + seconds * 1000 : Infinity;
      },
    },
  });
}

async function connect(name, request) {
  const { url, token } = request;
  const cardResolver = new sdk.DefaultAgentCardResolver(compat);
  const factory = new sdk.ClientFactory({
    transports: [transport(request)],
    cardResolver,
    clientConfig: { interceptors: [bearerIfRequired(token)] },
  });
  const client = await factory.createFromUrl(url);
  clients.set(name, client);
  return client.agentCard;
}

async function* results({ client, operation, request }) {
  if (!hangUps.has(client)) hangUps.set(client, new AbortController());
  const signals = [AbortSignal.timeout(CALL_MILLISECONDS), hangUps.get(client).signal];
  const options = { signal: AbortSignal.any(signals) };
  if (operation === "hang_up") {
    hangUps.get(client).abort();
    hangUps.delete(client);
    yield {};
  } else if (operation === "connect") {
    yield a2a.AgentCard.toJSON(await connect(client, request));
  } else if (operation === "extended_card") {
    yield a2a.AgentCard.toJSON(await clients.get(client).getAgentCard(options));
  } else {
    const [method, requestType, resultType] = CALLS[operation];
    const outcome = clients.get(client)[method](requestType.fromJSON(request), options);
    for await (const result of outcome instanceof Promise ? [outcome] : outcome) {
      yield resultType.toJSON(result);
    }
  }
}

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  const command = JSON.parse(line);
  const reply = (fields) => console.log(JSON.stringify({ call: command.call, ...fields }));
  try {
    for await (const result of results(command)) reply({ result });
    reply({});
  } catch (error) {
    const code = error.envelopeCode ?? error.statusCode ?? grpc.status[error.status];
    reply({ error: { kind: error.name, message: error.message, code } });
  }
});
