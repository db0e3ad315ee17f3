//! Turns a node's settings into its sockets, and refuses those that would expose it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use allot_transport::{Network, Port, is_loopback};
use tokio::net::lookup_host;

use super::tls::Tls;
use crate::config::Config;
use crate::error::Error;

const PAGE_PORT_OFFSET: u16 = 100;

pub(crate) struct Ports {
    /// Bound, and not yet listening.
    pub main: Box<dyn Port>,
    pub page: Option<Box<dyn Port>>,
    /// What the node gives out as its own.
    pub address: String,
    pub tls: Option<Arc<Tls>>,
}

impl Ports {
    pub async fn bind(config: &Config, network: &dyn Network) -> Result<Self, Error> {
        let (wanted, wanted_page) = resolve(config).await?;
        let main = network.bind(wanted);
        let main = main.map_err(|error| Error::Listen(config.listen.clone(), error))?;
        let address = advertised(config, main.address())?;
        let tls = load_tls(config, &address)?;
        if config.is_alone {
            return Ok(Self { main, page: None, address, tls });
        }
        let page_address = wanted_page.unwrap_or_else(|| default_page(wanted));
        let page =
            match network.bind(page_address).and_then(|mut page| page.listen().map(|()| page)) {
                Ok(page) => Some(page),
                Err(error) if wanted_page.is_some() => {
                    return Err(Error::Listen(page_address.to_string(), error));
                }
                Err(error) => {
                    tracing::warn!(%page_address, %error, "no status page. Set `http_listen`");
                    None
                }
            };
        Ok(Self { main, page, address, tls })
    }

    pub async fn check(config: &Config) -> Result<(), Error> {
        load_tls(config, &advertised(config, resolve(config).await?.0)?).map(drop)
    }
}

async fn resolve(config: &Config) -> Result<(SocketAddr, Option<SocketAddr>), Error> {
    let look_up = async |address: &String, has_tls: bool, remedy| {
        let found = lookup_host(address)
            .await
            .and_then(|mut found| found.next().ok_or(std::io::ErrorKind::AddrNotAvailable.into()));
        match found.map_err(|error| Error::Listen(address.clone(), error))? {
            found if has_tls || config.insecure || is_loopback(&found) => Ok(found),
            _ => Err(Error::PlainText(address.clone(), remedy)),
        }
    };
    let main = look_up(&config.listen, config.tls_dir.is_some(), "Set `tls_dir`").await?;
    let Some(page) = &config.http_listen else { return Ok((main, None)) };
    let found = look_up(page, false, "Keep `http_listen` on loopback").await?;
    let ips = [main.ip(), found.ip()];
    let ips_meet = ips[0] == ips[1] || ips.iter().any(IpAddr::is_unspecified);
    if ips_meet && main.port() == found.port() && main.port() != 0 {
        let why = std::io::Error::other("`http_listen` needs another port than `listen`");
        return Err(Error::Listen(page.clone(), why));
    }
    Ok((main, Some(found)))
}

/// A host name stays one, so that the others look it up again.
fn advertised(config: &Config, bound: SocketAddr) -> Result<String, Error> {
    match (&config.advertise, config.listen.rsplit_once(':')) {
        (Some(address), _) => Ok(address.clone()),
        (None, Some((host, _))) if !bound.ip().is_unspecified() => {
            Ok(format!("{host}:{}", bound.port()))
        }
        (None, _) => Err(Error::NoAddress(bound.to_string())),
    }
}

fn load_tls(config: &Config, address: &str) -> Result<Option<Arc<Tls>>, Error> {
    let Some(dir) = &config.tls_dir else { return Ok(None) };
    Tls::load(dir, address).map(Some).map_err(|error| Error::Tls(dir.clone(), error))
}

/// It follows the main address, so that several nodes on one machine do not collide.
fn default_page(main: SocketAddr) -> SocketAddr {
    let ip = if is_loopback(&main) { main.ip() } else { IpAddr::V4(Ipv4Addr::LOCALHOST) };
    let port = main.port().checked_add(PAGE_PORT_OFFSET).filter(|_| main.port() != 0);
    SocketAddr::new(ip, port.unwrap_or(0))
}
