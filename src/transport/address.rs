//! Addresses as users give them: `host:port`.

use std::net::SocketAddr;

use tonic::transport::Uri;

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
