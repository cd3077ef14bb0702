//! TLS toward the agent, other servers and the guard's own listener.

use std::io;
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

use super::{CRYPTO, HTTP_1_1, HTTP_2, check_handshake_signatures, pem};
use crate::config::KeyFile;

/// Trusts the CAs in a file, or else the system's.
pub fn trusting(ca: Option<&KeyFile>) -> Result<TlsConnector, String> {
    let verifier = WebPkiServerVerifier::builder_with_provider(roots(ca)?.into(), CRYPTO.clone()).build();
    connector(verifier.map_err(|_| "the system has no root certificates. Install ca-certificates, or give a ca_file")?)
}

/// As `trusting`, for a client that may never need TLS: a system with no roots is no error, and trusts nobody.
pub fn client_config(ca: Option<&KeyFile>) -> Result<ClientConfig, String> {
    Ok(builder()?.with_root_certificates(roots(ca)?).with_no_client_auth())
}

fn roots(ca: Option<&KeyFile>) -> Result<RootCertStore, String> {
    let mut roots = ca.map_or(Ok(RootCertStore::empty()), pem::roots)?;
    if ca.is_none() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    Ok(roots)
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    let builder = ClientConfig::builder_with_provider(CRYPTO.clone());
    builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())
}

/// Trusts only the first certificate in a file, whatever names it holds.
pub fn pinning(certificate: &KeyFile) -> Result<TlsConnector, String> {
    connector(Arc::new(Pinned(pem::certificates(certificate)?.swap_remove(0))))
}

fn connector(verifier: Arc<dyn ServerCertVerifier>) -> Result<TlsConnector, String> {
    let mut config = builder()?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1_1.into()];
    Ok(Arc::new(config).into())
}

/// The same trust, for a server that speaks only HTTP/2.
pub fn for_http2(connector: &TlsConnector) -> TlsConnector {
    let mut config = ClientConfig::clone(connector.config());
    config.alpn_protocols = vec![HTTP_2.into()];
    Arc::new(config).into()
}

/// What the operator can do about a failed handshake.
pub fn advice(error: &io::Error) -> &'static str {
    use CertificateError as Fault;
    let Some(rustls::Error::InvalidCertificate(fault)) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return "the TLS handshake failed; check that the port speaks TLS 1.2 or 1.3";
    };
    match fault {
        Fault::UnknownIssuer | Fault::BadSignature => "the certificate's CA is unknown; give it in ca_file",
        Fault::Expired | Fault::ExpiredContext { .. } => "the certificate has expired; renew it",
        Fault::NotValidForName | Fault::NotValidForNameContext { .. } => {
            "the certificate is for another name; use a name that it holds in the URL"
        }
        Fault::ApplicationVerificationFailure => "the certificate is not the one in tls.certificate; reload the guard",
        _ => "the certificate cannot be used; it must be valid now, be for a server, and not be a CA's own",
    }
}

#[derive(Debug)]
struct Pinned(CertificateDer<'static>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verified = (*certificate == self.0).then(ServerCertVerified::assertion);
        verified.ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    check_handshake_signatures!();
}
