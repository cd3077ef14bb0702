//! Reading certificates and keys.

use jiff::Timestamp;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use crate::config::KeyFile;

/// A block that was pasted with an indent is still a block.
fn unindented(file: &KeyFile) -> Vec<u8> {
    file.text.expose().lines().map(str::trim).collect::<Vec<_>>().join("\n").into_bytes()
}

/// The parser's errors quote the file, which may hold a key, so they are not passed on.
pub fn certificates(file: &KeyFile) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(&unindented(file)).map(Result::ok).collect();
    all.filter(|all| !all.is_empty() && all.iter().all(|certificate| expiry(certificate).is_some())).ok_or_else(|| {
        format!("{}: this is no certificate in PEM form. Give one that has BEGIN CERTIFICATE", file.name)
    })
}

pub fn private_key(file: &KeyFile) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(&unindented(file))
        .map_err(|_| format!("{}: this is no private key in PEM form. Give one with no passphrase", file.name))
}

/// The key's own bytes, if the file has BEGIN PUBLIC KEY.
pub fn public_key(file: &KeyFile) -> Option<Vec<u8>> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(&unindented(file)).ok()?;
    let (_, key) = SubjectPublicKeyInfo::from_der(&der).ok()?;
    Some(key.subject_public_key.data.to_vec())
}

pub fn roots(file: &KeyFile) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file)? {
        roots.add(certificate).map_err(|error| format!("{}: {error}. Give a CA's certificate", file.name))?;
    }
    Ok(roots)
}

pub fn expiry(certificate: &CertificateDer<'_>) -> Option<Timestamp> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    // The year 9999, which means never, is past what a `Timestamp` holds.
    Some(Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX))
}

/// The first URI among the subject's alternative names, else the first DNS name, else the first email address.
pub fn subject_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let names = certificate.subject_alternative_name().ok()??.value.general_names.iter();
    let ranked = names.filter_map(|name| match name {
        GeneralName::URI(name) => Some((0, name)),
        GeneralName::DNSName(name) => Some((1, name)),
        GeneralName::RFC822Name(name) => Some((2, name)),
        _ => None,
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, name)| (*name).to_owned())
}
