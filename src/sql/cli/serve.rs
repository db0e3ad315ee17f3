//! `allot-sql serve`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use allot_client::Client;
use allot_data::Scratch;
use allot_sql::internal::{LOCAL_REPLICA, Server};
use allot_terminal::options::{Access, Lease, closing};
use allot_terminal::output::{self, clean};
use allot_terminal::signals::StopRequests;
use allot_transport::uri;
use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, UdpSocket, lookup_host};

use crate::engine::Engine;

pub const HELP: &str = "\
Examples:
  allot-sql serve --replica a --table sales=/data/sales --table stores=/data/stores
  allot-sql serve --replica b --table sales=s3://lake/sales --listen 0.0.0.0:7410 --tls-dir certs/b

Files are copies, and count once, if they have the same path below their tables' folders and the same footer.
Queries wait for a replica that has once run, also while it is stopped. `allot-sql forget` ends that.";

#[derive(clap::Args)]
#[command(mut_arg("tables", |flag| flag.required(true)))]
pub struct Args {
    /// This replica's name. It must differ from the others', and stay the same over restarts
    #[arg(long, value_name = "NAME")]
    replica: String,

    #[command(flatten)]
    engine: Engine,

    /// Where initiators call it [default: any free port, at the address from which it reaches the coordinators]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// The address that initiators are given, if it differs from that
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,

    #[command(flatten)]
    lease: Lease,

    /// Waits for this long before each task
    #[arg(long, hide = true, value_name = "TIME", default_value = "0s")]
    pace: humantime::Duration,
}

pub async fn run(access: &Access, args: Args) -> Result<()> {
    let name = &args.replica;
    ensure!(!name.is_empty() && name != LOCAL_REPLICA, "a replica cannot have the name {name:?}");
    ensure!(
        args.advertise.as_deref().is_none_or(|it| uri(it).is_some()),
        "--advertise must be HOST:PORT"
    );
    closing(args.lease.connect(access).await?, async |client| serve(access, client, &args).await)
        .await
}

async fn serve(access: &Access, client: &Client, args: &Args) -> Result<()> {
    let compute = args.engine.start_threads()?;
    let mut settings = args.engine.replica(
        &args.replica,
        crate::transport(access),
        Scratch::default(),
        compute,
    )?;
    settings.pace = args.pace.into();
    let listener = match &args.listen {
        Some(address) => TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen at {address}"))?,
        None => TcpListener::bind((own_address(access).await?, 0)).await?,
    };
    let server = Server::start(client, listener, settings).await?;
    let card = server.card(match (&args.advertise, server.address()) {
        (Some(address), _) => address.clone(),
        (None, bound) if bound.ip().is_unspecified() => {
            SocketAddr::new(own_address(access).await?, bound.port()).to_string()
        }
        (None, bound) => bound.to_string(),
    });
    let mut stop_requests = StopRequests::catch()?;
    let serving = async {
        server.list_tables().await?;
        server.enrol(&card).await?;
        output::line(clean(&format!(
            "replica {} serves {} at {}",
            args.replica,
            card.tables.join(", "),
            card.address
        )))?;
        server.stay_enrolled(&card).await
    };
    let served = tokio::select! {
        served = serving => served,
        _ = stop_requests.next() => Ok(()),
    };
    server.stop().await;
    served
}

/// That from which it reaches the coordinators. Connecting a UDP socket sends nothing.
async fn own_address(access: &Access) -> Result<IpAddr> {
    for endpoint in access.endpoints() {
        for coordinator in lookup_host(endpoint.trim()).await.into_iter().flatten() {
            let any: IpAddr = if coordinator.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            if let Ok(socket) = UdpSocket::bind((any, 0)).await
                && socket.connect(coordinator).await.is_ok()
            {
                return Ok(socket.local_addr()?.ip());
            }
        }
    }
    anyhow::bail!("cannot tell this machine's address. Give it with --listen")
}
