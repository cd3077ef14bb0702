//! rustls, set up from the settings' certificates and keys.

mod client;
mod listener;
mod pem;

use std::sync::{Arc, LazyLock};

pub use client::{advice, client_config, for_http2, pinning, trusting};
pub use listener::{ListenerTls, client_verifier};
pub use pem::{expiry, private_key, public_key, subject_name};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};

static CRYPTO: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

const HTTP_1_1: &[u8] = b"http/1.1";
const HTTP_2: &[u8] = b"h2";

/// The handshake's proof that the other side holds its certificate's key. Both verifiers here need it.
macro_rules! check_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = &super::CRYPTO.signature_verification_algorithms;
            rustls::crypto::verify_tls12_signature(message, certificate, signature, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            let algorithms = &super::CRYPTO.signature_verification_algorithms;
            rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            super::CRYPTO.signature_verification_algorithms.supported_schemes()
        }
    };
}

use check_handshake_signatures;
