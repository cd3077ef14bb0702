//! Settings that work, but probably not as the operator means.

use super::{Config, Endpoint, Holder, Identity, Upstream, is_loopback, is_loopback_host};

impl Config {
    pub fn warnings(&self) -> Vec<String> {
        let (settings, credentials) = (&self.settings, &self.credentials);
        let mut warnings = Vec::new();
        if self.trusts_nobody() {
            warnings.push(
                "NOBODY IS TRUSTED: every call will be refused. Name peers in A2A_TRUSTED_PEERS, or set \
                 A2A_ALLOW_ALL_USERS=true"
                    .to_owned(),
            );
        }
        for (name, meant) in &self.misspelt_variables {
            warnings.push(format!("the variable {name:?} is not read. Did you mean {meant}?"));
        }
        if credentials.token_mode && credentials.grants.is_empty() && !self.takes_external_identities() {
            warnings.push("tokens are required and none is configured, so nobody is let in".to_owned());
        }
        for source in &credentials.short_tokens {
            warnings
                .push(format!("the token of {source} is short: under 16 characters can be guessed. Use 32 or more"));
        }
        if self.is_open_to_the_outside() {
            warnings.push(
                "the public URL is not loopback and no token is configured: whoever reaches it is let in. Set \
                 A2A_PEER_TOKENS or A2A_BEARER_TOKEN"
                    .to_owned(),
            );
        }
        if !credentials.token_mode && settings.auth.trusted_peers.is_some() {
            warnings.push("the trusted list plays no part without tokens. Set A2A_PEER_TOKENS".to_owned());
        }
        if !credentials.token_mode && settings.auth.token_header.is_some() {
            warnings.push("auth.token_header plays no part without tokens. Set A2A_PEER_TOKENS".to_owned());
        }
        let named = credentials.peers.keys().chain(settings.auth.trusted_peers.iter().flatten());
        for peer in named.filter(|peer| Identity::jwt_prefix(&peer.0).is_some_and(|prefix| !self.has_issuer(prefix))) {
            warnings.push(format!("no [[jwt]] entry gives the identity {peer}. Check the name before the colon"));
        }
        if self.takes_tokens_in_the_clear() {
            warnings.push(
                "tokens cross the network in plain text. Set up [tls], or list the proxy that ends TLS in trusted_proxies"
                    .to_owned(),
            );
        }
        if self.sends_tokens_in_the_clear() {
            warnings.push("the agent's token crosses the network in plain text. Use an https:// upstream".to_owned());
        }
        if settings.store.url.as_ref().is_some_and(|url| url.crosses_a_network_in_the_clear()) {
            warnings.push(
                "the store is reached in plain text: whoever is on the way can change owners. Use rediss://".to_owned(),
            );
        }
        if settings.routes.endpoints.iter().flatten().any(Endpoint::is_every_path) {
            warnings.push(
                "routes.endpoints has \"/*\": a caller can reach every POST route on the agent's port, A2A or not. \
                 List the agent's A2A paths instead"
                    .to_owned(),
            );
        }
        if !self.awaiting_restart.is_empty() {
            warnings.push(format!(
                "these changes need a restart, and do not apply yet: {}",
                self.awaiting_restart.join(", ")
            ));
        }
        for reason in self.observed_doors() {
            warnings.push(format!("the door {reason} is only observed: web pages get through. Remove it from observe"));
        }
        warnings
    }

    /// By a JWT or by a certificate.
    pub fn takes_external_identities(&self) -> bool {
        self.settings.jwt.is_some() || self.key_files.client_ca.is_some()
    }

    fn has_issuer(&self, prefix: &str) -> bool {
        self.settings.issuers().iter().any(|jwt| jwt.prefix() == prefix)
    }

    fn takes_tokens_in_the_clear(&self) -> bool {
        let settings = &self.settings;
        let is_exposed =
            settings.listen.iter().any(|address| !is_loopback(address.ip()) && !settings.speaks_tls(address));
        is_exposed && settings.trusted_proxies.is_empty()
    }

    fn sends_tokens_in_the_clear(&self) -> bool {
        let credentials = &self.credentials;
        let has_token = credentials.has_agent_token() || self.settings.agent.forward_token;
        let is_in_the_clear = |upstream: &Upstream| {
            matches!(upstream, Upstream::Tcp(_)) && !upstream.is_tls() && upstream.loopback_address().is_none()
        };
        has_token && self.settings.upstreams().any(is_in_the_clear)
    }

    pub fn observed_doors(&self) -> impl Iterator<Item = &'static str> {
        let observed = self.settings.observe.iter().map(|observed| observed.0);
        let has_doors = self.settings.listen.iter().any(|listener| self.doors_apply(listener));
        observed.filter(move |reason| reason.is_door() && has_doors).map(|reason| reason.label())
    }

    pub fn is_open_to_the_outside(&self) -> bool {
        let host = self.settings.public_url.as_ref().and_then(|url| url.0.host());
        !self.credentials.token_mode && host.is_some_and(|host| !is_loopback_host(&host))
    }

    /// Whether some listener refuses every valid token.
    pub fn trusts_nobody(&self) -> bool {
        let (auth, credentials) = (&self.settings.auth, &self.credentials);
        let has_shared_token = credentials.grants.values().any(|grant| grant.holder == Holder::Shared);
        let trusts_someone = match &auth.trusted_peers {
            Some(list) => list.iter().any(|peer| {
                if peer.0.starts_with(Identity::ADDRESS) {
                    has_shared_token
                } else if let Some(prefix) = Identity::jwt_prefix(&peer.0) {
                    self.has_issuer(prefix)
                } else if peer.0.starts_with(Identity::CERTIFICATE) {
                    self.key_files.client_ca.is_some()
                } else {
                    credentials.peers.contains_key(peer)
                }
            }),
            None => self.settings.listen.iter().all(|address| is_loopback(address.ip())),
        };
        let trusts_itself = credentials.peers.values().any(|peer| peer.settings.trusted == Some(true));
        credentials.token_mode && !(auth.allow_all_users || trusts_someone || trusts_itself)
    }
}
