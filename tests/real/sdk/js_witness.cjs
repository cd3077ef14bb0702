// Runs the agent program that it is given, and logs each call as the SDK hands it to the handler.
const { DefaultRequestHandler } = require("@a2a-js/sdk/server");

// The handler's methods, by the guard's names for them.
const operations = {
  sendMessage: "send_message",
  sendMessageStream: "stream_message",
  getTask: "get_task",
  listTasks: "list_tasks",
  cancelTask: "cancel_task",
  resubscribe: "subscribe",
  createTaskPushNotificationConfig: "set_push_config",
  getTaskPushNotificationConfig: "get_push_config",
  listTaskPushNotificationConfigs: "list_push_configs",
  deleteTaskPushNotificationConfig: "delete_push_config",
  getAuthenticatedExtendedAgentCard: "extended_card",
};

for (const [name, operation] of Object.entries(operations)) {
  const method = DefaultRequestHandler.prototype[name];
  DefaultRequestHandler.prototype[name] = function (params, ...rest) {
    console.log(JSON.stringify({ message: "call", operation, params }));
    return method.call(this, params, ...rest);
  };
}
require(process.argv[2]);
