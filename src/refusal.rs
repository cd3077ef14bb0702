//! Why a request is refused, and what the caller and the operator are told.

use std::borrow::Cow;
use std::sync::Arc;

/// What a reason says by default. The label is a stable name: scripts and dashboards use it.
struct Row {
    label: &'static str,
    status: u16,
    code: Option<i32>,
    /// For the caller.
    message: &'static str,
    /// For the operator.
    fix: &'static str,
}

/// One list makes the enum, `ALL` and the rows, so a reason cannot lack its metric or its texts.
macro_rules! reasons {
    ($($name:ident $label:literal $status:literal $code:expr, $message:literal, $fix:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason { $($name),* }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Self::$name),*];

            fn row(self) -> Row {
                match self {
                    $(Self::$name => Row {
                        label: $label, status: $status, code: $code, message: $message, fix: $fix,
                    }),*
                }
            }
        }
    };
}

reasons! {
    Overloaded "overloaded" 503 Some(-32603),
        "The guard is at its limit. Try again shortly.",
        "raise limits.connections";
    RequestTimeout "request_timeout" 408 None,
        "The request came too slowly. Send it in one go.",
        "raise limits.head_seconds";
    MalformedRequest "malformed_request" 400 None,
        "This is not a well-formed HTTP/1.x request.",
        "no setting allows this; the caller must correct its HTTP";
    ProxyLoop "proxy_loop" 508 Some(-32603),
        "The request has already passed this guard. Tell the operator.",
        "set upstream to the agent's address, not to one that leads back to the guard";
    HostNotAllowed "host_not_allowed" 403 Some(-32050),
        "This Host is not served here. Use the URL in the agent card, or ask the operator to list the name.",
        "add the name to doors.hosts, or set A2A_PUBLIC_URL";
    BrowserPreflight "browser_preflight" 403 Some(-32050),
        "Web pages may not call this agent. Ask the operator to allow this origin.",
        "add the origin to doors.origins";
    BrowserOrigin "browser_origin" 403 Some(-32050),
        "Web pages may not call this agent. Send no Origin header, or ask the operator to allow this origin.",
        "add the origin to doors.origins";
    BrowserFetchSite "browser_fetch_site" 403 Some(-32050),
        "Browsers may not load this address. Use an A2A client.",
        "have the page use fetch(), and add its origin to doors.origins";
    BrowserPrefetch "browser_prefetch" 403 Some(-32050),
        "Prefetching is refused. Send no Sec-Purpose header.",
        "add \"browser_prefetch\" to observe";
    TokenMissing "token_missing" 401 Some(-32050),
        "A token is required. Send it as 'Authorization: Bearer <token>'.",
        "give the caller a token from A2A_PEER_TOKENS, A2A_BEARER_TOKEN or [peers]";
    TokenInvalid "token_invalid" 401 Some(-32050),
        "The token is not valid here. Ask the operator for one.",
        "add the caller's token to A2A_PEER_TOKENS or [peers]";
    TokenExpired "token_expired" 401 Some(-32050),
        "The token has expired. Get a new one.",
        "the caller needs a new credential; for a named peer, run `peer rotate NAME --expires 90d`";
    KeysUnavailable "keys_unavailable" 503 Some(-32603),
        "The guard cannot check this token yet. Keep it, and try again shortly.",
        "check that the guard can fetch this issuer's keys";
    AuthThrottled "auth_throttled" 429 Some(-32051),
        "Too many wrong tokens came from this address. Wait for Retry-After seconds.",
        "raise limits.wrong_tokens_per_minute, or give peers tokens of 32 characters or more";
    PeerNotTrusted "peer_not_trusted" 403 Some(-32052),
        "The token is valid, but its holder is not trusted. Ask the operator to trust it.",
        "add the peer to A2A_TRUSTED_PEERS or auth.trusted_peers";
    ContentType "content_type" 415 Some(-32050),
        "Send JSON in UTF-8 as 'Content-Type: application/json', with no Content-Encoding.",
        "no setting allows this; the caller must send plain JSON";
    RateLimited "rate_limited" 429 Some(-32051),
        "Too many calls in 60 seconds. Wait for Retry-After seconds.",
        "raise A2A_RATE_LIMIT, limits.calls_per_minute or peers.NAME.calls_per_minute";
    TooManyStreams "too_many_streams" 429 Some(-32051),
        "Too many calls and streams are open. Let one finish first.",
        "raise limits.open_calls";
    BodyTooLarge "body_too_large" 413 Some(-32600),
        "The body is too large. Send less, or link to large files.",
        "raise limits.body_bytes";
    RouteUnknown "route_unknown" 404 None,
        "This is not an A2A route. Check the method and the path against the agent card.",
        "add the route to routes.extra";
    InvalidCall "invalid_call" 400 Some(-32600),
        "This is not one unambiguous A2A call.",
        "no setting allows this; the caller must correct the call";
    OperationNotAllowed "operation_not_allowed" 403 Some(-32052),
        "This peer may not use this operation. Ask the operator to allow it.",
        "add the operation to peers.NAME.operations";
    TaskNotFound "task_not_found" 404 Some(-32001),
        "Task not found",
        "the id is unknown, expired or another peer's; callers need context ids of their own; peers.NAME.sees_all_tasks exempts a peer";
    WebhookNotAllowed "webhook_not_allowed" 403 Some(-32602),
        "The agent may not call this webhook. Ask the operator to allow its origin.",
        "add the origin to webhooks.origins";
    PromptInjection "prompt_injection" 403 Some(-32602),
        "The call holds text that reads as a prompt injection. Reword it.",
        "add the rule to peers.NAME.disabled_rules or screening.disabled_rules, or \"prompt_injection\" to observe";
    ScreeningUnavailable "screening_unavailable" 503 Some(-32603),
        "The guard cannot screen this call now. Try again shortly, or send less text.",
        "check the server at screening.service.url, or add \"screening_unavailable\" to observe";
    TurnLimit "turn_limit" 429 Some(-32051),
        "This context has had all its messages. Start a new context.",
        "raise A2A_MAX_PINGPONG_TURNS or limits.turns_per_context";
    StoreUnavailable "store_unavailable" 503 Some(-32603),
        "The guard's store does not answer. Try again shortly.",
        "check the store's server; for the embedded store, the disk and ownership.store_bytes";
}

