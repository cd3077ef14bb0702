//! The fields of A2A's protobuf messages: each one's number, its name in JSON, and what it holds.

pub struct Message(pub(super) &'static [Field]);

impl Message {
    pub fn fields(&self) -> &'static [Field] {
        self.0
    }
}

pub struct Field {
    pub number: u32,
    pub name: &'static str,
    pub rule: Rule,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    One,
    Many,
    /// One of the message's alternatives. No message here has two sets of them.
    Choice,
    /// From text to its kind.
    Map,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Bytes,
    Int,
    Bool,
    Enum(&'static [&'static str]),
    Of(&'static Message),
    Struct,
    Value,
    Time,
    /// A detail of an error.
    Any,
}

/// No release of A2A has this field. The guard sets it in a listed task that it has cut short.
pub const TRIMMED: u32 = (1 << 29) - 1;

macro_rules! messages {
    ($($message:ident { $($number:tt $name:literal $rule:ident $kind:expr),* $(,)? })*) => {$(
        pub static $message: Message =
            Message(&[$(Field { number: $number, name: $name, rule: Rule::$rule, kind: $kind }),*]);
    )*};
}

/// The two versions' names differ in one letter.
macro_rules! states {
    ($canceled:literal) => {
        Enum(&[
            "TASK_STATE_UNSPECIFIED",
            "TASK_STATE_SUBMITTED",
            "TASK_STATE_WORKING",
            "TASK_STATE_COMPLETED",
            "TASK_STATE_FAILED",
            $canceled,
            "TASK_STATE_INPUT_REQUIRED",
            "TASK_STATE_REJECTED",
            "TASK_STATE_AUTH_REQUIRED",
        ])
    };
}

/// What both versions have alike, and gRPC's own error.
pub mod common {
    pub(super) use super::Kind::{self, *};
    pub(super) use super::{Field, Message, Rule, TRIMMED};

    pub const ROLE: Kind = Enum(&["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_AGENT"]);

    messages! {
        EMPTY {}
        STATUS { 1 "code" One Int, 2 "message" One Text, 3 "details" Many Any }
        ANY { 1 "type" One Text }
        ANY_ERROR_INFO { 1 "type" One Text, 2 "errorInfo" One Of(&ERROR_INFO) }
        ERROR_INFO { 1 "reason" One Text, 2 "domain" One Text, 3 "metadata" Map Text }

        PROVIDER { 1 "url" One Text, 2 "organization" One Text }
        CAPABILITIES {
            1 "streaming" One Bool, 2 "pushNotifications" One Bool, 3 "extensions" Many Of(&EXTENSION),
            4 "extendedAgentCard" One Bool,
        }
        EXTENSION { 1 "uri" One Text, 2 "description" One Text, 3 "required" One Bool, 4 "params" One Struct }
        SIGNATURE { 1 "protected" One Text, 2 "signature" One Text, 3 "header" One Struct }
        REQUIREMENT { 1 "schemes" Map Of(&SCOPES) }
        SCOPES { 1 "list" Many Text }
        SCHEME {
            1 "apiKeySecurityScheme" Choice Of(&API_KEY), 2 "httpAuthSecurityScheme" Choice Of(&HTTP_AUTH),
            3 "oauth2SecurityScheme" Choice Of(&OAUTH), 4 "openIdConnectSecurityScheme" Choice Of(&OPEN_ID),
            5 "mtlsSecurityScheme" Choice Of(&MUTUAL_TLS),
        }
        API_KEY { 1 "description" One Text, 2 "location" One Text, 3 "name" One Text }
        HTTP_AUTH { 1 "description" One Text, 2 "scheme" One Text, 3 "bearerFormat" One Text }
        OAUTH { 1 "description" One Text, 2 "flows" One Of(&FLOWS), 3 "oauth2MetadataUrl" One Text }
        OPEN_ID { 1 "description" One Text, 2 "openIdConnectUrl" One Text }
        MUTUAL_TLS { 1 "description" One Text }
        FLOWS {
            1 "authorizationCode" Choice Of(&CODE_FLOW), 2 "clientCredentials" Choice Of(&TOKEN_FLOW),
            3 "implicit" Choice Of(&IMPLICIT_FLOW), 4 "password" Choice Of(&TOKEN_FLOW),
            5 "deviceCode" Choice Of(&DEVICE_FLOW),
        }
        CODE_FLOW {
            1 "authorizationUrl" One Text, 2 "tokenUrl" One Text, 3 "refreshUrl" One Text, 4 "scopes" Map Text,
            5 "pkceRequired" One Bool,
        }
        TOKEN_FLOW { 1 "tokenUrl" One Text, 2 "refreshUrl" One Text, 3 "scopes" Map Text }
        IMPLICIT_FLOW { 1 "authorizationUrl" One Text, 2 "refreshUrl" One Text, 3 "scopes" Map Text }
        DEVICE_FLOW {
            1 "deviceAuthorizationUrl" One Text, 2 "tokenUrl" One Text, 3 "refreshUrl" One Text, 4 "scopes" Map Text,
        }
    }
}

