//! The checks on what a call says, and the request that the agent gets once they have all passed.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};

use super::{Identified, Limited};
use crate::a2a::call::{self, Envelope, Names};
use crate::a2a::json::Value;
use crate::a2a::route::Route;
use crate::a2a::{Binding, Dialect, Operation};
use crate::check::injection::{self, Screened};
use crate::check::media_type::{self, MediaType};
use crate::check::{Caller, Findings, Policy, address, ownership, webhook};
use crate::config::{Allowed, Config};
use crate::refusal::{Reason, Refusal};
use crate::rewrite::front::Front;
use crate::rewrite::headers;
use crate::rewrite::listing::Listing;

/// One unambiguous call.
pub struct Call {
    request: Identified,
    operation: Operation,
    body: Bytes,
    names: Names,
    /// Set for a task list that must be filtered.
    listing: Option<Box<Listing>>,
    is_injection: bool,
}

fn read_operation<'d>(
    request: &Identified,
    body: Option<Value<'d>>,
    config: &Config,
    envelope: &mut Envelope,
) -> Result<(Operation, Option<Value<'d>>), Refusal> {
    // Hermes takes JSON-RPC on any path, so a listed route is no way to send a call unchecked.
    let is_json_rpc = |body: Value<'_>| {
        let method = body.get("method").and_then(Value::as_str);
        body.field("jsonrpc").is_some()
            || method.is_some_and(|method| Operation::from_json_rpc_method(&method).is_some())
    };
    match (request.route.operation(), body) {
        (Some(Operation::Extra), Some(body)) if !is_json_rpc(body) && !body.items().any(is_json_rpc) => {
            Ok((Operation::Extra, Some(body)))
        }
        (Some(Operation::Extra) | None, Some(body)) => {
            (envelope.dialect, envelope.operation) = (Dialect::JSON_RPC, None);
            call::read_json_rpc(body, &config.settings.routes.methods, envelope)
        }
        (Some(operation), Some(body)) => call::check_rest_body(body).map(|()| (operation, Some(body))),
        (Some(operation), None) if !operation.sends_message() => Ok((operation, None)),
        (_, None) => Err(Refusal::invalid_call(-32700, "The body is empty. Send the call as JSON.")),
    }
}

impl Limited {
    pub fn parse(self, body: Bytes, policy: &Policy, findings: &mut Findings) -> Result<Call, Refusal> {
        let (Self(request), config) = (self, &policy.config);
        let depth = policy.limits().json_depth.get() as usize;
        let document = (!body.is_empty()).then(|| call::parse_body(&body, depth)).transpose()?;
        let root = document.as_ref().map(|document| document.root());
        let (operation, params) = read_operation(&request, root, config, &mut findings.envelope)?;

        let dialect = findings.envelope.dialect;
        let query = request.target.split_once('?').map_or("", |(_, query)| query);
        let query: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let path_task = if let Route::Rest { task, .. } = &request.route { task.as_deref() } else { None };
        let names = Names::read(operation, dialect, path_task, &query, params)?;

        let peer = request.caller.as_ref().map(|caller| &caller.peer.settings);
        let is_filtered = operation == Operation::ListTasks
            && config.checks_ownership()
            && peer.is_some_and(|peer| !peer.sees_all_tasks);
        let json_rpc = root.filter(|_| dialect.binding == Binding::JsonRpc);
        let listing = is_filtered.then(|| Listing::read(json_rpc, &query).map(Box::new)).transpose()?;

        let allowed = peer.and_then(|peer| peer.operations.as_ref()).filter(|_| !operation.is_public());
        if allowed.is_some_and(|allowed| !allowed.contains(&Allowed(operation))) {
            return Err(Reason::OperationNotAllowed.into());
        }

        let (rule, masked) = match params.map_or(Screened::Clean, |params| injection::screen(params, policy)) {
            Screened::Clean => (None, None),
            Screened::Found(rule) => (Some(rule), None),
            Screened::Masked(rule, edits) => (Some(rule), document.and_then(|document| document.edited(edits))),
        };
        let is_injection = rule.is_some() && masked.is_none();
        findings.rule = rule;
        Ok(Call { request, operation, body: masked.map_or(body, Bytes::from), names, listing, is_injection })
    }
}

impl Call {
    /// The tasks and the context whose owners `authorize` needs. A list is filtered instead.
    pub fn named(&self, config: &Config) -> (Vec<&str>, Option<&str>) {
        if !config.checks_ownership() || self.operation.is_public() || self.operation == Operation::ListTasks {
            return (Vec::new(), None);
        }
        let tasks = self.names.task.iter().chain(&self.names.other_tasks);
        (tasks.map(String::as_str).collect(), self.names.context.as_deref())
    }

