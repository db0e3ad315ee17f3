//! Three members of etcd with its defaults, and the few calls of its v3 API that are needed.

use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::hosts::{HOSTS, Hosts};
use crate::servers::{START_TIMEOUT, Servers};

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

    pub async fn start(hosts: Hosts) -> Result<Self> {
        let url = |host, port| format!("http://{}:{port}", hosts.ip(host));
        let peers = HOSTS.map(|host| format!("n{host}={}", url(host, 2380))).join(",");
        let servers = Servers::start(hosts, &["etcd"], |host| {
            let (client, peer) = (url(host, 2379), url(host, 2380));
            format!(
                "--name n{host} --initial-cluster {peers} --listen-client-urls {client} \
                 --advertise-client-urls {client} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer}"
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

    /// Makes the puts if each key was created at that revision, where 0 means that it is absent.
    /// Returns their revision if so.
    pub async fn put_if_created(
        &self,
        keys: impl Iterator<Item = String>,
        revision: i64,
        puts: impl Iterator<Item = Put>,
    ) -> Result<Option<i64>> {
        const CREATE: i32 = 1;
        let compare = |key| Compare { target: CREATE, key, create_revision: Some(revision) };
        let success = puts.map(|put| Operation { put: Some(put) }).collect();
        let txn = Txn { compare: keys.map(compare).collect(), success };
        let reply: TxnReply = self.call("KV/Txn", txn).await?;
        Ok(reply.header.filter(|_| reply.succeeded).map(|header| header.revision))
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

#[derive(Message)]
pub struct Put {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Message)]
struct Txn {
    #[prost(message, repeated, tag = 1)]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    success: Vec<Operation>,
}

#[derive(Message)]
struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(string, tag = 3)]
    key: String,
    #[prost(int64, optional, tag = 5)]
    create_revision: Option<i64>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, tag = 2)]
    put: Option<Put>,
}

#[derive(Message)]
struct TxnReply {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(bool, tag = 2)]
    succeeded: bool,
}

#[derive(Message)]
struct Range {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    end: String,
    #[prost(bool, tag = 9)]
    count_only: bool,
}

#[derive(Message)]
struct RangeReply {
    #[prost(uint64, tag = 4)]
    count: u64,
}

#[derive(Message)]
struct LeaseGrant {
    #[prost(int64, tag = 1)]
    seconds: i64,
}

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = 2)]
    id: i64,
}

#[derive(Message)]
struct Status {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(Clone, Copy, Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
    #[prost(int64, tag = 3)]
    revision: i64,
}
