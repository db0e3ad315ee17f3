//! What several commands do to get a client and set its options.

use allot_client::{Client, ClientOptions};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Lease {
    /// How long after this process's death the cluster takes back what it holds [default: 10s]
    #[arg(long, value_name = "TIME")]
    lease: Option<humantime::Duration>,
}

impl Lease {
    pub async fn connect(&self, endpoints: &[String]) -> Result<Client> {
        let options =
            with(ClientOptions::default(), ClientOptions::lease, self.lease.map(Into::into));
        Ok(Client::connect_with(endpoints, options).await?)
    }
}

/// Closes the client's lease after the work, however that ends, so that nobody waits it out.
pub async fn closing(client: Client, work: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
    let result = work(&client).await;
    client.close().await;
    result
}

/// Sets an option only if its flag was given, so that each default is stated in one place.
pub fn with<O, T>(options: O, set: impl FnOnce(O, T) -> O, value: Option<T>) -> O {
    match value {
        Some(value) => set(options, value),
        None => options,
    }
}
