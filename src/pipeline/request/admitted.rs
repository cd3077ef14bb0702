//! A call that has passed every check, and the request that the agent gets for it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Uri, header};

use crate::a2a::call::References;
use crate::a2a::route::Route;
use crate::a2a::{Dialect, Operation};
use crate::check::{Caller, Head, MediaType, replace_credentials};
use crate::config::Config;
use crate::rewrite::headers;
use crate::rewrite::links::Links;
use crate::rewrite::listing::{Listing, PageRequest};

/// What is known of a call for as long as its reply takes. A large body is not kept, since that may be hours.
pub struct Call {
    pub operation: Operation,
    pub dialect: Dialect,
    pub references: References,
    /// Only a public route can do without one.
    pub caller: Option<Caller>,
    pub head: Head,
    pub route: Route,
    pub(super) media_type: MediaType,
    /// The guard's URL, as this caller knows it.
    pub(super) base_url: String,
}

impl Call {
    pub fn links(&self, config: &Config) -> Links {
        Links::new(self.base_url.clone(), &config.settings.upstream)
    }
}

/// Proof that every check has passed. It owns the request that was checked.
pub struct Admitted {
    call: Arc<Call>,
    target: String,
    body: Bytes,
    listing: Option<Box<Listing>>,
    /// The guard builds the reply, so the agent's headers will not describe it.
    is_rebuilt: bool,
    /// For one of the agent's list pages: what may be kept of it.
    page_bytes: Option<usize>,
}

impl Admitted {
    pub(super) fn new(call: Arc<Call>, body: Bytes, listing: Option<Box<Listing>>) -> Self {
        let is_rebuilt = call.operation.returns_card() || listing.is_some();
        Self { target: call.head.target.clone(), call, body, listing, is_rebuilt, page_bytes: None }
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// Set for a task list that must be filtered.
    pub fn listing(&self) -> Option<&Listing> {
        self.listing.as_deref()
    }

    /// The same call, for one of the agent's own pages. `None` unless this is a filtered list.
    pub fn list_page(&self, page: PageRequest<'_>) -> Option<Self> {
        let (target, body) = self.listing()?.request(&self.target, page);
        Some(Self {
            call: self.call.clone(),
            target,
            body: body.into(),
            listing: None,
            is_rebuilt: true,
            page_bytes: Some(page.max_bytes),
        })
    }

    pub fn page_bytes(&self) -> Option<usize> {
        self.page_bytes
    }

    pub fn method(&self) -> Method {
        let method = &self.call.head.method;
        if method == Method::HEAD && self.is_rebuilt { Method::GET } else { method.clone() }
    }

    pub(in crate::pipeline) fn into_request(self, config: &Config) -> Request<Bytes> {
        let (method, headers) = (self.method(), self.headers(config));
        let mut request = Request::new(self.body);
        *request.uri_mut() = Uri::try_from(self.target).expect("the doors let only a valid target pass");
        *request.method_mut() = method;
        *request.headers_mut() = headers;
        request
    }

    fn headers(&self, config: &Config) -> HeaderMap {
        let Call { head, caller, media_type, .. } = &*self.call;
        let mut sent = headers::from_caller(&head.headers);
        if self.is_rebuilt {
            sent.remove(header::IF_NONE_MATCH);
            sent.remove(header::IF_MODIFIED_SINCE);
        }
        replace_credentials(&mut sent, &head.headers, caller.as_ref(), self.call.operation, config);
        let has_body = !self.body.is_empty();
        let has_length = has_body || !matches!(head.method, Method::GET | Method::HEAD | Method::DELETE);
        for (name, value) in [
            (header::HOST, config.settings.upstream.authority().try_into().ok()),
            (headers::PEER, caller.as_ref().and_then(|caller| caller.identity.as_bytes().try_into().ok())),
            (header::ACCEPT_ENCODING, Some(HeaderValue::from_static("identity"))),
            (header::CONTENT_TYPE, media_type.for_agent(has_body)),
            (header::CONTENT_LENGTH, has_length.then(|| self.body.len().into())),
        ] {
            if let Some(value) = value {
                sent.insert(name, value);
            }
        }
        sent
    }
}
