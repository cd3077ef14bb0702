//! Every token from every source, and whose it is.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::file::read_text;
use super::permissions::Permissions;
use super::settings::PeerSettings;
use super::values::Identity;
use super::{Jwt, Problem, Secret, Settings, TokenDigest};

const SHORTEST_SAFE_TOKEN: usize = 16;

pub struct VariableTokens {
    pub bearer: Option<Secret>,
    pub peers: Option<Secret>,
}

#[derive(Debug)]
pub struct Peer {
    pub settings: PeerSettings,
    pub permissions: Arc<Permissions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Named(Arc<str>),
    Shared,
}

#[derive(Debug)]
pub struct Grant {
    pub holder: Holder,
    pub expires: Option<Timestamp>,
    /// The variable, key or file that gave the token.
    pub source: String,
}

impl Grant {
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|time| now >= time)
    }
}

#[derive(Debug, Default)]
pub struct Credentials {
    /// A source of credentials is configured, even if it is empty now.
    pub token_mode: bool,
    /// One of those sources is of bearer tokens, and not of certificates.
    pub takes_bearer: bool,
    pub grants: HashMap<TokenDigest, Grant>,
    pub peers: BTreeMap<Identity, Peer>,
    /// For a caller with no entry in `peers`.
    pub default_permissions: Arc<Permissions>,
    pub agent_token: Option<Secret>,
    /// The agent gets the caller's token beside its own.
    pub sends_two_tokens: bool,
    pub metrics_token: Option<TokenDigest>,
    pub classifier_token: Option<Secret>,
    /// The tokens known in the clear, which no reply may hold.
    pub secrets: Vec<Secret>,
    /// The sources of tokens that are short enough to guess.
    pub short_tokens: Vec<String>,
    /// Only one owner has tokens, so tasks with no recorded owner can only be its own.
    pub has_one_owner: bool,
}

impl Credentials {
    pub(super) fn gather(settings: &Settings, variables: VariableTokens) -> Result<Self, Problem> {
        let auth = &settings.auth;
        let takes_certificates = settings.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        let has_tokens = [&variables.bearer, &variables.peers, &auth.bearer_token].iter().any(|token| token.is_some())
            || auth.bearer_token_file.is_some()
            || auth.bearer_token_sha256.is_some()
            || auth.peer_tokens_file.is_some()
            || settings.jwt.is_some();
        let token_mode = has_tokens || takes_certificates || settings.peers.is_some();
        let names_a_peer = settings.peers.iter().flatten().any(|(identity, _)| identity.is_name());
        let takes_bearer = has_tokens || names_a_peer || !takes_certificates;
        let mut all = Self { token_mode, takes_bearer, ..Self::default() };

        let (agent, metrics) = (&settings.agent, &settings.metrics);
        all.agent_token = all.own_token(&["agent", "token"], agent.token.as_ref(), agent.token_file.as_deref())?;
        if let Some(service) = &settings.screening.service {
            let (token, file) = (service.token.as_ref(), service.token_file.as_deref());
            all.classifier_token = all.own_token(&["screening", "service", "token"], token, file)?;
        }
        all.default_permissions = Arc::new(Permissions::defaults(settings, all.agent_token.clone()));
        // A kind's entry comes before those that inherit from it.
        let mut peers: Vec<_> = settings.peers.iter().flatten().collect();
        peers.sort_by_key(|(identity, _)| !identity.0.ends_with(":*"));
        peers.into_iter().try_for_each(|(identity, peer)| all.add_peer(identity, peer))?;
        if let Some(token) = &variables.bearer {
            // As with any setting, the variable beats the file.
            all.add_token(&Holder::Shared, token, "A2A_BEARER_TOKEN").map_err(Problem::anywhere)?;
        } else {
            let (token, file) = (auth.bearer_token.as_ref(), auth.bearer_token_file.as_deref());
            all.add_sources(&Holder::Shared, &["auth", "bearer_token"], token, file, auth.bearer_token_sha256)?;
        }
        if let Some(path) = &auth.peer_tokens_file {
            all.add_peer_tokens_file(path).map_err(|message| Problem::at(&["auth", "peer_tokens_file"], message))?;
        }
        if let Some(list) = &variables.peers {
            all.add_list(list.expose(), "A2A_PEER_TOKENS").map_err(Problem::anywhere)?;
        }

        let token = all.own_token(&["metrics", "token"], metrics.token.as_ref(), metrics.token_file.as_deref())?;
        all.metrics_token = token.map(|token| TokenDigest::of(token.expose().as_bytes()));

        all.has_one_owner = all.count_owners(settings, takes_certificates).is_some_and(|count| count <= 1);
        all.check_forwarding(settings)?;
        Ok(all)
    }

