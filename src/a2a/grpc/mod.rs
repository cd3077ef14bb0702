//! The gRPC binding. A message is read into its JSON form, which the rest of the guard knows from REST, and is
//! written anew from that. So every check is the same, and the other side reads exactly what was checked.

mod decode;
mod encode;
pub mod frame;
pub mod schema;
pub mod status;
#[cfg(test)]
mod tests;
mod trim;
pub mod wire;

pub use decode::{DecodeError, to_json};
pub use encode::{Unencodable, from_json};
pub use schema::Message;
use schema::{v1, v03};
pub use trim::ListTrimmer;

use super::{Operation, Version};

const V1_SERVICE: &str = "lf.a2a.v1.A2AService";
const V03_SERVICE: &str = "a2a.v1.A2AService";

pub struct Method {
    name: &'static str,
    pub operation: Operation,
    pub version: Version,
    pub request: &'static Message,
    /// Of the reply, or of each event.
    pub response: &'static Message,
}

macro_rules! methods {
    ($version:ident $module:ident: $($name:literal $operation:ident $request:ident $response:ident,)*) => {
        [$(Method {
            name: $name,
            operation: Operation::$operation,
            version: Version::$version,
            request: &$module::$request,
            response: &$module::$response,
        }),*]
    };
}

pub static V1_METHODS: [Method; 11] = methods! { V1 v1:
    "SendMessage" SendMessage SEND_REQUEST EVENT,
    "SendStreamingMessage" StreamMessage SEND_REQUEST EVENT,
    "GetTask" GetTask GET_REQUEST TASK,
    "ListTasks" ListTasks LIST_REQUEST TASK_LIST,
    "CancelTask" CancelTask CANCEL_REQUEST TASK,
    "SubscribeToTask" Subscribe SUBSCRIBE_REQUEST EVENT,
    "CreateTaskPushNotificationConfig" SetPushConfig CONFIG CONFIG,
    "GetTaskPushNotificationConfig" GetPushConfig CONFIG_REQUEST CONFIG,
    "ListTaskPushNotificationConfigs" ListPushConfigs CONFIGS_REQUEST CONFIG_LIST,
    "DeleteTaskPushNotificationConfig" DeletePushConfig CONFIG_REQUEST EMPTY,
    "GetExtendedAgentCard" ExtendedCard CARD_REQUEST CARD,
};

pub static V03_METHODS: [Method; 11] = methods! { V03 v03:
    "SendMessage" SendMessage SEND_REQUEST EVENT,
    "SendStreamingMessage" StreamMessage SEND_REQUEST EVENT,
    "GetTask" GetTask GET_REQUEST TASK,
    "ListTasks" ListTasks LIST_REQUEST TASK_LIST,
    "CancelTask" CancelTask NAMED_REQUEST TASK,
    "TaskSubscription" Subscribe NAMED_REQUEST EVENT,
    "CreateTaskPushNotificationConfig" SetPushConfig CREATE_REQUEST TASK_CONFIG,
    "GetTaskPushNotificationConfig" GetPushConfig NAMED_REQUEST TASK_CONFIG,
    "ListTaskPushNotificationConfig" ListPushConfigs CONFIGS_REQUEST CONFIG_LIST,
    "DeleteTaskPushNotificationConfig" DeletePushConfig NAMED_REQUEST EMPTY,
    "GetAgentCard" ExtendedCard EMPTY CARD,
};

impl Method {
    pub fn at(path: &str) -> Option<&'static Self> {
        let (service, name) = path.strip_prefix('/')?.split_once('/')?;
        let methods = match service {
            V1_SERVICE => &V1_METHODS,
            V03_SERVICE => &V03_METHODS,
            _ => return None,
        };
        methods.iter().find(|method| method.name == name)
    }

    pub fn path(&self) -> String {
        format!("/{}/{}", if self.version == Version::V1 { V1_SERVICE } else { V03_SERVICE }, self.name)
    }
}

/// The tables hold one of each.
impl PartialEq for Method {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Method {}

impl std::fmt::Debug for Method {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.path())
    }
}
