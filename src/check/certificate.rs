//! A client certificate as the credential.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{CertificateError, Error};

use super::identity::ExternalIdentity;
use crate::config::Identity;
use crate::refusal::{Reason, Refusal};
use crate::tls;

pub type ClientCa = Arc<dyn ClientCertVerifier>;

/// A chain whose key the caller has proved to hold.
#[derive(Debug)]
pub struct Presented {
    pub(super) chain: Vec<CertificateDer<'static>>,
    /// A connection's chain is verified once for each load of the settings.
    verified: Mutex<Option<(ClientCa, ExternalIdentity)>>,
}

impl Presented {
    pub fn new(chain: Vec<CertificateDer<'static>>) -> Self {
        Self { chain, verified: Mutex::default() }
    }

    /// As a token that is bound to it names it (RFC 8705).
    pub(super) fn thumbprint(&self) -> Option<String> {
        self.chain.first().map(|leaf| BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, leaf)))
    }

    pub(super) fn verify(&self, ca: &ClientCa, now: Timestamp) -> Result<ExternalIdentity, Refusal> {
        let mut verified = self.verified.lock();
        if let Some((_, external)) = verified.as_ref().filter(|(by, seen)| Arc::ptr_eq(by, ca) && now < seen.expires) {
            return Ok(external.clone());
        }
        let (leaf, intermediates) = self.chain.split_first().ok_or(Reason::TokenMissing)?;
        let time = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
        ca.verify_client_cert(leaf, intermediates, time).map_err(|error| match error {
            Error::InvalidCertificate(CertificateError::Expired | CertificateError::ExpiredContext { .. }) => {
                Refusal::from(Reason::TokenExpired)
                    .saying("The client certificate has expired. Get a new one.")
                    .fixed_by("issue the caller a new certificate")
            }
            error => Refusal::from(Reason::TokenInvalid)
                .saying("The client certificate is not valid here. Ask the operator for one.")
                .fixed_by("issue the caller a client certificate from a CA in tls.client_ca")
                .about(error.to_string()),
        })?;
        let identity = tls::subject_name(leaf).and_then(|name| Identity::external(Identity::CERTIFICATE, &name));
        let identity = identity.ok_or_else(|| {
            Refusal::from(Reason::TokenInvalid)
                .saying("The client certificate names nobody. It needs a URI, DNS or email subjectAltName.")
                .fixed_by("issue the caller a certificate with a subjectAltName")
        })?;
        let expires = self.chain.iter().filter_map(tls::expiry).min().unwrap_or_default();
        let external = ExternalIdentity { identity: identity.0.into(), expires };
        *verified = Some((ca.clone(), external.clone()));
        Ok(external)
    }
}