    /// `None` if a provider or a CA can add owners.
    fn count_owners(&self, settings: &Settings, takes_certificates: bool) -> Option<usize> {
        let has_shared_token = self.grants.values().any(|grant| grant.holder == Holder::Shared);
        let mut kinds: Vec<String> = settings.issuers().iter().map(Jwt::prefix).collect();
        kinds.extend(takes_certificates.then(|| Identity::CERTIFICATE.to_owned()));
        kinds.extend(has_shared_token.then(|| Identity::ADDRESS.to_owned()));
        let wildcards: Vec<String> = kinds.iter().map(|kind| format!("{kind}*")).collect();

        // A peer whose token is withdrawn for now is still an owner.
        let entries = self.peers.keys().filter(|peer| peer.kind().is_none_or(|kind| wildcards.contains(&kind)));
        let owners =
            entries.map(|peer| peer.0.as_str()).chain(wildcards.iter().map(String::as_str)).map(|identity| match self
                .peers
                .get(identity)
                .and_then(|peer| peer.permissions.owner.as_deref())
            {
                Some(owner) => Some(owner),
                None if identity.starts_with(Identity::ADDRESS) => Some(Identity::ADDRESS),
                None => Some(identity).filter(|identity| !identity.ends_with(":*")),
            });
        let local_callers = usize::from(!settings.auth.local_callers.is_empty());
        owners.collect::<Option<BTreeSet<&str>>>().map(|owners| owners.len() + local_callers)
    }

    /// Whether the guard has a token of its own for the agent, for any caller.
    pub fn has_agent_token(&self) -> bool {
        self.agent_token.is_some() || self.peers.values().any(|peer| peer.permissions.agent_token.is_some())
    }

    fn check_forwarding(&mut self, settings: &Settings) -> Result<(), Problem> {
        let agent = &settings.agent;
        self.sends_two_tokens = agent.forward_token && self.has_agent_token();
        if self.sends_two_tokens && agent.token_header.as_ref().is_none_or(|header| header.name == "authorization") {
            let message = "agent.forward_token and the agent's own token both need Authorization. Remove one, or \
                           name another header for the agent's token in agent.token_header";
            return Err(Problem::at(&["agent", "forward_token"], message));
        }
        Ok(())
    }

    fn add_peer(&mut self, identity: &Identity, settings: &PeerSettings) -> Result<(), Problem> {
        let name = identity.0.as_str();
        let (token, file) = (settings.agent_token.as_ref(), settings.agent_token_file.as_deref());
        let agent_token = self.own_token(&["peers", name, "agent_token"], token, file)?;
        let kind = identity.kind().and_then(|kind| self.peers.get(kind.as_str()));
        let inherited = kind.map_or(&self.default_permissions, |kind| &kind.permissions);
        let permissions = Arc::new(Permissions::inheriting(inherited, settings, agent_token));
        self.peers.insert(identity.clone(), Peer { settings: settings.clone(), permissions });

        let (token, file) = (settings.token.as_ref(), settings.token_file.as_deref());
        if !identity.is_name() && (token.is_some() || file.is_some() || settings.token_sha256.is_some()) {
            return Err(Problem::at(&["peers", name], "only a named peer can have a token. Use a name with no colon"));
        }
        if !identity.is_name() && (settings.expires.is_some() || !settings.old_tokens.is_empty()) {
            return Err(Problem::at(
                &["peers", name],
                "only a named peer's token can expire. Remove expires and old_tokens",
            ));
        }
        let holder = Holder::Named(name.into());
        self.add_sources(&holder, &["peers", name, "token"], token, file, settings.token_sha256)?;
        settings.old_tokens.iter().try_for_each(|old| {
            at_key(&["peers", name, "old_tokens"], "", |source| {
                self.add_grant(&holder, old.sha256, Some(old.expires.0), source)
            })
        })
    }

    fn add_sources(
        &mut self,
        holder: &Holder,
        key: &[&str],
        token: Option<&Secret>,
        file: Option<&Path>,
        digest: Option<TokenDigest>,
    ) -> Result<(), Problem> {
        if let Some(token) = token {
            at_key(key, "", |source| self.add_token(holder, token, source))?;
        }
        if let Some(path) = file {
            // An empty file is how a token is withdrawn.
            at_key(key, "_file", |source| {
                read_token_file(path)?.map_or(Ok(()), |token| self.add_token(holder, &token, source))
            })?;
        }
        digest.map_or(Ok(()), |digest| at_key(key, "_sha256", |source| self.add_digest(holder, digest, source)))
    }

