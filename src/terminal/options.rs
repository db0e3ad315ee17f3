//! The flags with which commands reach a cluster, and the client that is made from them.

use std::path::PathBuf;

use allot_client::cluster::Admin;
use allot_client::{Client, ClientOptions};
use anyhow::Result;

/// How to reach the cluster.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Access {
    /// The coordinators. Any one will do, except to found a cluster [default: those of `allot dev`,
    /// 127.0.0.1:7400 to 7402, but for `run` and `query --table` one inside the process]
    #[arg(
        long,
        global = true,
        env = "ALLOT_ENDPOINTS",
        value_name = "HOST:PORT,...",
        value_delimiter = ','
    )]
    endpoints: Vec<String>,

    /// Uses mutual TLS, with the ca.crt, tls.crt and tls.key in this folder
    #[arg(long, global = true, env = "ALLOT_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,

    /// Allows plain text off loopback
    #[arg(
        long,
        global = true,
        env = "ALLOT_INSECURE",
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        hide_possible_values = true,
        value_parser = clap::builder::BoolishValueParser::new()
    )]
    pub insecure: Option<bool>,
}

impl Access {
    /// A command that ends soon also gets in when the coordinators have their limit of connections.
    pub async fn connect(&self, ends_soon: bool) -> Result<Client> {
        let options = self.options().reserved_connection(ends_soon);
        Ok(Client::connect_with(self.endpoints(), options).await?)
    }

    pub fn admin(&self) -> Result<Admin> {
        Ok(Admin::new(self.endpoints(), self.options())?)
    }

    pub fn has_endpoints(&self) -> bool {
        !self.endpoints.is_empty()
    }

    pub fn endpoints(&self) -> Vec<&str> {
        match self.has_endpoints() {
            true => self.endpoints.iter().map(String::as_str).collect(),
            false => vec!["127.0.0.1:7400", "127.0.0.1:7401", "127.0.0.1:7402"],
        }
    }

    fn options(&self) -> ClientOptions {
        let options = with(ClientOptions::default(), ClientOptions::insecure, self.insecure);
        with(options, ClientOptions::tls_dir, self.tls_dir.as_ref())
    }
}

#[derive(clap::Args)]
pub struct Lease {
    /// How long after this process's death the cluster takes back what it holds [default: 10s]
    #[arg(long, value_name = "TIME")]
    lease: Option<humantime::Duration>,
}

impl Lease {
    pub async fn connect(&self, access: &Access) -> Result<Client> {
        let options = with(access.options(), ClientOptions::lease, self.lease.map(Into::into));
        Ok(Client::connect_with(access.endpoints(), options).await?)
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
