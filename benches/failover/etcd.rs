//! etcd with its defaults, and a client that gets round a failure as fast as any could.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::Subject;
use crate::hosts::{HOSTS, Servers, ip};

/// etcd holds a write that a dead leader has swallowed for 7 s, so a short deadline is in its favour.
const ATTEMPT: Duration = Duration::from_millis(50);

#[derive(prost::Message)]
struct PutRequest {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(prost::Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

pub struct Etcd {
    channels: Vec<Channel>,
    current: usize,
}

impl Subject for Etcd {
    async fn start() -> Result<(Servers, Self)> {
        let url = |host, port| format!("http://{}:{port}", ip(host));
        let peers = HOSTS.map(|host| format!("n{host}={}", url(host, 2380))).join(",");
        let servers = Servers::start("etcd", |host| {
            let (client, peer) = (url(host, 2379), url(host, 2380));
            format!(
                "--name n{host} --initial-cluster {peers} --listen-client-urls {client} \
                 --advertise-client-urls {client} --listen-peer-urls {peer} \
                 --initial-advertise-peer-urls {peer}"
            )
        })?;
        let channel = |host| Ok(Channel::from_shared(url(host, 2379))?.connect_lazy());
        let channels = HOSTS.into_iter().map(channel).collect::<Result<_>>()?;
        let mut etcd = Self { channels, current: 0 };
        for host in HOSTS {
            etcd.current = host;
            while etcd.put().await.is_err() {
                sleep(ATTEMPT).await;
            }
        }
        Ok((servers, etcd))
    }

    async fn leader(&self) -> Option<usize> {
        for host in HOSTS {
            let status: StatusResponse = self.call(host, "Maintenance/Status", ()).await.ok()?;
            if status.header?.member_id == status.leader {
                return Some(host);
            }
        }
        None
    }

    async fn write(&mut self) -> Result<()> {
        while self.put().await.is_err() {
            self.current = (self.current + 1) % HOSTS.len();
        }
        Ok(())
    }
}

impl Etcd {
    async fn put(&self) -> Result<()> {
        self.call(self.current, "KV/Put", PutRequest { key: "probe".into() }).await
    }

    async fn call<R: prost::Message + Default + 'static>(
        &self,
        host: usize,
        method: &str,
        request: impl prost::Message + 'static,
    ) -> Result<R> {
        let mut grpc = tonic::client::Grpc::new(self.channels[host].clone());
        let call = async {
            grpc.ready().await?;
            let (path, codec) =
                (format!("/etcdserverpb.{method}"), tonic_prost::ProstCodec::default());
            Ok(grpc
                .unary(tonic::Request::new(request), path.try_into()?, codec)
                .await?
                .into_inner())
        };
        timeout(ATTEMPT, call).await?
    }
}
