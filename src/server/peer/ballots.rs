//! The connections that elections use.
//!
//! openraft asks for a new client for each vote, and gives the call a fraction of an election timeout.
//! Where a handshake takes longer than that, no election would ever succeed. So a call outlives its
//! caller, and leaves its connection to the next one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_proto::internal::peer_client::PeerClient;
use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Response, Status};

/// The longest that a call goes on, and that its connection is kept. An older one may be dead.
const PATIENCE: Duration = Duration::from_secs(5);

type Client = PeerClient<Channel>;

/// By node. A connection is here only while it is idle, and its last call has succeeded.
#[derive(Default)]
pub(crate) struct Ballots(Mutex<HashMap<u64, (Instant, Client)>>);

impl Ballots {
    pub(super) async fn call<T: Send + 'static, F>(
        self: Arc<Self>,
        id: u64,
        fresh: Client,
        call: impl FnOnce(Client) -> F,
    ) -> Result<Response<T>, Status>
    where
        F: Future<Output = Result<Response<T>, Status>> + Send + 'static,
    {
        let kept = self.0.lock().remove(&id).filter(|(used, _)| used.elapsed() < PATIENCE);
        let client = kept.map_or(fresh, |(_, client)| client);
        let called = super::client::within(PATIENCE, call(client.clone()));
        let keeping = tokio::spawn(async move {
            let response = called.await?;
            self.0.lock().insert(id, (Instant::now(), client));
            Ok(Response::new(response))
        });
        keeping.await.map_err(|error| Status::internal(error.to_string()))?
    }
}