impl Reason {
    pub fn label(self) -> &'static str {
        self.row().label
    }

    pub fn is_door(self) -> bool {
        matches!(
            self,
            Self::HostNotAllowed
                | Self::BrowserPreflight
                | Self::BrowserOrigin
                | Self::BrowserFetchSite
                | Self::BrowserPrefetch
                | Self::ContentType
        )
    }

    pub fn can_be_observed(self) -> bool {
        self.is_door()
            || matches!(
                self,
                Self::RateLimited
                    | Self::TooManyStreams
                    | Self::TurnLimit
                    | Self::PromptInjection
                    | Self::ScreeningUnavailable
            )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub status: u16,
    /// The JSON-RPC error code.
    pub code: Option<i32>,
    /// What the caller should change. It never repeats a caller's text.
    pub message: Cow<'static, str>,
    /// The setting that would allow the request, for the operator's log.
    pub fix: &'static str,
    /// The host, origin or route at fault, for the operator's log. It is a caller's text.
    pub subject: Option<String>,
    pub retry_after: Option<u32>,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        let Row { status, code, message, fix, .. } = reason.row();
        Self { reason, status, code, message: message.into(), fix, subject: None, retry_after: None }
    }
}

impl Refusal {
    const LONGEST_SUBJECT: usize = 120;

    pub fn malformed(message: &'static str) -> Self {
        Self::from(Reason::MalformedRequest).saying(message)
    }

    pub fn invalid_call(code: i32, message: &'static str) -> Self {
        Self { code: Some(code), ..Self::from(Reason::InvalidCall).saying(message) }
    }

    pub fn invalid_params(message: &'static str) -> Self {
        Self::invalid_call(-32602, message)
    }

    pub fn body_too_large(limit: usize) -> Self {
        let message = format!("The body is over the limit of {limit} bytes. Send less, or link to large files.");
        Self { message: message.into(), ..Reason::BodyTooLarge.into() }
    }

    pub fn saying(self, message: &'static str) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn fixed_by(self, fix: &'static str) -> Self {
        Self { fix, ..self }
    }

    pub fn about(self, subject: impl AsRef<[u8]>) -> Self {
        let subject = subject.as_ref();
        let start = &subject[..subject.len().min(Self::LONGEST_SUBJECT)];
        Self { subject: Some(start.escape_ascii().to_string()), ..self }
    }

    pub fn retry_after(self, seconds: u32) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }
}

/// The id of a screening or redaction rule.
pub type RuleId = Arc<str>;
