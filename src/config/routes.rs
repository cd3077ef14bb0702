//! Paths and routes in the settings.

use std::fmt;
use std::str::FromStr;

use http::Method;
use http::uri::PathAndQuery;

use super::text::as_text;
use crate::a2a::route::{self, path_of};

as_text!(Endpoint, Target, ExtraRoute);

/// A path that takes A2A calls. A last `*` matches the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(String);

impl Endpoint {
    /// A last slash makes no difference.
    pub fn matches(&self, path: &str) -> bool {
        let path = path.trim_end_matches('/');
        match self.0.strip_suffix('*') {
            Some(start) => path.starts_with(start) || start.strip_suffix('/') == Some(path),
            None => self.0.trim_end_matches('/') == path,
        }
    }

    pub fn is_every_path(&self) -> bool {
        self.0 == "/*"
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = text.strip_suffix('*').unwrap_or(text);
        if path.parse::<Target>().is_err() || path.contains('?') {
            return Err("write a path such as /a2a/notes, or /agents/* for every path that begins so");
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// One path. It may have a query, which the guard sends when it asks for the path itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(pub String);

impl Target {
    pub fn matches(&self, path: &str) -> bool {
        path_of(&self.0) == path
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.is_ascii() && !text.contains(['*', '#']) && text.parse::<PathAndQuery>().is_ok();
        if !is_plain || !route::is_normal(path_of(text)) {
            return Err("write one exact path that begins with a slash, such as /ping");
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// `GET /metrics`, or `GET /docs/*` for everything under a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraRoute {
    method: Method,
    path: String,
}

impl ExtraRoute {
    pub fn matches(&self, method: &Method, path: &str) -> bool {
        (self.method == method || (self.method == Method::GET && method == Method::HEAD))
            && self.path.strip_suffix('*').map_or(self.path == path, |prefix| path.starts_with(prefix))
    }
}

impl FromStr for ExtraRoute {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let methods = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("write a method and a path, such as \"GET /metrics\"");
        };
        let method = methods.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(method));
        let method = method.ok_or("start the route with GET, HEAD, POST, PUT, PATCH or DELETE")?;
        if !path.starts_with('/') || path.strip_suffix("/*").unwrap_or(path).contains(['*', '?', '#']) {
            return Err("write a path such as /metrics, or /docs/* for everything under /docs/");
        }
        Ok(Self { method, path: path.to_owned() })
    }
}

impl fmt::Display for ExtraRoute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.method, self.path)
    }
}
