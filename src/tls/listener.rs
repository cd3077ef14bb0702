//! TLS toward callers.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{self, DistinguishedName, ServerConfig};

use super::{CRYPTO, HTTP_1_1, HTTP_2, check_handshake_signatures, pem};
use crate::config::{KeyFile, KeyFiles};

pub struct ListenerTls {
    pub acceptor: TlsAcceptor,
    pub expires: Timestamp,
}

impl ListenerTls {
    /// `None` if the guard serves no TLS.
    pub fn new(files: &KeyFiles) -> Result<Option<Self>, String> {
        let Some((certificate, key)) = files.certificate.as_ref().zip(files.key.as_ref()) else { return Ok(None) };
        let chain = pem::certificates(certificate)?;
        let expires = chain.first().and_then(pem::expiry).unwrap_or_default();
        let clients = match &files.client_ca {
            Some(file) => Arc::new(JudgedLater(pem::roots(file)?.subjects())),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(CRYPTO.clone()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?.with_client_cert_verifier(clients);
        let mut config = builder.with_single_cert(chain, pem::private_key(key)?).map_err(|error| {
            let fix = "Give the key of the first certificate in that file";
            format!("{} does not work with {}: {error}. {fix}", key.name, certificate.name)
        })?;
        config.alpn_protocols = vec![HTTP_2.into(), HTTP_1_1.into()];
        Ok(Some(Self { acceptor: Arc::new(config).into(), expires }))
    }
}

pub fn client_verifier(ca: &KeyFile) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let builder = WebPkiClientVerifier::builder_with_provider(pem::roots(ca)?.into(), CRYPTO.clone());
    builder.build().map_err(|error| format!("{}: {error}", ca.name))
}

/// The handshake proves only that the caller holds the certificate's key. The chain is judged with each
/// request, so that a bad one gets a refusal with its reason, and a reload reaches open connections.
#[derive(Debug)]
struct JudgedLater(Vec<DistinguishedName>);

impl ClientCertVerifier for JudgedLater {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.0
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    check_handshake_signatures!();
}
