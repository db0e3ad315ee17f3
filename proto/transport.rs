//! How clients and coordinators connect to a coordinator. Not an API.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::{BlockingRetryable, ConstantBuilder};
use futures::future::select_ok;
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint, Uri};

pub const CA_FILE: &str = "ca.crt";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
/// What rustls can sign and verify with.
pub const SUPPORTED_KEYS: &str = "ECDSA P-256 or P-384, Ed25519, or RSA of 2048 to 4096 bits";

/// How long a folder may be unusable while its files are replaced one by one.
const RENEWAL_TIME: Duration = Duration::from_secs(1);
const RENEWAL_LOOKS: u32 = 50;

/// The contents of a TLS folder.
pub struct Credentials {
    pub roots: Arc<RootCertStore>,
    /// Never empty.
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
    pub provider: Arc<CryptoProvider>,
}

impl Credentials {
    /// Waits out a renewal that is under way. A folder that has long been broken fails at once, since
    /// a running client reads it for each connection, and the wait blocks its thread.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let lately = SystemTime::now() - RENEWAL_TIME;
        let pauses = ConstantBuilder::new().with_delay(RENEWAL_TIME / RENEWAL_LOOKS);
        let usable = || Self::read_once(dir).and_then(|read| read.security().and(Ok(read)));
        usable
            .retry(pauses.with_max_times(RENEWAL_LOOKS as usize))
            .sleep(std::thread::sleep)
            .when(|_| last_change(dir) > Some(lately))
            .call()
    }

    #[allow(deprecated, reason = "rustls's other provider needs more than a C compiler to build")]
    fn read_once(dir: &Path) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_pem(&dir.join(CA_FILE))?);
        if roots.is_empty() {
            return Err(io::Error::other(format!("{CA_FILE} has no well-formed certificate")));
        }
        Ok(Self {
            roots: Arc::new(roots),
            chain: read_pem(&dir.join(CERTIFICATE_FILE))?,
            key: read_pem(&dir.join(KEY_FILE))?.remove(0),
            provider: Arc::new(rustls::crypto::ring::default_provider()),
        })
    }

    pub fn security(&self) -> io::Result<Security> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let config = builder
            .with_root_certificates(self.roots.clone())
            .with_client_auth_cert(self.chain.clone(), self.key.clone_key());
        let mut config = config.map_err(|error| {
            io::Error::other(match error {
                rustls::Error::InconsistentKeys(_) => {
                    format!("{KEY_FILE} does not go with {CERTIFICATE_FILE}: {error}")
                }
                rustls::Error::InvalidCertificate(_) => {
                    format!("{CERTIFICATE_FILE} will not do: {}", certificate_fault(&error))
                }
                _ => format!("{KEY_FILE} is damaged or of an unsupported kind, such as P-521. Use a key that is {SUPPORTED_KEYS}"),
            })
        })?;
        config.alpn_protocols = vec![b"h2".into()];
        // A resumed session would outlive its certificates.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Security::Tls(Arc::new(config)))
    }
}

fn last_change(dir: &Path) -> Option<SystemTime> {
    let changed = |name| changed_at(&dir.join(name).metadata().ok()?);
    [".", CA_FILE, CERTIFICATE_FILE, KEY_FILE].into_iter().filter_map(changed).max()
}

/// The inode's time, since a copy may keep the modification time of its original.
#[cfg(unix)]
fn changed_at(file: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
    Some(SystemTime::UNIX_EPOCH + since_epoch)
}

#[cfg(not(unix))]
fn changed_at(file: &Metadata) -> Option<SystemTime> {
    file.modified().ok()
}

fn read_pem<T: PemObject>(path: &Path) -> io::Result<Vec<T>> {
    let read = || {
        let bytes = std::fs::read(path)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        match T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
            Ok(items) if !items.is_empty() => Ok(items),
            _ => Err(io::Error::other("it is not the PEM file that belongs there")),
        }
    };
    read().map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
}

#[derive(Clone)]
pub enum Security {
    Tls(Arc<ClientConfig>),
    /// Plain text, to this machine only.
    Loopback,
    /// Plain text, to anywhere.
    Insecure,
}

