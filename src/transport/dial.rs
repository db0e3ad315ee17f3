//! Opens a connection, with TLS or without.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures::future::select_ok;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::lookup_host;
use tokio::sync::watch;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::explain::explain_handshake;
use crate::{Io, Network, Tcp, host, is_loopback};

#[derive(Clone)]
pub enum Security {
    Tls(Arc<ClientConfig>),
    /// Each connection takes the latest.
    RenewedTls(watch::Receiver<Arc<ClientConfig>>),
    /// Plain text, to this machine only.
    Loopback,
    /// Plain text, to anywhere.
    Insecure,
}

impl Security {
    /// Over the kernel's sockets.
    pub fn channel(self, endpoint: &Endpoint) -> Channel {
        self.channel_over(Arc::new(Tcp), endpoint)
    }

    /// Connects on first use, and again after a failure, each time looking the host up anew. An
    /// error of the kind `PermissionDenied` means that trying again will not help.
    pub fn channel_over(self, network: Arc<dyn Network>, endpoint: &Endpoint) -> Channel {
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: Uri| {
            let (security, network) = (self.clone(), network.clone());
            async move { security.connect(&*network, &uri).await.map(TokioIo::new) }
        }))
    }

    async fn connect(self, network: &dyn Network, uri: &Uri) -> io::Result<Box<dyn Io>> {
        let found: Vec<_> = lookup_host((host(uri), uri.port_u16().unwrap_or(0))).await?.collect();
        if found.is_empty() {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        if matches!(self, Self::Loopback) && !found.iter().all(is_loopback) {
            let why = "plain text is refused off loopback. Give --tls-dir, or --insecure";
            return Err(io::Error::new(ErrorKind::PermissionDenied, why));
        }
        let attempts = found.into_iter().map(|address| network.connect(address));
        let stream = select_ok(attempts).await?.0;
        let config = match self {
            Self::Tls(config) => config,
            Self::RenewedTls(latest) => latest.borrow().clone(),
            Self::Loopback | Self::Insecure => return Ok(stream),
        };
        let name = ServerName::try_from(host(uri).to_owned()).map_err(io::Error::other)?;
        let stream =
            TlsConnector::from(config).connect(name, stream).await.map_err(explain_handshake)?;
        // The verdict on our certificate comes after the handshake, and HTTP/2 would lose its cause.
        let mut stream = BufReader::with_capacity(1, stream);
        stream.fill_buf().await.map_err(explain_handshake)?;
        Ok(Box::new(stream))
    }
}
