//! The browser door: headers that a browser sets and a page cannot remove.

use http::{HeaderMap, HeaderValue, Method, header};

use super::head::Head;
use super::media_type::MediaType;
use crate::a2a::Operation;
use crate::config::Settings;
use crate::refusal::{Reason, Refusal};

pub fn is_preflight(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::OPTIONS && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

pub fn allowed_origin(headers: &HeaderMap, settings: &Settings) -> Option<HeaderValue> {
    let mut origins = headers.get_all(header::ORIGIN).iter();
    let origin = origins.next().filter(|_| origins.next().is_none())?;
    let is_allowed =
        settings.doors.origins.iter().any(|allowed| allowed.0.as_bytes().eq_ignore_ascii_case(origin.as_bytes()));
    is_allowed.then(|| origin.clone())
}

/// `Sec-Fetch-Mode` alone is no mark: Node's `fetch` sends it.
pub fn is_marked(headers: &HeaderMap) -> bool {
    ["origin", "sec-fetch-site", "sec-purpose"].into_iter().any(|name| headers.contains_key(name))
}

/// The verdict of each rule of this door, since each can be observed on its own.
pub fn verdicts(
    head: &Head,
    operation: Option<Operation>,
    media_type: &MediaType,
    is_allowed_origin: bool,
) -> impl Iterator<Item = Result<(), Refusal>> {
    let headers = &head.headers;
    let of_pages = [check_preflight(&head.method, headers), check_origin(headers), check_fetch_site(headers)];
    let navigation = (!operation.is_some_and(Operation::is_public)).then(|| check_navigation(headers));
    let media_type = (head.method == Method::POST)
        .then(|| media_type.check_for(head, operation).map_err(|refusal| Refusal { status: 403, ..refusal }));
    let of_pages = (!is_allowed_origin).then_some(of_pages).into_iter().flatten();
    of_pages.chain([check_prefetch(headers)]).chain(navigation).chain(media_type)
}

fn refuse_if(found: Option<&HeaderValue>, reason: Reason) -> Result<(), Refusal> {
    found.map_or(Ok(()), |value| Err(Refusal::from(reason).about(value)))
}

fn check_preflight(method: &Method, headers: &HeaderMap) -> Result<(), Refusal> {
    let origin = headers.get(header::ORIGIN).or(headers.get(header::ACCESS_CONTROL_REQUEST_METHOD));
    refuse_if(origin.filter(|_| is_preflight(method, headers)), Reason::BrowserPreflight)
}

/// Even the guard's own origin: a page that rebinds its name is same-origin.
fn check_origin(headers: &HeaderMap) -> Result<(), Refusal> {
    refuse_if(headers.get(header::ORIGIN), Reason::BrowserOrigin)
}

fn check_fetch_site(headers: &HeaderMap) -> Result<(), Refusal> {
    let foreign = headers.get_all("sec-fetch-site").iter().find(|site| *site != "none" && *site != "same-origin");
    refuse_if(foreign, Reason::BrowserFetchSite)
}

/// A link from a mail keeps `Sec-Fetch-Site: none` through a hostile redirect, which picks the path.
fn check_navigation(headers: &HeaderMap) -> Result<(), Refusal> {
    refuse_if(headers.get_all("sec-fetch-mode").iter().find(|mode| *mode == "navigate"), Reason::BrowserFetchSite)
}

/// A prefetch by speculation rules says `Sec-Fetch-Site: none`.
fn check_prefetch(headers: &HeaderMap) -> Result<(), Refusal> {
    refuse_if(headers.get("sec-purpose"), Reason::BrowserPrefetch)
}

/// For a listener with only pages to read, which the operator may open in a browser.
pub fn check_cross_site(headers: &HeaderMap) -> Result<(), Refusal> {
    check_origin(headers).and(check_fetch_site(headers)).and(check_prefetch(headers))
}
