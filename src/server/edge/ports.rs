//! Turns a node's settings into its sockets, and refuses those that would expose it.

use std::io;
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
    pub probes: Option<Box<dyn Port>>,
    /// What the node gives out as its own.
    pub address: String,
    pub tls: Option<Arc<Tls>>,
}

impl Ports {
    pub async fn bind(config: &Config, network: &dyn Network) -> Result<Self, Error> {
        let wanted = Wanted::resolve(config).await?;
        let main = network.bind(wanted.main);
        let main = main.map_err(|error| Error::Listen(config.listen.clone(), error))?;
        let address = advertised(config, main.address())?;
        let tls = load_tls(config, &address)?;
        if config.is_alone {
            return Ok(Self { main, page: None, probes: None, address, tls });
        }
        let open = |at| network.bind(at).and_then(|mut port| port.listen().map(|()| port));
        let probes =
            wanted.probes.map(|at| open(at).map_err(|error| Error::Listen(at.to_string(), error)));
        let probes = probes.transpose()?;
        let page_address = wanted.page.unwrap_or_else(|| default_page(wanted.main));
        let page = match open(page_address) {
            Ok(page) => Some(page),
            Err(error) if wanted.page.is_some() => {
                return Err(Error::Listen(page_address.to_string(), error));
            }
            Err(error) => {
                tracing::warn!(%page_address, %error, "no status page. Set `http_listen`");
                None
            }
        };
        Ok(Self { main, page, probes, address, tls })
    }

    pub async fn check(config: &Config) -> Result<(), Error> {
        load_tls(config, &advertised(config, Wanted::resolve(config).await?.main)?).map(drop)
    }
}

struct Wanted {
    main: SocketAddr,
    page: Option<SocketAddr>,
    probes: Option<SocketAddr>,
}

impl Wanted {
    async fn resolve(config: &Config) -> Result<Self, Error> {
        let check_private = |address: &String, found: SocketAddr, remedy| {
            let is_allowed = config.insecure || is_loopback(&found);
            is_allowed.then_some(()).ok_or_else(|| Error::PlainText(address.clone(), remedy))
        };
        let mut taken = Vec::new();
        let main = claim("listen", &config.listen, &mut taken).await?;
        if config.tls_dir.is_none() {
            check_private(&config.listen, main, "Set `tls_dir`")?;
        }
        let mut wanted = Self { main, page: None, probes: None };
        if let Some(address) = &config.http_listen {
            let found = claim("http_listen", address, &mut taken).await?;
            check_private(address, found, "Keep `http_listen` on loopback")?;
            wanted.page = Some(found);
        }
        if let Some(address) = &config.probe_listen {
            wanted.probes = Some(claim("probe_listen", address, &mut taken).await?);
        }
        Ok(wanted)
    }
}

/// Looks up the address of a setting, and refuses it if an earlier setting has taken it.
async fn claim(
    key: &'static str,
    address: &str,
    taken: &mut Vec<(&'static str, SocketAddr)>,
) -> Result<SocketAddr, Error> {
    let failed = |error| Error::Listen(address.into(), error);
    let found = lookup_host(address).await.map_err(failed)?.next();
    let found = found.ok_or_else(|| failed(io::ErrorKind::AddrNotAvailable.into()))?;
    let collides = |other: SocketAddr| {
        let ips = [other.ip(), found.ip()];
        let ips_meet = ips[0] == ips[1] || ips.iter().any(IpAddr::is_unspecified);
        ips_meet && other.port() == found.port() && found.port() != 0
    };
    if let Some((other, _)) = taken.iter().find(|(_, other)| collides(*other)) {
        return Err(failed(io::Error::other(format!("`{key}` needs another port than `{other}`"))));
    }
    taken.push((key, found));
    Ok(found)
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
