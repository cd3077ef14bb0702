// A client driver on @a2a-js/sdk. client_driver.py describes its protocol.
const readline = require("node:readline");
const a2a = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");

const CALL_MILLISECONDS = 20_000;
const compat = { legacyCompat: { enabled: true } };
const clients = new Map();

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

async function connect(name, { url, binding, token }) {
  const Transport = binding === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
  const cardResolver = new sdk.DefaultAgentCardResolver(compat);
  const factory = new sdk.ClientFactory({
    transports: [new Transport(compat)],
    cardResolver,
    clientConfig: { interceptors: [bearerIfRequired(token)] },
  });
  const client = await factory.createFromUrl(url);
  clients.set(name, client);
  return client.agentCard;
}

async function* results({ client, operation, request }) {
  const options = { signal: AbortSignal.timeout(CALL_MILLISECONDS) };
  if (operation === "connect") {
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
    const code = error.envelopeCode ?? error.statusCode;
    reply({ error: { kind: error.name, message: error.message, code } });
  }
});
