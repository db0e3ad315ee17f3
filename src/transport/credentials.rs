//! Reads a TLS folder: the authorities to trust, and the holder's own certificate and key.

use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::{BlockingRetryable, ConstantBuilder};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, SUPPORTED_KEYS, certificate_fault};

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
    /// For connections that show this certificate.
    pub dialing: Arc<ClientConfig>,
}

impl Credentials {
    /// Waits out a renewal that is under way. A folder that has long been broken fails at once, since
    /// a running client reads it for each connection, and the wait blocks its thread.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let lately = SystemTime::now() - RENEWAL_TIME;
        let pauses = ConstantBuilder::new().with_delay(RENEWAL_TIME / RENEWAL_LOOKS);
        (|| Self::read_once(dir))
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
        let (roots, chain) = (Arc::new(roots), read_pem(&dir.join(CERTIFICATE_FILE))?);
        let key: PrivateKeyDer = read_pem(&dir.join(KEY_FILE))?.remove(0);
        let provider = Arc::new(rustls::crypto::ring::default_provider());

        let builder = ClientConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let config = builder
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key());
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
        Ok(Self { roots, chain, key, provider, dialing: Arc::new(config) })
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

pub(crate) fn read_pem<T: PemObject>(path: &Path) -> io::Result<Vec<T>> {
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
