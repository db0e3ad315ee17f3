//! Three members of etcd, and the few calls of its v3 API that are needed.

mod messages;
mod packer;

use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::hosts::{HOSTS, Hosts};
use crate::servers::{START_TIMEOUT, Servers};
use messages::{Lease, LeaseGrant, Range, RangeReply, Status, TxnReply};
pub use messages::{Put, Txn};
pub use packer::Packer;

pub struct Etcd {
    pub servers: Servers,
    hosts: Hosts,
}

impl Etcd {
    /// As in `etcd Version: 3.4.23`.
    pub fn version() -> Result<String> {
        let output = std::process::Command::new("etcd").arg("--version").output();
        let output = String::from_utf8(output.context("cannot run etcd")?.stdout)?;
        Ok(output.split_whitespace().nth(2).context("etcd gave no version")?.into())
    }

    pub async fn start(hosts: Hosts, flags: &str) -> Result<Self> {
        let url = |host, port| format!("http://{}:{port}", hosts.ip(host));
        let peers = HOSTS.map(|host| format!("n{host}={}", url(host, 2380))).join(",");
        let servers = Servers::start(hosts, &["etcd"], |host| {
            let (client, peer) = (url(host, 2379), url(host, 2380));
            format!(
                "--name n{host} --initial-cluster {peers} --listen-client-urls {client} \
                 --advertise-client-urls {client} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer} {flags}"
            )
        })?;
        let this = Self { servers, hosts };
        let all_up = async {
            for host in HOSTS {
                while this.connect(host)?.put("up").await.is_err() {
                    sleep(Duration::from_millis(50)).await;
                }
            }
            anyhow::Ok(())
        };
        timeout(START_TIMEOUT, all_up).await.context("etcd did not start")??;
        Ok(this)
    }

    pub fn connect(&self, host: usize) -> Result<Connection> {
        let url = format!("http://{}:2379", self.hosts.ip(host));
        Ok(Connection(Channel::from_shared(url)?.connect_lazy()))
    }

    pub async fn leader(&self) -> Result<usize> {
        for host in HOSTS {
            let status: Status = self.connect(host)?.call("Maintenance/Status", ()).await?;
            if status.header.is_some_and(|header| header.member_id == status.leader) {
                return Ok(host);
            }
        }
        anyhow::bail!("etcd has no leader")
    }
}

/// Clones share it.
#[derive(Clone)]
pub struct Connection(Channel);

impl Connection {
    pub async fn put(&self, key: &str) -> Result<()> {
        self.call("KV/Put", Put { key: key.into(), ..Put::default() }).await
    }

    pub async fn open_lease(&self, seconds: i64) -> Result<i64> {
        Ok(self.call::<Lease>("Lease/LeaseGrant", LeaseGrant { seconds }).await?.id)
    }

    /// Runs independent transactions in one request. Returns the revision of each that succeeded.
    pub async fn run_each(&self, mut txns: Vec<Txn>) -> Result<Vec<Option<i64>>> {
        // Nesting a lone one would only cost time.
        let is_nested = txns.len() != 1;
        let request = if is_nested { Txn::nesting(txns) } else { txns.remove(0) };
        let reply: TxnReply = self.call("KV/Txn", request).await?;
        let revision = reply.header.context("etcd gave no revision")?.revision;
        let outcome = |reply: &TxnReply| reply.succeeded.then_some(revision);
        if !is_nested {
            return Ok(vec![outcome(&reply)]);
        }
        let nested = reply.responses.iter().map(|response| response.txn.as_ref().map(outcome));
        nested.collect::<Option<_>>().context("etcd did not answer a nested transaction")
    }

    /// The keys in `folder/`.
    pub async fn count(&self, folder: &str) -> Result<u64> {
        let range =
            Range { key: format!("{folder}/"), end: format!("{folder}0"), count_only: true };
        Ok(self.call::<RangeReply>("KV/Range", range).await?.count)
    }

    async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R> {
        let mut grpc = tonic::client::Grpc::new(self.0.clone());
        grpc.ready().await?;
        let (path, codec) = (format!("/etcdserverpb.{method}"), tonic_prost::ProstCodec::default());
        Ok(grpc.unary(tonic::Request::new(request), path.try_into()?, codec).await?.into_inner())
    }
}
