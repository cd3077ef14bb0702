//! The guard's address as a caller knows it, and the agent's addresses that must not show.

use url::{Host, Position, Url};

use crate::config::{Upstream, is_loopback_host};

/// Each link in a card is compared with each of them.
const MAX_OWN_ORIGINS: usize = 32;

pub struct Links {
    /// A scheme, an authority and maybe a path, without a last slash.
    base: String,
    /// The agent's own origins. Each stands for every local name with its port.
    own: Vec<Url>,
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) if address.is_unspecified() => true,
        Some(Host::Ipv6(address)) if address.is_unspecified() => true,
        host => host.is_some_and(|host| is_loopback_host(&host)),
    }
}

fn web_url(text: &str) -> Option<Url> {
    text.get(..4).filter(|scheme| scheme.eq_ignore_ascii_case("http"))?;
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

impl Links {
    pub fn new(base: String, upstream: &Upstream) -> Self {
        let own = match upstream {
            Upstream::Tcp(url) => Some(url.clone()),
            Upstream::Unix(_) => web_url(&format!("http://{}", upstream.authority())),
        };
        Self { base, own: own.into_iter().collect() }
    }

    /// An agent that was moved may still give its old address, or the machine's name. An outside
    /// host on another port may serve other things too, such as the documentation.
    pub fn learn_interface(&mut self, url: &str) {
        let has_own_port = |url: &Url| url.port().is_some() && self.own.iter().any(|own| own.port() == url.port());
        let is_new = |url: &Url| self.own.len() < MAX_OWN_ORIGINS && !self.is_own(url);
        self.own.extend(web_url(url).filter(|url| (is_local(url) || has_own_port(url)) && is_new(url)));
    }

    /// Where a caller must go for the interface at `url`.
    pub fn interface(&self, url: &str) -> String {
        if url.strip_prefix(&self.base).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?'])) {
            return url.to_owned();
        }
        // An address with no scheme is still an address.
        let absolute = if url.starts_with('/') { format!("http://agent{url}") } else { format!("http://{url}") };
        let parsed = web_url(url).or_else(|| web_url(&absolute));
        match parsed.as_ref().map_or("/", |parsed| &parsed[Position::BeforePath..]) {
            // Clients append REST routes to this text, so it must not gain a slash.
            "/" if !url.ends_with('/') => self.base.clone(),
            path => format!("{}{path}", self.base),
        }
    }

    /// The guard's address as gRPC libraries take it.
    pub fn host_and_port(&self) -> String {
        let address = |url: Url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?));
        web_url(&self.base).and_then(address).unwrap_or_default()
    }

    /// The path of a URL that leads to the guard, as the caller sends it.
    pub fn path(url: &str) -> Option<String> {
        Some(web_url(url)?.path().to_owned())
    }

    /// A redirect's target as the caller must see it. `keeps_prefix` says that the agent sees the public URL's path.
    pub fn location(&self, text: &str, keeps_prefix: bool) -> Option<String> {
        let base = web_url(&self.base)?;
        let prefix = base.path().trim_end_matches('/');
        let url = match text.strip_prefix('/') {
            Some(rest) if rest.starts_with('/') => web_url(&format!("http:{text}"))?,
            Some(_) => return (!keeps_prefix && !prefix.is_empty()).then(|| format!("{prefix}{text}")),
            None => web_url(text)?,
        };
        // An agent may call itself by any of its machine's names.
        let is_on_own_port =
            |own: &Url| url.port().is_some() && own.port() == url.port() && own.scheme() == url.scheme();
        if url.origin() == base.origin() || !(self.is_own(&url) || self.own.iter().any(is_on_own_port)) {
            return None;
        }
        let start = if keeps_prefix { self.base.strip_suffix(prefix)? } else { &self.base };
        Some(format!("{start}{}", &url[Position::BeforePath..]))
    }

    fn is_own(&self, url: &Url) -> bool {
        self.own.iter().any(|own| {
            own.port_or_known_default() == url.port_or_known_default()
                && (own.host() == url.host() || (is_local(own) && is_local(url)))
        })
    }

    /// The link as it must be, if it leads to the agent's own address.
    pub fn link(&self, text: &str) -> Option<String> {
        self.is_own(&web_url(text)?).then(|| self.interface(text)).filter(|link| link != text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_follows_the_public_url() {
        let links = Links::new("https://pub.example/outer".into(), &"http://127.0.0.1:10080".parse().unwrap());
        for (location, keeps_prefix, want) in [
            ("http://127.0.0.1:10080/a?b=c", false, Some("https://pub.example/outer/a?b=c")),
            ("//localhost:10080/a", false, Some("https://pub.example/outer/a")),
            ("http://buildbox:10080/a", false, Some("https://pub.example/outer/a")),
            ("http://agent.internal:10080/a", false, Some("https://pub.example/outer/a")),
            ("/a", false, Some("/outer/a")),
            ("http://127.0.0.1:10080/outer/a", true, Some("https://pub.example/outer/a")),
            ("/outer/a", true, None),
            ("a/b", false, None),
            ("https://pub.example/outer/a", false, None),
            ("https://login.example:10080/", false, None),
        ] {
            assert_eq!(links.location(location, keeps_prefix).as_deref(), want, "{location}");
        }
    }

    #[test]
    fn only_the_agents_own_links_move() {
        let mut links = Links::new("https://pub.example/outer".into(), &"http://127.0.0.1:10080".parse().unwrap());
        links.learn_interface("http://buildbox:10080/rpc");
        links.learn_interface("https://company.example/rpc");
        for (link, want) in [
            ("http://127.0.0.1:10080", Some("https://pub.example/outer")),
            ("HTTP://LOCALHOST:10080/docs?a=1#b", Some("https://pub.example/outer/docs?a=1#b")),
            ("http://0.0.0.0:10080/", Some("https://pub.example/outer/")),
            ("http://buildbox:10080/icon.png", Some("https://pub.example/outer/icon.png")),
            ("http://127.0.0.1:100800/", None),
            ("http://127.0.0.1:8080/login", None),
            ("https://company.example/docs", None),
            ("httpx is a library", None),
        ] {
            assert_eq!(links.link(link).as_deref(), want, "{link}");
        }
        for url in
            ["/inner/", "localhost:1/inner/", "https://elsewhere.example/inner/", "https://pub.example/outer/inner/"]
        {
            assert_eq!(links.interface(url), "https://pub.example/outer/inner/", "{url}");
        }
    }
}