    /// The one token for the agent or for the metrics.
    fn own_token(
        &mut self,
        key: &[&str],
        token: Option<&Secret>,
        file: Option<&Path>,
    ) -> Result<Option<Secret>, Problem> {
        let token = match (token, file) {
            (None, None) => return Ok(None),
            (Some(token), None) => at_key(key, "", |source| check_token(token, source).map(|()| token.clone()))?,
            (None, Some(path)) => at_key(key, "_file", |_| {
                read_token_file(path)?.ok_or_else(|| format!("{} is empty. Put the token in it", path.display()))
            })?,
            (Some(_), Some(_)) => {
                return at_key(key, "_file", |source| Err(format!("give {source} or a token, not both")));
            }
        };
        self.secrets.push(token.clone());
        Ok(Some(token))
    }

    fn add_peer_tokens_file(&mut self, path: &Path) -> Result<(), String> {
        content_lines(&read_text(path)?)
            .try_for_each(|(number, line)| self.add_list(line, &format!("{}:{number}", path.display())))
    }

    /// `alice:token,bob:token`. An entry is named by its place, since it may be a bare token.
    fn add_list(&mut self, list: &str, source: &str) -> Result<(), String> {
        let entries: Vec<&str> = list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
        if entries.is_empty() {
            return Err(format!("{source}: there is no entry. Write name:token"));
        }
        for (index, entry) in entries.iter().enumerate() {
            let place = if entries.len() == 1 { source.to_owned() } else { format!("{source}, entry {}", index + 1) };
            let parts = entry.split_once(':').filter(|(_, token)| !token.trim().is_empty());
            let (name, token) = parts.ok_or_else(|| format!("{place}: write name:token, with neither left out"))?;
            let identity: Identity = name.trim().parse().map_err(|error| format!("{place}: {error}"))?;
            let holder = Holder::Named(identity.0.as_str().into());
            let permissions = self.default_permissions.clone();
            self.peers.entry(identity).or_insert(Peer { settings: PeerSettings::default(), permissions });
            self.add_token(&holder, &Secret::new(token.trim()), &place)?;
        }
        Ok(())
    }

    fn add_token(&mut self, holder: &Holder, token: &Secret, source: &str) -> Result<(), String> {
        check_token(token, source)?;
        if token.expose().len() < SHORTEST_SAFE_TOKEN {
            self.short_tokens.push(match holder {
                Holder::Named(name) => format!("peer {name} ({source})"),
                Holder::Shared => source.to_owned(),
            });
        }
        self.secrets.push(token.clone());
        self.add_digest(holder, TokenDigest::of(token.expose().as_bytes()), source)
    }

    fn add_digest(&mut self, holder: &Holder, digest: TokenDigest, source: &str) -> Result<(), String> {
        let expires = match holder {
            Holder::Named(name) => self.peers.get(&**name).and_then(|peer| peer.settings.expires).map(|time| time.0),
            Holder::Shared => None,
        };
        self.add_grant(holder, digest, expires, source)
    }

    fn add_grant(
        &mut self,
        holder: &Holder,
        digest: TokenDigest,
        expires: Option<Timestamp>,
        source: &str,
    ) -> Result<(), String> {
        match self.grants.entry(digest) {
            Entry::Occupied(known) if known.get().holder != *holder => {
                Err(format!("{source} has the same token as {}. Give each peer its own", known.get().source))
            }
            entry => {
                entry.or_insert(Grant { holder: holder.clone(), expires, source: source.to_owned() });
                Ok(())
            }
        }
    }
}

/// Runs `read` with the name of the setting that `key` and `suffix` make, and blames that setting.
fn at_key<T>(key: &[&str], suffix: &str, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
    let mut key: Vec<String> = key.iter().map(|&part| part.to_owned()).collect();
    key.last_mut().into_iter().for_each(|last| last.push_str(suffix));
    read(&key.join(".")).map_err(|message| Problem { key, message })
}

fn check_token(token: &Secret, source: &str) -> Result<(), String> {
    let token = token.expose();
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{source}: the token holds a space or a character outside ASCII. Give the token alone"));
    }
    if ['"', '\''].into_iter().any(|quote| token.starts_with(quote) && token.ends_with(quote)) {
        return Err(format!("{source}: the token is in quotes. Remove them"));
    }
    Ok(())
}

/// Numbered lines, without blank ones and comments.
fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines =
        (1..).zip(text.lines()).flat_map(|(number, line)| line.split('\r').map(move |line| (number, line.trim())));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

pub(super) fn read_token_file(path: &Path) -> Result<Option<Secret>, String> {
    let text = read_text(path)?;
    let mut lines = content_lines(&text);
    let Some((number, line)) = lines.next() else { return Ok(None) };
    if let Some((number, _)) = lines.next() {
        return Err(format!("{}:{number}: the file has more than one line. Keep one token in it", path.display()));
    }
    let token = Secret::new(line);
    check_token(&token, &format!("{}:{number}", path.display()))?;
    Ok(Some(token))
}
