//! Opens gRPC connections to coordinators, with TLS or without, and turns their failures into this
//! crate's errors. It never tries again: that is left to its callers.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allot_transport::{self as transport, Credentials, Network, Security, Tcp};
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::{Error, ErrorKind, Result};

/// Pings are what ends a long wait on a coordinator that is frozen or cut off.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    pub network: Arc<dyn Network>,
    pub tls_dir: Option<PathBuf>,
    pub insecure: bool,
    pub may_use_reserve: bool,
}

impl Default for Dialer {
    fn default() -> Self {
        Self { network: Arc::new(Tcp), tls_dir: None, insecure: false, may_use_reserve: false }
    }
}

impl Dialer {
    /// Reads the files each time, so that a running client takes up a renewed certificate.
    pub fn security(&self) -> Result<Security> {
        match &self.tls_dir {
            Some(dir) => Credentials::read(dir)
                .map(|credentials| Security::Tls(credentials.dialing))
                .map_err(|error| Error::new(ErrorKind::InvalidArgument, error.to_string())),
            None if self.insecure => Ok(Security::Insecure),
            None => Ok(Security::Loopback),
        }
    }

    /// It connects on first use.
    pub fn channel(&self, address: &str) -> Result<Channel> {
        let endpoint = Channel::builder(uri(address)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        Ok(self.security()?.channel_over(self.network.clone(), &endpoint))
    }
}

/// Checks the addresses that a user gave, and drops blanks and repeats.
pub(crate) fn addresses(
    endpoints: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Vec<String>> {
    let mut addresses = Vec::new();
    for endpoint in endpoints {
        let address = endpoint.as_ref().trim().to_owned();
        if !address.is_empty() && !addresses.contains(&address) {
            uri(&address)?;
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(Error::new(ErrorKind::InvalidArgument, "no endpoints were given"));
    }
    Ok(addresses)
}

fn uri(address: &str) -> Result<tonic::transport::Uri> {
    transport::uri(address).ok_or_else(|| {
        Error::new(ErrorKind::InvalidArgument, format!("the endpoint {address:?} is not host:port"))
    })
}

pub(crate) fn failure(status: Status) -> Error {
    let cause = std::error::Error::source(&status).map(transport::root_cause);
    let kind = match (cause.map(|cause| cause.downcast_ref::<io::Error>()), status.code()) {
        (Some(Some(error)), _) if error.kind() == io::ErrorKind::PermissionDenied => {
            ErrorKind::Denied
        }
        // The code is then the transport's guess, and no answer of the coordinator's.
        (Some(_), _) => ErrorKind::Unavailable,
        (None, Code::Unauthenticated | Code::PermissionDenied) => ErrorKind::Denied,
        (None, Code::ResourceExhausted) => ErrorKind::LimitReached,
        (None, Code::InvalidArgument) => ErrorKind::InvalidArgument,
        (None, Code::NotFound) => ErrorKind::NotFound,
        (None, Code::AlreadyExists) => ErrorKind::AlreadyExists,
        (None, Code::FailedPrecondition) => ErrorKind::WrongState,
        (None, Code::Unimplemented) => ErrorKind::Protocol,
        (None, _) => ErrorKind::Unavailable,
    };
    Error::new(kind, transport::describe(&status))
}

pub(crate) fn no_answer() -> Error {
    Error::new(ErrorKind::Unavailable, "no answer in time")
}

pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = std::result::Result<tonic::Response<T>, Status>>,
) -> Result<T> {
    let response = tokio::time::timeout(limit, call).await.map_err(|_| no_answer())?;
    response.map(tonic::Response::into_inner).map_err(failure)
}
