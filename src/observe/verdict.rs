//! How a request can end.

use crate::a2a::error::Fault;
use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentFault {
    Connect,
    /// With what the operator can do.
    Tls(&'static str),
    Timeout,
    Broken,
    /// A task list that ends before its own count. It counts as broken.
    ShortList,
    Unreadable,
    TooLarge,
}

impl AgentFault {
    pub const ALL: [Self; 6] =
        [Self::Connect, Self::Tls(""), Self::Timeout, Self::Broken, Self::Unreadable, Self::TooLarge];

    /// The label, what the caller is told, and what the operator can do.
    fn describe(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Connect => {
                ("connect", "The agent is not reachable. Try again later.", "start the agent, or correct upstream")
            }
            Self::Tls(advice) => {
                ("tls", "The guard cannot secure its connection to the agent. Tell the operator.", advice)
            }
            Self::Timeout => ("timeout", "The agent was silent for too long.", "raise agent.timeout_seconds"),
            Self::Broken => {
                ("broken", "The agent's reply broke off. The call may have been carried out.", "see the agent's log")
            }
            Self::ShortList => (
                "broken",
                "The agent's task list ends before its own count. Try again.",
                "have the agent list as many tasks as its totalSize says",
            ),
            Self::Unreadable => (
                "unreadable",
                "The agent's reply could not be inspected.",
                "have the agent send valid JSON in UTF-8, uncompressed",
            ),
            Self::TooLarge => ("too_large", "The agent's reply is too large to inspect.", "raise limits.reply_bytes"),
        }
    }

    pub fn label(self) -> &'static str {
        self.describe().0
    }

    pub fn message(self) -> &'static str {
        self.describe().1
    }

    pub fn fix(self) -> &'static str {
        self.describe().2
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Served {
    Forwarded,
    /// The guard answered an allowed origin's preflight.
    Preflight,
    /// The guard served it without the agent.
    Answered,
}

/// Why a request did not get its whole reply.
#[derive(Clone, Debug)]
pub enum Stop {
    /// The agent saw nothing.
    Refused(Refusal),
    /// The agent may have acted, and its reply is kept back.
    Withheld(Refusal),
    AgentFailed(AgentFault),
    CallerLeft,
    /// The guard's grace period ended first.
    GuardStopped,
}

/// What can stop a call once it is on its way to the agent. It has no way to say `Refused`.
#[derive(Debug)]
pub enum Interruption {
    Withheld(Refusal),
    AgentFailed(AgentFault),
    CallerLeft,
    GuardStopped,
}

impl<R: Into<Refusal>> From<R> for Stop {
    fn from(refusal: R) -> Self {
        Self::Refused(refusal.into())
    }
}

impl<R: Into<Refusal>> From<R> for Interruption {
    fn from(refusal: R) -> Self {
        Self::Withheld(refusal.into())
    }
}

impl From<AgentFault> for Interruption {
    fn from(fault: AgentFault) -> Self {
        Self::AgentFailed(fault)
    }
}

impl From<Interruption> for Stop {
    fn from(interruption: Interruption) -> Self {
        match interruption {
            Interruption::Withheld(refusal) => Self::Withheld(refusal),
            Interruption::AgentFailed(fault) => Self::AgentFailed(fault),
            Interruption::CallerLeft => Self::CallerLeft,
            Interruption::GuardStopped => Self::GuardStopped,
        }
    }
}

/// The audit record's `verdict`.
pub(super) fn label(result: &Result<Served, Stop>) -> &'static str {
    match result {
        Ok(Served::Forwarded) => "forwarded",
        Ok(Served::Preflight) => "preflight",
        Ok(Served::Answered) => "answered",
        Err(Stop::Refused(_) | Stop::Withheld(_)) => "refused",
        Err(Stop::AgentFailed(_)) => "agent_failed",
        Err(Stop::CallerLeft) => "caller_left",
        Err(Stop::GuardStopped) => "stopped",
    }
}

impl Stop {
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) | Self::Withheld(refusal) => Some(refusal),
            Self::AgentFailed(_) | Self::CallerLeft | Self::GuardStopped => None,
        }
    }

    pub fn agent_fault(&self) -> Option<AgentFault> {
        if let Self::AgentFailed(fault) = self { Some(*fault) } else { None }
    }

    /// The error that the caller must be told, if any.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::CallerLeft => None,
            Self::Refused(refusal) | Self::Withheld(refusal) => Some(refusal.into()),
            Self::AgentFailed(fault @ AgentFault::Timeout) => {
                Some(Fault::of_agent(504, "upstream_timeout", fault.message()))
            }
            Self::AgentFailed(fault) => Some(Fault::of_agent(502, "upstream_error", fault.message())),
            Self::GuardStopped => {
                Some(Fault::of_agent(503, "stopped", "The guard is stopping. The task may still be running."))
            }
        }
    }
}
