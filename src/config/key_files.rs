//! The certificates and keys that the settings name. They are read with the settings, and parsed by their users.

use std::path::PathBuf;

use super::file::read_text;
use super::{Problem, Secret, Settings};

#[derive(Clone, Debug)]
pub struct KeyFile {
    /// The setting and the path, for messages.
    pub name: String,
    pub text: Secret,
}

#[derive(Debug)]
pub struct KeyFiles {
    pub certificate: Option<KeyFile>,
    pub key: Option<KeyFile>,
    pub client_ca: Option<KeyFile>,
    pub agent_ca: Option<KeyFile>,
    pub classifier_ca: Option<KeyFile>,
    pub card_key: Option<KeyFile>,
    pub old_card_keys: Vec<KeyFile>,
    /// In the order of the settings' issuers.
    pub issuers: Vec<IssuerFiles>,
}

#[derive(Debug)]
pub struct IssuerFiles {
    pub ca: Option<KeyFile>,
    pub jwks: Option<KeyFile>,
}

impl KeyFiles {
    pub(super) fn read(settings: &Settings) -> Result<Self, Problem> {
        let read = |key: [&str; 2], path: Option<&PathBuf>| -> Result<_, Problem> {
            let Some(path) = path else { return Ok(None) };
            let setting = key.join(".");
            let text = read_text(path).map_err(|error| Problem::at(&key, format!("{setting}: {error}")))?;
            Ok(Some(KeyFile { name: format!("{setting} ({})", path.display()), text: Secret::new(&text) }))
        };
        let issuers = settings.issuers().iter().enumerate().map(|(index, jwt)| {
            let read = |key, path| {
                read(["jwt", key], path).map_err(|problem| settings.issuer_problem(index, Some(key), problem.message))
            };
            Ok(IssuerFiles {
                ca: read("ca_file", jwt.ca_file.as_ref())?,
                jwks: read("jwks_file", jwt.jwks_file.as_ref())?,
            })
        });
        let old_card_keys =
            settings.card.old_keys.iter().filter_map(|path| read(["card", "old_keys"], Some(path)).transpose());
        let tls = settings.tls.as_ref();
        Ok(Self {
            certificate: read(["tls", "certificate"], tls.map(|tls| &tls.certificate))?,
            key: read(["tls", "key"], tls.map(|tls| &tls.key))?,
            client_ca: read(["tls", "client_ca"], tls.and_then(|tls| tls.client_ca.as_ref()))?,
            agent_ca: read(["agent", "ca_file"], settings.agent.ca_file.as_ref())?,
            classifier_ca: read(
                ["screening", "service"],
                settings.screening.service.as_ref().and_then(|it| it.ca_file.as_ref()),
            )?,
            card_key: read(["card", "signing_key"], settings.card.signing_key.as_ref())?,
            old_card_keys: old_card_keys.collect::<Result<_, _>>()?,
            issuers: issuers.collect::<Result<_, Problem>>()?,
        })
    }
}
