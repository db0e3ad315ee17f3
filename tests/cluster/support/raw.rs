//! gRPC and HTTP, without the client crate.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};

use allot_proto::v1::coordinator_client::CoordinatorClient;
use allot_proto::v1::{self, ErrorCode, operation, read, request, response};
use allot_transport::{self as transport, Credentials, Security};
use tonic::transport::Channel;

use super::{Process, soon, until};

pub fn channel(address: &str, tls_dir: Option<&Path>) -> Channel {
    let tls = tls_dir.map(|dir| Security::Tls(Credentials::read(dir).unwrap().dialing));
    tls.unwrap_or(Security::Loopback).channel(&Channel::builder(transport::uri(address).unwrap()))
}

pub async fn call(channel: &Channel, request: v1::Request) -> v1::Response {
    let mut client = CoordinatorClient::new(channel.clone());
    soon("a response", client.call(request)).await.unwrap().into_inner()
}

pub fn code(response: &v1::Response) -> Option<ErrorCode> {
    match &response.kind {
        Some(response::Kind::Error(error)) => Some(error.code()),
        _ => None,
    }
}

/// Sends the request until it has a definite answer, as the protocol asks.
pub async fn answer(channel: &Channel, request: v1::Request) -> v1::Response {
    let definite = |response: &v1::Response| code(response) != Some(ErrorCode::Unavailable);
    until("an answer", async || Some(call(channel, request.clone()).await).filter(definite)).await
}

pub fn find_scan(id: &str, wait_ms: u64) -> v1::Request {
    let kind = Some(read::Kind::FindScan(v1::FindScan { id: id.into() }));
    v1::Request {
        kind: Some(request::Kind::Read(v1::Read { wait_ms, kind })),
        ..Default::default()
    }
}

pub struct Lease {
    pub cluster_id: String,
    pub id: u64,
}

impl Lease {
    pub fn opening() -> v1::Request {
        Self::opening_with([7; 16])
    }

    fn opening_with(nonce: [u8; 16]) -> v1::Request {
        let open = v1::OpenLease { nonce: nonce.to_vec().into(), ttl_ms: Some(600_000) };
        v1::Request { kind: Some(request::Kind::OpenLease(open)), ..Default::default() }
    }

    pub async fn open(channel: &Channel) -> Self {
        Self::of(answer(channel, Self::opening()).await)
    }

    /// Unlike [`Self::open`], it never gives the same one twice.
    pub async fn open_another(channel: &Channel) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let nonce = u128::from(OPENED.fetch_add(1, Ordering::Relaxed)).to_le_bytes();
        Self::of(answer(channel, Self::opening_with(nonce)).await)
    }

    fn of(response: v1::Response) -> Self {
        let Some(response::Kind::Lease(lease)) = response.kind else { panic!("{response:?}") };
        Self { cluster_id: response.cluster_id, id: lease.id }
    }

    pub fn request(&self, kind: request::Kind) -> v1::Request {
        v1::Request { cluster_id: self.cluster_id.clone(), kind: Some(kind), ..Default::default() }
    }

    pub fn write(&self, sequence: u64, kind: operation::Kind) -> v1::Request {
        let operations = vec![v1::Operation { kind: Some(kind) }];
        self.request(request::Kind::Write(v1::Write { lease: self.id, sequence, operations }))
    }
}

/// It prints the body, and then the HTTP status.
pub fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--noproxy", "*", "--write-out", "%{http_code}", url]);
    curl
}

pub async fn get(url: &str) -> String {
    Process::spawn(&mut curl(url)).succeeds().await
}