/// None unless the address is `host:port`.
pub fn uri(address: &str) -> Option<Uri> {
    let uri = Uri::builder().scheme("http").authority(address).path_and_query("/").build().ok()?;
    (uri.port().is_some() && !host(&uri).is_empty() && !address.contains('@')).then_some(uri)
}

/// Without the brackets of an IPv6 address.
pub fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Security {
    /// Connects on first use, and again after a failure, each time looking the host up anew. An
    /// error of the kind `PermissionDenied` means that trying again will not help.
    pub fn channel(self, endpoint: &Endpoint) -> Channel {
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let security = self.clone();
            async move { security.connect(&uri).await.map(TokioIo::new) }
        }))
    }

    async fn connect(self, uri: &Uri) -> io::Result<Box<dyn Io>> {
        let found: Vec<_> = lookup_host((host(uri), uri.port_u16().unwrap_or(0))).await?.collect();
        if found.is_empty() {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        if matches!(self, Self::Loopback) && !found.iter().all(is_loopback) {
            let why = "plain text is refused off loopback. Give --tls-dir, or --insecure";
            return Err(io::Error::new(ErrorKind::PermissionDenied, why));
        }
        let attempts = found.into_iter().map(|address| Box::pin(TcpStream::connect(address)));
        let stream = select_ok(attempts).await?.0;
        stream.set_nodelay(true)?;
        let Self::Tls(config) = self else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host(uri).to_owned()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(config).connect(name, stream).await.map_err(explain)?;
        // The verdict on our certificate comes after the handshake, and HTTP/2 would lose its cause.
        let mut stream = BufReader::with_capacity(1, stream);
        stream.fill_buf().await.map_err(explain)?;
        Ok(Box::new(stream))
    }
}

pub fn certificate_fault(error: &rustls::Error) -> String {
    use CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            format!("it is from another CA than those in our {CA_FILE}")
        }
        rustls::Error::InvalidCertificate(ExpiredContext { .. }) => "it has expired".into(),
        rustls::Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => format!("it is signed with {}", unsupported_signature()),
        // rustls has no variant for this fault, and passes on webpki's name for it.
        rustls::Error::InvalidCertificate(Other(fault))
            if fault.to_string() == "UnsupportedCertVersion" =>
        {
            "it is X.509 version 1, or comes with an intermediate that is. Have that issued again as \
             version 3, which OpenSSL does once it is given an extension with -extfile"
                .into()
        }
        rustls::Error::InvalidCertificate(fault) => fault.to_string(),
        other => other.to_string(),
    }
}

fn unsupported_signature() -> String {
    format!(
        "an unsupported key or hash, such as P-521 or SHA-1. Use a CA whose key is {SUPPORTED_KEYS}, \
         with SHA-256 or SHA-384"
    )
}

fn explain(error: io::Error) -> io::Error {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let why = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        None => return error,
        Some(AlertReceived(AlertDescription::CertificateExpired)) => {
            "our certificate has expired, or is not valid yet. Renew it with `allot certs`".into()
        }
        Some(AlertReceived(AlertDescription::UnknownCA)) => {
            "our certificate is from another CA than those that it trusts".into()
        }
        // The alert is the same for both causes.
        Some(AlertReceived(AlertDescription::DecryptError)) => format!(
            "our certificate is from another CA than those that it trusts, or is signed with {}",
            unsupported_signature()
        ),
        Some(AlertReceived(AlertDescription::HandshakeFailure)) => format!(
            "it shares no TLS algorithm with us, as when its key is P-521. Its key must be {SUPPORTED_KEYS}"
        ),
        Some(error @ InvalidCertificate(_)) => {
            format!("its certificate is refused: {}", certificate_fault(error))
        }
        Some(InvalidMessage(_)) => "it does not use TLS".into(),
        Some(other) => format!("TLS failed: {other}"),
    };
    io::Error::new(ErrorKind::PermissionDenied, why)
}

/// The layers above it say only "transport error".
pub fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// What a failed call says, for people.
pub fn describe(status: &tonic::Status) -> String {
    let cause = std::error::Error::source(status).map(root_cause);
    cause.map_or_else(|| status.message().to_owned(), ToString::to_string)
}