pub mod v1 {
    pub use super::common::*;

    const STATE: Kind = states!("TASK_STATE_CANCELED");

    messages! {
        SEND_REQUEST {
            1 "tenant" One Text, 2 "message" One Of(&MESSAGE), 3 "configuration" One Of(&CONFIGURATION),
            4 "metadata" One Struct,
        }
        CONFIGURATION {
            1 "acceptedOutputModes" Many Text, 2 "taskPushNotificationConfig" One Of(&CONFIG),
            3 "historyLength" One Int, 4 "returnImmediately" One Bool,
        }
        GET_REQUEST { 1 "tenant" One Text, 2 "id" One Text, 3 "historyLength" One Int }
        CANCEL_REQUEST { 1 "tenant" One Text, 2 "id" One Text, 3 "metadata" One Struct }
        SUBSCRIBE_REQUEST { 1 "tenant" One Text, 2 "id" One Text }
        LIST_REQUEST {
            1 "tenant" One Text, 2 "contextId" One Text, 3 "status" One STATE, 4 "pageSize" One Int,
            5 "pageToken" One Text, 6 "historyLength" One Int, 7 "statusTimestampAfter" One Time,
            8 "includeArtifacts" One Bool,
        }
        CONFIG_REQUEST { 1 "tenant" One Text, 2 "taskId" One Text, 3 "id" One Text }
        CONFIGS_REQUEST { 1 "taskId" One Text, 2 "pageSize" One Int, 3 "pageToken" One Text, 4 "tenant" One Text }
        CARD_REQUEST { 1 "tenant" One Text }

        MESSAGE {
            1 "messageId" One Text, 2 "contextId" One Text, 3 "taskId" One Text, 4 "role" One ROLE,
            5 "parts" Many Of(&PART), 6 "metadata" One Struct, 7 "extensions" Many Text,
            8 "referenceTaskIds" Many Text,
        }
        PART {
            1 "text" Choice Text, 2 "raw" Choice Bytes, 3 "url" Choice Text, 4 "data" Choice Value,
            5 "metadata" One Struct, 6 "filename" One Text, 7 "mediaType" One Text,
        }
        CONFIG {
            1 "tenant" One Text, 2 "id" One Text, 3 "taskId" One Text, 4 "url" One Text, 5 "token" One Text,
            6 "authentication" One Of(&AUTHENTICATION),
        }
        AUTHENTICATION { 1 "scheme" One Text, 2 "credentials" One Text }
        CONFIG_LIST { 1 "configs" Many Of(&CONFIG), 2 "nextPageToken" One Text }

        EVENT {
            1 "task" Choice Of(&TASK), 2 "message" Choice Of(&MESSAGE), 3 "statusUpdate" Choice Of(&STATUS_UPDATE),
            4 "artifactUpdate" Choice Of(&ARTIFACT_UPDATE),
        }
        TASK {
            1 "id" One Text, 2 "contextId" One Text, 3 "status" One Of(&TASK_STATUS), 4 "artifacts" Many Of(&ARTIFACT),
            5 "history" Many Of(&MESSAGE), 6 "metadata" One Struct, TRIMMED "a2a-guard-trimmed" One Bool,
        }
        TASK_STATUS { 1 "state" One STATE, 2 "message" One Of(&MESSAGE), 3 "timestamp" One Time }
        ARTIFACT {
            1 "artifactId" One Text, 2 "name" One Text, 3 "description" One Text, 4 "parts" Many Of(&PART),
            5 "metadata" One Struct, 6 "extensions" Many Text,
        }
        STATUS_UPDATE {
            1 "taskId" One Text, 2 "contextId" One Text, 3 "status" One Of(&TASK_STATUS), 4 "metadata" One Struct,
        }
        ARTIFACT_UPDATE {
            1 "taskId" One Text, 2 "contextId" One Text, 3 "artifact" One Of(&ARTIFACT), 4 "append" One Bool,
            5 "lastChunk" One Bool, 6 "metadata" One Struct,
        }
        TASK_LIST { 1 "tasks" Many Of(&TASK), 2 "nextPageToken" One Text, 3 "pageSize" One Int, 4 "totalSize" One Int }

        CARD {
            1 "name" One Text, 2 "description" One Text, 3 "supportedInterfaces" Many Of(&INTERFACE),
            4 "provider" One Of(&PROVIDER), 5 "version" One Text, 6 "documentationUrl" One Text,
            7 "capabilities" One Of(&CAPABILITIES), 8 "securitySchemes" Map Of(&SCHEME),
            9 "securityRequirements" Many Of(&REQUIREMENT), 10 "defaultInputModes" Many Text,
            11 "defaultOutputModes" Many Text, 12 "skills" Many Of(&SKILL), 13 "signatures" Many Of(&SIGNATURE),
            14 "iconUrl" One Text,
        }
        INTERFACE { 1 "url" One Text, 2 "protocolBinding" One Text, 3 "tenant" One Text, 4 "protocolVersion" One Text }
        SKILL {
            1 "id" One Text, 2 "name" One Text, 3 "description" One Text, 4 "tags" Many Text, 5 "examples" Many Text,
            6 "inputModes" Many Text, 7 "outputModes" Many Text, 8 "securityRequirements" Many Of(&REQUIREMENT),
        }
    }
}

