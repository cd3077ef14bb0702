//! Makes a card name the credentials that the guard takes.

use crate::a2a::card;
use crate::a2a::json::{self, Members, Value, quote};
use crate::config::{Config, KeySource};

/// A security scheme, in the shapes of both versions.
struct Scheme {
    name: String,
    v1_kind: &'static str,
    v03_kind: &'static str,
    /// Its members, which are the same in both.
    members: Vec<String>,
    /// A JSON list.
    scopes: String,
    /// The agent's card has it already.
    is_declared: bool,
}

impl Scheme {
    fn new(name: &str, v1_kind: &'static str, v03_kind: &'static str, members: Vec<String>) -> Self {
        Self { name: name.to_owned(), v1_kind, v03_kind, members, scopes: "[]".into(), is_declared: false }
    }

    fn to_json(&self, v1: bool, v03: bool) -> String {
        let mut members = Vec::new();
        if v1 {
            members.push(format!("{}:{{{}}}", quote(self.v1_kind), self.members.join(",")));
        }
        if v03 {
            members.push(format!(r#""type":{}"#, quote(self.v03_kind)));
            members.extend_from_slice(&self.members);
        }
        format!("{{{}}}", members.join(","))
    }
}

fn own_schemes(declared: Option<Value<'_>>, config: &Config) -> Vec<Scheme> {
    let (jwt, mut schemes) = (config.settings.jwt.as_ref(), Vec::new());
    if config.credentials.takes_bearer {
        let members = [r#""scheme":"bearer""#].into_iter().chain(jwt.map(|_| r#""bearerFormat":"JWT""#));
        let bearer = Scheme::new("bearerAuth", "httpAuthSecurityScheme", "http", members.map(Into::into).collect());
        schemes.push(
            match declared.into_iter().flat_map(Value::members).find(|(_, scheme)| card::is_bearer(*scheme)) {
                Some((name, _)) => Scheme { name: name.into_owned(), is_declared: true, ..bearer },
                None => bearer,
            },
        );
    }
    if let Some(jwt) = jwt
        && let Ok(KeySource::Discovery(url)) = jwt.key_source()
    {
        let members = vec![format!(r#""openIdConnectUrl":{}"#, quote(url.0.as_str()))];
        let scopes = json::array(jwt.required_scopes.iter().map(|scope| quote(scope)));
        schemes.push(Scheme {
            scopes,
            ..Scheme::new("openIdConnect", "openIdConnectSecurityScheme", "openIdConnect", members)
        });
    }
    if config.key_files.client_ca.is_some() {
        schemes.push(Scheme::new("mutualTLS", "mtlsSecurityScheme", "mutualTLS", Vec::new()));
    }
    schemes
}

pub fn require_credentials(card: Value<'_>, members: &mut Members, is_old_rest: bool, config: &Config) {
    let (v1, v03) = (card::has_v1_shape(card), card::has_v03_shape(card));
    let declared = card.field("securitySchemes");
    let mut own = own_schemes(declared, config);
    // A key that the agent checks must not be replaced by a scheme of the same name.
    for scheme in &mut own {
        while declared.and_then(|all| all.get(&scheme.name)).is_some_and(card::passes_the_guard) && !scheme.is_declared
        {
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
    let passing = declared.into_iter().flat_map(Value::members).filter(|(_, scheme)| card::passes_the_guard(*scheme));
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
    passing: Vec<String>,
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
        let (mut ways, mut changed) = (Vec::new(), false);
        for (own, alternative) in self.own.iter().flat_map(|own| all.iter().map(move |way| (own, *way))) {
            let schemes = if is_v1 { alternative.and_then(|way| way.field("schemes")) } else { alternative };
            let mut names = Members::of(schemes);
            names.remove_if(|name| name != own.name && !self.passing.iter().any(|passing| passing == name));
            if schemes.and_then(|schemes| schemes.get(&own.name)).is_none() {
                names.set(&own.name, if is_v1 { format!(r#"{{"list":{}}}"#, own.scopes) } else { own.scopes.clone() });
            }
            changed |= names.changed();
            let way = if is_v1 { format!(r#"{{"schemes":{}}}"#, names.to_json()) } else { names.to_json() };
            if !ways.contains(&way) {
                ways.push(way);
            }
        }
        if changed {
            holder.set(field, json::array(ways));
        }
    }
}
