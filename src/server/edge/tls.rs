//! The node's certificate, and what others' certificates allow.
//!
//! The subject's common name is the holder's name, and its organizational unit is the role:
//! `coordinator`, `admin`, or anything else for a client.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_proto::internal::Caller;
use allot_transport::{self as transport, CERTIFICATE_FILE, Credentials, SUPPORTED_KEYS, Security};
use rustls::ServerConfig;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::TlsAcceptor;
use x509_parser::prelude::{AttributeTypeAndValue, X509Certificate};

pub(crate) struct Tls {
    pub acceptor: TlsAcceptor,
    pub security: Security,
    pub validity: Validity,
}

#[derive(Clone, Copy)]
pub(crate) struct Validity {
    pub expires: SystemTime,
    /// Where the last tenth of the certificate's life begins.
    pub renew_from: SystemTime,
}

impl Tls {
    /// Refuses a certificate that the other nodes or the clients would refuse.
    pub fn load(dir: &Path, address: &str) -> io::Result<Self> {
        let Credentials { roots, chain, key, provider, security } = Credentials::read(dir)?;
        let (own, issuers) = (&chain[0], &chain[1..]);
        let host = transport::uri(address).map(|uri| transport::host(&uri).to_owned());
        let host = host.unwrap_or_default();
        let unfit = |why: String| {
            io::Error::other(format!(
                "{CERTIFICATE_FILE} will not do: {why}. Make one with `allot certs --coordinator {host}`"
            ))
        };
        if !Holder::of(own)?.is_coordinator {
            return Err(unfit("it is not a coordinator's".into()));
        }
        let name = ServerName::try_from(host.as_str()).map_err(io::Error::other)?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone());
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
        let servers = servers.build().map_err(io::Error::other)?;
        let clients = clients.build().map_err(io::Error::other)?;
        let now = UnixTime::now();
        let checked = servers.verify_server_cert(own, issuers, &name, &[], now);
        let checked = checked.and_then(|_| clients.verify_client_cert(own, issuers, now));
        checked.map_err(|error| unfit(transport::certificate_fault(&error)))?;

        let validity = parse(own)?.validity().clone();
        let [begins, expires] = [validity.not_before, validity.not_after]
            .map(|time| Duration::from_secs(time.timestamp().max(0) as u64));
        let builder = ServerConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key);
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // A resumed session would outlive its certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self {
            acceptor: Arc::new(config).into(),
            security,
            validity: Validity {
                expires: UNIX_EPOCH + expires,
                renew_from: UNIX_EPOCH + expires - (expires - begins) / 10,
            },
        })
    }
}

/// Why a client's handshake failed, for the log.
pub(crate) fn refusal(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(fault @ rustls::Error::InvalidCertificate(_)) => {
            format!("its certificate is refused: {}", transport::certificate_fault(fault))
        }
        // A client holds back a certificate whose kind of key was not asked for.
        Some(rustls::Error::NoCertificatesPresented) => {
            format!("it has no certificate, or none whose key is {SUPPORTED_KEYS}")
        }
        _ => error.to_string(),
    }
}

/// Whose certificate it is.
pub(crate) struct Holder {
    pub caller: Caller,
    pub is_coordinator: bool,
}

impl Holder {
    pub fn of(certificate: &CertificateDer) -> io::Result<Self> {
        let certificate = parse(certificate)?;
        let subject = certificate.subject();
        let text = |value: &AttributeTypeAndValue| value.as_str().ok().map(str::to_owned);
        let has_role =
            |role| subject.iter_organizational_unit().filter_map(text).any(|unit| unit == role);
        let name = subject.iter_common_name().find_map(text);
        // Otherwise all such clients could act on each other's leases.
        let name = name.ok_or_else(|| io::Error::other("the certificate has no common name"))?;
        Ok(Self {
            caller: Caller { name, admin: has_role("admin") },
            is_coordinator: has_role("coordinator"),
        })
    }
}

fn parse<'a>(certificate: &'a CertificateDer) -> io::Result<X509Certificate<'a>> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    parsed.map(|(_, certificate)| certificate).map_err(io::Error::other)
}
