//! Makes a card name the credentials that the guard takes.

use std::collections::HashSet;

use crate::a2a::card;
use crate::a2a::json::{self, Members, Value, quote};
use crate::config::{Config, Jwt, KeySource, TokenHeader};

/// A security scheme, in the shapes of both versions.
struct Scheme {
    name: String,
    v1_kind: &'static str,
    v03_kind: &'static str,
    v1_members: Vec<String>,
    v03_members: Vec<String>,
    /// A JSON list.
    scopes: String,
    /// The agent's card has it already.
    is_declared: bool,
}

impl Scheme {
    fn new(name: &str, v1_kind: &'static str, v03_kind: &'static str, members: Vec<String>) -> Self {
        let name = name.to_owned();
        Self {
            name,
            v1_kind,
            v03_kind,
            v1_members: members.clone(),
            v03_members: members,
            scopes: "[]".into(),
            is_declared: false,
        }
    }

    fn bearer(takes_jwts: bool) -> Self {
        let members = [r#""scheme":"bearer""#].into_iter().chain(takes_jwts.then_some(r#""bearerFormat":"JWT""#));
        Self::new("bearerAuth", "httpAuthSecurityScheme", "http", members.map(Into::into).collect())
    }

    fn api_key(header: &TokenHeader) -> Self {
        let name = format!(r#""name":{}"#, quote(&header.to_string()));
        let mut scheme = Self::new("apiKeyAuth", "apiKeySecurityScheme", "apiKey", vec![name]);
        scheme.v1_members.push(r#""location":"header""#.into());
        scheme.v03_members.push(r#""in":"header""#.into());
        scheme
    }

    /// `None` for an issuer that is not known to publish its configuration.
    fn open_id(jwt: &Jwt) -> Option<Self> {
        let Ok(KeySource::Discovery(url)) = jwt.key_source() else { return None };
        let name = jwt.name.as_ref().map_or("openIdConnect".into(), |name| format!("openIdConnect-{name}"));
        let members = vec![format!(r#""openIdConnectUrl":{}"#, quote(url.0.as_str()))];
        let scopes = json::array(jwt.required_scopes.iter().map(|scope| quote(scope)));
        Some(Self { scopes, ..Self::new(&name, "openIdConnectSecurityScheme", "openIdConnect", members) })
    }

    /// Takes the name of the first of the agent's schemes that says the same.
    fn or_declared(self, declared: Option<Value<'_>>, is_same: impl Fn(Value<'_>) -> bool) -> Self {
        match declared.into_iter().flat_map(Value::members).find(|(_, scheme)| is_same(*scheme)) {
            Some((name, _)) => Self { name: name.into_owned(), is_declared: true, ..self },
            None => self,
        }
    }

    fn to_json(&self, v1: bool, v03: bool) -> String {
        let mut members = Vec::new();
        if v1 {
            members.push(format!("{}:{{{}}}", quote(self.v1_kind), self.v1_members.join(",")));
        }
        if v03 {
            members.push(format!(r#""type":{}"#, quote(self.v03_kind)));
            members.extend_from_slice(&self.v03_members);
        }
        format!("{{{}}}", members.join(","))
    }
}

fn own_schemes(declared: Option<Value<'_>>, config: &Config) -> Vec<Scheme> {
    let issuers = config.settings.issuers();
    let mut schemes = Vec::new();
    match &config.settings.auth.token_header {
        _ if !config.credentials.takes_bearer => {}
        // A client would send an OpenID token in `Authorization`, so that scheme is not offered.
        Some(header) => schemes.push(Scheme::api_key(header).or_declared(declared, |scheme| {
            card::key_header(scheme).is_some_and(|name| name.eq_ignore_ascii_case(header.name.as_str()))
        })),
        None => {
            schemes.push(Scheme::bearer(!issuers.is_empty()).or_declared(declared, card::is_bearer));
            schemes.extend(issuers.iter().filter_map(Scheme::open_id));
        }
    }
    if config.key_files.client_ca.is_some() {
        schemes.push(Scheme::new("mutualTLS", "mtlsSecurityScheme", "mutualTLS", Vec::new()));
    }
    schemes
}

/// An API key is the one credential that passes to the agent, unless it is in a header that the guard takes or sets.
fn passes_the_guard(scheme: Value<'_>, config: &Config) -> bool {
    let mut own = config.settings.auth.token_header.iter().chain(&config.settings.agent.token_header);
    let stops = |name: &str| name.eq_ignore_ascii_case("authorization") || own.any(|own| own.is_read_from(name));
    card::is_api_key(scheme) && !card::key_header(scheme).as_deref().is_some_and(stops)
}

pub fn require_credentials(card: Value<'_>, members: &mut Members, is_old_rest: bool, config: &Config) {
    let (v1, v03) = (card::has_v1_shape(card), card::has_v03_shape(card));
    let declared = card.field("securitySchemes");
    let mut own = own_schemes(declared, config);
    let passes = |scheme: Value<'_>| passes_the_guard(scheme, config);
    // A key that the agent checks must not be replaced by a scheme of the same name.
    for scheme in &mut own {
        while declared.and_then(|all| all.get(&scheme.name)).is_some_and(passes) && !scheme.is_declared {
            scheme.name.push('2');
        }
    }
    let mut schemes = Members::of(declared);
    for scheme in own.iter().filter(|scheme| !scheme.is_declared) {
        schemes.set(&scheme.name, scheme.to_json(v1 || is_old_rest, v03));
    }
    if schemes.changed() {
        members.set("securitySchemes", schemes.to_json());
    }
    let passing = declared.into_iter().flat_map(Value::members).filter(|(_, scheme)| passes(*scheme));
    let requirement = Requirement { own, passing: passing.map(|(name, _)| name.into_owned()).collect() };

    for (field, present) in [("securityRequirements", v1), ("security", v03)] {
        if present {
            requirement.impose(field, card.field(field), members);
        }
    }
    let mut changed = false;
    let skills = card.field("skills").into_iter().flat_map(Value::items).map(|skill| {
        let mut members = Members::of(Some(skill));
        for field in ["securityRequirements", "security"] {
            if let Some(own) = skill.field(field).filter(|own| own.items().next().is_some()) {
                requirement.impose(field, Some(own), &mut members);
            }
        }
        changed |= members.changed();
        if members.changed() { members.to_json() } else { skill.raw().to_owned() }
    });
    let skills = json::array(skills);
    if changed {
        members.set("skills", skills);
    }
}

/// Every way in needs one of the guard's credentials, and may also need a key that the agent checks.
struct Requirement {
    own: Vec<Scheme>,
    passing: HashSet<String>,
}

impl Requirement {
    fn impose(&self, field: &str, alternatives: Option<Value<'_>>, holder: &mut Members) {
        let mut all: Vec<Option<Value<'_>>> = alternatives.into_iter().flat_map(Value::items).map(Some).collect();
        if all.is_empty() {
            all.push(None);
        }
        // 0.3's ProtoJSON has the new shape under the old name.
        let is_v1 = field == "securityRequirements"
            || all.iter().flatten().any(|way| way.get("schemes").is_some_and(Value::is_object));
        let (mut ways, mut seen, mut changed) = (Vec::new(), HashSet::new(), false);
        for (own, alternative) in self.own.iter().flat_map(|own| all.iter().map(move |way| (own, *way))) {
            let schemes = if is_v1 { alternative.and_then(|way| way.field("schemes")) } else { alternative };
            let mut names = Members::of(schemes);
            names.remove_if(|name| name != own.name && !self.passing.contains(name));
            if schemes.and_then(|schemes| schemes.get(&own.name)).is_none() {
                names.set(&own.name, if is_v1 { format!(r#"{{"list":{}}}"#, own.scopes) } else { own.scopes.clone() });
            }
            changed |= names.changed();
            let way = if is_v1 { format!(r#"{{"schemes":{}}}"#, names.to_json()) } else { names.to_json() };
            if seen.insert(way.clone()) {
                ways.push(way);
            }
        }
        if changed {
            holder.set(field, json::array(ways));
        }
    }
}
