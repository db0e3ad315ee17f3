//! The node's own certificate and the authorities that it trusts, which follow the files as they change.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use allot_ledger::Revocations;
use allot_proto::v1;
use allot_transport::{
    self as transport, CA_FILE, CERTIFICATE_FILE, Credentials, Holder, KEY_FILE, SUPPORTED_KEYS,
    Security,
};
use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::threads::Threads;

/// New files are taken up once two looks agree, so that a copy under way is not.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// None for one that cannot be read.
type Files = [Option<Vec<u8>>; 3];

pub(crate) struct Tls {
    dir: PathBuf,
    address: String,
    first_files: Files,
    present: watch::Sender<Arc<Loaded>>,
    /// Why the files that are there now are not in use.
    trouble: Mutex<Option<String>>,
    /// These two repeat parts of `present`, for the layers below.
    dialing: watch::Sender<Arc<ClientConfig>>,
    certificate: watch::Sender<v1::Certificate>,
}

/// One version of the files.
pub(super) struct Loaded {
    pub acceptor: TlsAcceptor,
    pub holder: Holder,
    clients: Arc<dyn ClientCertVerifier>,
    dialing: Arc<ClientConfig>,
}

impl Tls {
    /// Refuses a certificate that the other nodes or the clients would refuse.
    pub fn load(dir: &Path, address: &str) -> io::Result<Arc<Self>> {
        let (first_files, loaded) = (files_in(dir), Loaded::read(dir, address)?);
        Ok(Arc::new(Self {
            dir: dir.into(),
            address: address.into(),
            first_files,
            trouble: Mutex::default(),
            dialing: watch::Sender::new(loaded.dialing.clone()),
            certificate: watch::Sender::new(loaded.certificate()),
            present: watch::Sender::new(loaded.into()),
        }))
    }

    pub fn security(&self) -> Security {
        Security::RenewedTls(self.dialing.subscribe())
    }

    pub fn certificate(&self) -> watch::Receiver<v1::Certificate> {
        self.certificate.subscribe()
    }

    pub(super) fn present(&self) -> Arc<Loaded> {
        self.present.borrow().clone()
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// Returns once new files no longer trust a chain that `first` has accepted.
    pub(super) async fn distrusts(&self, chain: &[CertificateDer<'_>], first: &Arc<Loaded>) {
        // One that has only expired since is let be, as it is while the files stay the same.
        let accepted_at = UnixTime::now();
        let refuses = |files: &Arc<Loaded>| {
            !Arc::ptr_eq(files, first)
                && files.clients.verify_client_cert(&chain[0], &chain[1..], accepted_at).is_err()
        };
        _ = self.present.subscribe().wait_for(refuses).await;
    }

    /// Never returns. Files that will not do leave the old ones in use, and are tried again.
    pub async fn follow_files(
        self: Arc<Self>,
        threads: Arc<dyn Threads>,
        revocations: watch::Receiver<Revocations>,
    ) -> io::Result<()> {
        let mut seen = [self.first_files.clone(), self.first_files.clone()];
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let (tls, revoked) = (self.clone(), revocations.borrow().clone());
            seen = threads.blocking(move || Ok(tls.look(seen, &revoked))).await?;
        }
    }

    fn look(&self, [mut in_use, at_last_look]: [Files; 2], revoked: &Revocations) -> [Files; 2] {
        let files = files_in(&self.dir);
        if files == in_use {
            *self.trouble.lock() = None;
        } else if files == at_last_look && self.take_up_files(revoked) {
            in_use.clone_from(&files);
        }
        [in_use, files]
    }

    fn take_up_files(&self, revoked: &Revocations) -> bool {
        let loaded = Loaded::read(&self.dir, &self.address).map_err(|error| error.to_string());
        let loaded =
            loaded.and_then(|it| revoked.check(&it.holder.name, &it.holder.serial).map(|()| it));
        let earlier_trouble =
            std::mem::replace(&mut *self.trouble.lock(), loaded.as_ref().err().cloned());
        match loaded {
            Ok(loaded) => {
                let serial = loaded.holder.serial.clone();
                self.dialing.send_replace(loaded.dialing.clone());
                self.certificate.send_replace(loaded.certificate());
                self.present.send_replace(loaded.into());
                tracing::info!(serial, "took up the new files in `tls_dir`");
                true
            }
            Err(error) => {
                if earlier_trouble.as_ref() != Some(&error) {
                    tracing::warn!(error, "keeps its old certificate");
                }
                false
            }
        }
    }
}

fn files_in(dir: &Path) -> Files {
    [CA_FILE, CERTIFICATE_FILE, KEY_FILE].map(|name| std::fs::read(dir.join(name)).ok())
}

impl Loaded {
    fn read(dir: &Path, address: &str) -> io::Result<Self> {
        let Credentials { roots, chain, key, provider, dialing } = Credentials::read(dir)?;
        let (own, issuers) = (&chain[0], &chain[1..]);
        let host = transport::uri(address).map(|uri| transport::host(&uri).to_owned());
        let host = host.unwrap_or_default();
        let unfit = |why: String| {
            io::Error::other(format!(
                "{CERTIFICATE_FILE} will not do: {why}. Make one with `allot certs --coordinator {host}`"
            ))
        };
        let holder = Holder::of(own)?;
        if !holder.is_coordinator {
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

        let builder = ServerConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let config =
            builder.with_client_cert_verifier(clients.clone()).with_single_cert(chain, key);
        let mut config = config.map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // A resumed session would outlive its certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(Self { acceptor: Arc::new(config).into(), holder, clients, dialing })
    }

    fn certificate(&self) -> v1::Certificate {
        v1::Certificate { name: self.holder.name.clone(), serial: self.holder.serial.clone() }
    }

    /// Whether the last tenth of the certificate's life has begun.
    pub fn is_due_for_renewal(&self) -> bool {
        let life = &self.holder.life;
        life.end - life.end.duration_since(life.start).unwrap_or_default() / 10 < SystemTime::now()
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
