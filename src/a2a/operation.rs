//! What a request asks for, and the dialect it asks in.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    SendMessage,
    StreamMessage,
    GetTask,
    ListTasks,
    CancelTask,
    Subscribe,
    SetPushConfig,
    GetPushConfig,
    ListPushConfigs,
    DeletePushConfig,
    ExtendedCard,
    Card,
    Health,
    /// Hermes's `GET /`.
    Index,
    /// A route or method that the operator lists.
    Extra,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    JsonRpc,
    Rest,
    Grpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V03,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub binding: Binding,
    pub version: Version,
}

impl Dialect {
    pub const JSON_RPC: Self = Self { binding: Binding::JsonRpc, version: Version::V1 };
    pub const GRPC: Self = Self { binding: Binding::Grpc, version: Version::V1 };
    pub const REST: Self = Self { binding: Binding::Rest, version: Version::V1 };
}

impl Operation {
    pub const ALL: [Self; 15] = [
        Self::SendMessage,
        Self::StreamMessage,
        Self::GetTask,
        Self::ListTasks,
        Self::CancelTask,
        Self::Subscribe,
        Self::SetPushConfig,
        Self::GetPushConfig,
        Self::ListPushConfigs,
        Self::DeletePushConfig,
        Self::ExtendedCard,
        Self::Card,
        Self::Health,
        Self::Index,
        Self::Extra,
    ];

    /// The stable name in metrics, the audit log and the settings.
    pub fn label(self) -> &'static str {
        match self {
            Self::SendMessage => "send_message",
            Self::StreamMessage => "stream_message",
            Self::GetTask => "get_task",
            Self::ListTasks => "list_tasks",
            Self::CancelTask => "cancel_task",
            Self::Subscribe => "subscribe",
            Self::SetPushConfig => "set_push_config",
            Self::GetPushConfig => "get_push_config",
            Self::ListPushConfigs => "list_push_configs",
            Self::DeletePushConfig => "delete_push_config",
            Self::ExtendedCard => "extended_card",
            Self::Card => "card",
            Self::Health => "health",
            Self::Index => "index",
            Self::Extra => "extra",
        }
    }

    pub fn from_json_rpc_method(method: &str) -> Option<(Self, Version)> {
        use Version::{V1, V03};
        Some(match method {
            "SendMessage" => (Self::SendMessage, V1),
            "SendStreamingMessage" => (Self::StreamMessage, V1),
            "GetTask" => (Self::GetTask, V1),
            "ListTasks" => (Self::ListTasks, V1),
            "CancelTask" => (Self::CancelTask, V1),
            "SubscribeToTask" => (Self::Subscribe, V1),
            "CreateTaskPushNotificationConfig" => (Self::SetPushConfig, V1),
            "GetTaskPushNotificationConfig" => (Self::GetPushConfig, V1),
            // .NET uses the singular.
            "ListTaskPushNotificationConfigs" | "ListTaskPushNotificationConfig" => (Self::ListPushConfigs, V1),
            "DeleteTaskPushNotificationConfig" => (Self::DeletePushConfig, V1),
            "GetExtendedAgentCard" => (Self::ExtendedCard, V1),
            "message/send" => (Self::SendMessage, V03),
            "message/stream" => (Self::StreamMessage, V03),
            "tasks/get" => (Self::GetTask, V03),
            "tasks/cancel" => (Self::CancelTask, V03),
            "tasks/resubscribe" => (Self::Subscribe, V03),
            "tasks/pushNotificationConfig/set" => (Self::SetPushConfig, V03),
            "tasks/pushNotificationConfig/get" => (Self::GetPushConfig, V03),
            "tasks/pushNotificationConfig/list" => (Self::ListPushConfigs, V03),
            "tasks/pushNotificationConfig/delete" => (Self::DeletePushConfig, V03),
            "agent/getAuthenticatedExtendedCard" => (Self::ExtendedCard, V03),
            // Hermes's own spellings.
            "tasks/list" => (Self::ListTasks, V03),
            "tasks/subscribe" => (Self::Subscribe, V03),
            "tasks/pushNotificationConfig/create" | "tasks/pushNotification/set" => (Self::SetPushConfig, V03),
            _ => return None,
        })
    }

    pub fn is_public(self) -> bool {
        matches!(self, Self::Card | Self::Health)
    }

    pub fn sends_message(self) -> bool {
        matches!(self, Self::SendMessage | Self::StreamMessage)
    }

    /// Nothing is known of what a listed route does, so it counts as work.
    pub fn starts_work(self) -> bool {
        self.sends_message() || self == Self::Extra
    }

    pub fn is_streamed(self) -> bool {
        matches!(self, Self::StreamMessage | Self::Subscribe)
    }

    pub fn returns_card(self) -> bool {
        matches!(self, Self::Card | Self::ExtendedCard)
    }

    pub fn is_push_config(self) -> bool {
        matches!(self, Self::SetPushConfig | Self::GetPushConfig | Self::ListPushConfigs | Self::DeletePushConfig)
    }

    pub fn acts_on_one_task(self) -> bool {
        self.is_push_config() || matches!(self, Self::GetTask | Self::CancelTask | Self::Subscribe)
    }
}
