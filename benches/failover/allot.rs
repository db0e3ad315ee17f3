//! Allot with its defaults, and the client crate with its own.

use std::time::Duration;

use allot_client::cluster::{Admin, Role};
use allot_client::{Client, ClientOptions, QuotaChange};
use anyhow::Result;

use crate::Subject;
use crate::hosts::{HOSTS, Servers, ip};

pub struct Allot {
    pub admin: Admin,
    client: Client,
}

pub fn endpoints() -> [String; 3] {
    HOSTS.map(|host| format!("{}:7400", ip(host)))
}

pub async fn connect() -> Result<Client> {
    Ok(Client::connect_with(endpoints(), ClientOptions::default().insecure(true)).await?)
}

impl Subject for Allot {
    async fn start() -> Result<(Servers, Self)> {
        let servers = Servers::start(env!("CARGO_BIN_EXE_allot"), |host| {
            format!("serve --insecure --id {host} --data-dir {host} --listen {}", endpoints()[host])
        })?;
        let admin = Admin::new(endpoints(), ClientOptions::default().insecure(true))?;
        while admin.status().await.nodes.iter().any(|node| node.role == Role::Unreachable) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        admin.init().await?;
        Ok((servers, Self { admin, client: connect().await? }))
    }

    async fn leader(&self) -> Option<usize> {
        self.admin.status().await.nodes.iter().position(|node| node.role == Role::Leader)
    }

    async fn write(&mut self) -> Result<()> {
        Ok(self.client.set_quotas(QuotaChange::of_storage("probe").ref_quota(1)).await?)
    }
}