/// With the task list and the referenced tasks that Go's 0.3 SDK adds.
pub mod v03 {
    pub use super::common::*;

    const STATE: Kind = states!("TASK_STATE_CANCELLED");

    messages! {
        SEND_REQUEST { 1 "message" One Of(&MESSAGE), 2 "configuration" One Of(&CONFIGURATION), 3 "metadata" One Struct }
        CONFIGURATION {
            1 "acceptedOutputModes" Many Text, 2 "pushNotification" One Of(&CONFIG), 3 "historyLength" One Int,
            4 "blocking" One Bool,
        }
        GET_REQUEST { 1 "name" One Text, 2 "historyLength" One Int }
        NAMED_REQUEST { 1 "name" One Text }
        LIST_REQUEST {
            1 "contextId" One Text, 2 "status" One STATE, 3 "pageSize" One Int, 4 "pageToken" One Text,
            5 "historyLength" One Int, 6 "lastUpdatedTime" One Time, 7 "includeArtifacts" One Bool,
        }
        CREATE_REQUEST { 1 "parent" One Text, 2 "configId" One Text, 3 "config" One Of(&TASK_CONFIG) }
        CONFIGS_REQUEST { 1 "parent" One Text, 2 "pageSize" One Int, 3 "pageToken" One Text }

        MESSAGE {
            1 "messageId" One Text, 2 "contextId" One Text, 3 "taskId" One Text, 4 "role" One ROLE,
            5 "content" Many Of(&PART), 6 "metadata" One Struct, 7 "extensions" Many Text,
            8 "referenceTaskIds" Many Text,
        }
        PART { 1 "text" Choice Text, 2 "file" Choice Of(&FILE), 3 "data" Choice Of(&DATA), 4 "metadata" One Struct }
        FILE { 1 "fileWithUri" Choice Text, 2 "fileWithBytes" Choice Bytes, 3 "mimeType" One Text, 4 "name" One Text }
        DATA { 1 "data" One Struct }
        TASK_CONFIG { 1 "name" One Text, 2 "pushNotificationConfig" One Of(&CONFIG) }
        CONFIG { 1 "id" One Text, 2 "url" One Text, 3 "token" One Text, 4 "authentication" One Of(&AUTHENTICATION) }
        AUTHENTICATION { 1 "schemes" Many Text, 2 "credentials" One Text }
        CONFIG_LIST { 1 "configs" Many Of(&TASK_CONFIG), 2 "nextPageToken" One Text }

        EVENT {
            1 "task" Choice Of(&TASK), 2 "message" Choice Of(&MESSAGE), 3 "statusUpdate" Choice Of(&STATUS_UPDATE),
            4 "artifactUpdate" Choice Of(&ARTIFACT_UPDATE),
        }
        TASK {
            1 "id" One Text, 2 "contextId" One Text, 3 "status" One Of(&TASK_STATUS), 4 "artifacts" Many Of(&ARTIFACT),
            5 "history" Many Of(&MESSAGE), 6 "metadata" One Struct, TRIMMED "a2a-guard-trimmed" One Bool,
        }
        TASK_STATUS { 1 "state" One STATE, 2 "message" One Of(&MESSAGE), 3 "timestamp" One Time }
        ARTIFACT {
            1 "artifactId" One Text, 3 "name" One Text, 4 "description" One Text, 5 "parts" Many Of(&PART),
            6 "metadata" One Struct, 7 "extensions" Many Text,
        }
        STATUS_UPDATE {
            1 "taskId" One Text, 2 "contextId" One Text, 3 "status" One Of(&TASK_STATUS), 4 "final" One Bool,
            5 "metadata" One Struct,
        }
        ARTIFACT_UPDATE {
            1 "taskId" One Text, 2 "contextId" One Text, 3 "artifact" One Of(&ARTIFACT), 4 "append" One Bool,
            5 "lastChunk" One Bool, 6 "metadata" One Struct,
        }
        TASK_LIST { 1 "tasks" Many Of(&TASK), 2 "nextPageToken" One Text, 3 "totalSize" One Int }

        CARD {
            1 "name" One Text, 2 "description" One Text, 3 "url" One Text, 4 "provider" One Of(&PROVIDER),
            5 "version" One Text, 6 "documentationUrl" One Text, 7 "capabilities" One Of(&CAPABILITIES),
            8 "securitySchemes" Map Of(&SCHEME), 9 "security" Many Of(&REQUIREMENT), 10 "defaultInputModes" Many Text,
            11 "defaultOutputModes" Many Text, 12 "skills" Many Of(&SKILL),
            13 "supportsAuthenticatedExtendedCard" One Bool, 14 "preferredTransport" One Text,
            15 "additionalInterfaces" Many Of(&INTERFACE), 16 "protocolVersion" One Text,
            17 "signatures" Many Of(&SIGNATURE), 18 "iconUrl" One Text,
        }
        INTERFACE { 1 "url" One Text, 2 "transport" One Text }
        SKILL {
            1 "id" One Text, 2 "name" One Text, 3 "description" One Text, 4 "tags" Many Text, 5 "examples" Many Text,
            6 "inputModes" Many Text, 7 "outputModes" Many Text, 8 "security" Many Of(&REQUIREMENT),
        }
    }
}