    /// `owners` are those of `named`, in its order.
    pub fn authorize(
        self,
        owners: &[Option<Arc<str>>],
        policy: &Policy,
        findings: &mut Findings,
    ) -> Result<Authorized, Refusal> {
        let config = &policy.config;
        let (tasks, context) = self.named(config);
        let may_reach = |owner: &Option<_>| {
            self.request.caller.as_ref().is_some_and(|caller| ownership::may_reach(caller, owner.as_ref(), config))
        };
        ownership::require(owners.len() == tasks.len() + usize::from(context.is_some()))?;
        let (task_owners, context_owner) = owners.split_at(tasks.len());
        ownership::require(task_owners.iter().all(may_reach))?;
        let opens_context = self.operation.sends_message() && context_owner == [None];
        if opens_context {
            let sees_all = self.request.caller.as_ref().is_some_and(|caller| caller.peer.settings.sees_all_tasks);
            ownership::require(config.settings.ownership.callers_choose_context_ids || sees_all)
                .map_err(|refusal| refusal.fixed_by("set ownership.callers_choose_context_ids = true"))?;
        } else {
            ownership::require(context_owner.iter().all(may_reach))?;
        }

        self.names.webhooks.iter().try_for_each(|url| webhook::check(url, config))?;
        if let Some(rule) = findings.rule.clone().filter(|_| self.is_injection) {
            findings.judge(Err(Refusal::from(Reason::PromptInjection).about(&*rule)), policy)?;
        }
        Ok(Authorized { call: self, opens_context })
    }
}

pub struct Authorized {
    call: Call,
    opens_context: bool,
}

impl Authorized {
    /// A context that nobody had, and the owner to record for it.
    pub fn claim(&self) -> Option<(&str, &Arc<str>)> {
        let context = self.call.names.context.as_deref().filter(|_| self.opens_context)?;
        Some((context, self.call.request.caller.as_ref()?.owner()))
    }

    /// Another peer may have claimed the context in the meantime.
    pub fn claimed(&mut self, holder: Option<&Arc<str>>) -> Result<(), Refusal> {
        ownership::require(self.claim().is_none_or(|(_, owner)| Some(owner) == holder))?;
        self.opens_context = false;
        Ok(())
    }

    /// What a message continues, if this is one.
    pub fn message(&self) -> Option<&Names> {
        self.call.operation.sends_message().then_some(&self.call.names)
    }

    pub fn admit(self, has_turn: bool, policy: &Policy, findings: &mut Findings) -> Result<Admitted, Refusal> {
        ownership::require(!self.opens_context)?;
        findings.judge(if has_turn { Ok(()) } else { Err(Reason::TurnLimit.into()) }, policy)?;
        Ok(Admitted(self.call))
    }
}

/// Proof that every check has passed. It owns the request that was checked.
pub struct Admitted(Call);

impl Admitted {
    pub fn operation(&self) -> Operation {
        self.0.operation
    }

    pub fn caller(&self) -> Option<&Caller> {
        self.0.request.caller.as_ref()
    }

    pub fn names(&self) -> &Names {
        &self.0.names
    }

    pub fn listing(&self) -> Option<&Listing> {
        self.0.listing.as_deref()
    }

    pub fn target(&self) -> &str {
        &self.0.request.target
    }

    /// The body is not kept, since the reply may take hours.
    pub fn take_body(&mut self) -> Bytes {
        std::mem::take(&mut self.0.body)
    }

    pub fn caller_headers(&self) -> &HeaderMap {
        &self.0.request.headers
    }

    pub fn may_see(&self, owner: Option<&Arc<str>>, config: &Config) -> bool {
        self.caller().is_some_and(|caller| ownership::may_reach(caller, owner, config))
    }

    pub fn front(&self, config: &Config) -> Front {
        let request = &self.0.request;
        Front::new(address::front(&request.headers, &request.remote, &config.settings), &config.settings.upstream)
    }

    /// The agent's headers do not describe a reply that the guard builds.
    fn is_rebuilt(&self) -> bool {
        self.0.operation.returns_card() || self.0.listing.is_some()
    }

    pub fn agent_method(&self) -> Method {
        let method = &self.0.request.method;
        if method == Method::HEAD && self.is_rebuilt() { Method::GET } else { method.clone() }
    }

    pub fn agent_headers(&self, body_length: usize, config: &Config) -> HeaderMap {
        let request = &self.0.request;
        let mut sent = headers::from_caller(&request.headers);
        if self.is_rebuilt() {
            sent.remove(header::IF_NONE_MATCH);
            sent.remove(header::IF_MODIFIED_SINCE);
        }
        if config.credentials.token_mode {
            sent.remove(header::AUTHORIZATION);
        }
        let own_token = self.caller().and_then(|caller| caller.peer.agent_token.as_ref());
        let token = own_token.or(config.credentials.agent_token.as_ref());
        let media_type = match &request.media_type {
            MediaType::Json { essence, .. } => Some(essence.clone()),
            _ => (body_length > 0).then_some(media_type::JSON),
        };
        let has_length = body_length > 0 || !matches!(request.method, Method::GET | Method::HEAD | Method::DELETE);
        for (name, value) in [
            (header::HOST, config.settings.upstream.authority().try_into().ok()),
            (header::AUTHORIZATION, token.and_then(|token| format!("Bearer {}", token.expose()).try_into().ok())),
            (headers::PEER, self.caller().and_then(|caller| HeaderValue::from_bytes(caller.identity.as_bytes()).ok())),
            (header::ACCEPT_ENCODING, Some(HeaderValue::from_static("identity"))),
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_LENGTH, has_length.then(|| body_length.into())),
        ] {
            if let Some(value) = value {
                sent.insert(name, value);
            }
        }
        sent
    }
}
