//! Secures the connections between initiators and replicas, with the same certificates as those to
//! coordinators.
//!
//! A replica has only a client's certificate, which names no host. So the handshake shows only that
//! the other side is a client of the cluster's CA. Before a replica lists or reads a table, it asks the
//! cluster whether its caller may.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use allot_transport::{Credentials, Holder, Io, Security, is_loopback};
use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Debug, Default)]
pub struct Transport {
    pub tls_dir: Option<PathBuf>,
    pub insecure: bool,
}

impl Transport {
    pub(super) fn security(&self) -> Result<Security> {
        let Some(dir) = &self.tls_dir else {
            return Ok(if self.insecure { Security::Insecure } else { Security::Loopback });
        };
        let credentials = Credentials::read(dir)?;
        let verifier = Arc::new(AnyClient(clients_of(&credentials)?));
        let mut config = credentials.dialing;
        Arc::make_mut(&mut config).dangerous().set_certificate_verifier(verifier);
        Ok(Security::Tls(config))
    }

    pub(crate) fn check_may_listen(&self, address: SocketAddr) -> Result<()> {
        ensure!(
            self.tls_dir.is_some() || self.insecure || is_loopback(&address),
            "plain text is refused off loopback, as at {address}. Give --tls-dir, or --insecure"
        );
        Ok(())
    }

    /// Reads the files each time, so that a renewed certificate needs no restart.
    pub(super) async fn accept(&self, stream: TcpStream) -> Result<(Box<dyn Io>, Option<Holder>)> {
        stream.set_nodelay(true)?;
        let Some(dir) = &self.tls_dir else { return Ok((Box::new(stream), None)) };
        let credentials = Credentials::read(dir)?;
        let mut config = ServerConfig::builder_with_provider(credentials.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients_of(&credentials)?)
            .with_single_cert(credentials.chain, credentials.key)?;
        config.alpn_protocols = vec![b"h2".into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let holder = Holder::of(shown.context("it has shown no certificate")?)?;
        Ok((Box::new(stream), Some(holder)))
    }
}

fn clients_of(credentials: &Credentials) -> Result<Arc<dyn ClientCertVerifier>> {
    let (roots, provider) = (credentials.roots.clone(), credentials.provider.clone());
    Ok(WebPkiClientVerifier::builder_with_provider(roots, provider).build()?)
}

#[derive(Debug)]
struct AnyClient(Arc<dyn ClientCertVerifier>);

impl ServerCertVerifier for AnyClient {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        issuers: &[CertificateDer],
        _host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.verify_client_cert(own, issuers, now).map(|_| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
