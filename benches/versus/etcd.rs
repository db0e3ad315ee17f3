//! etcd's side: a claim is a transaction that puts keys under a lease if they are absent, and a commit
//! is one that puts an output if the claim's key is still the one that was put.

use anyhow::{Context, Result, ensure};

use super::claims::{Caller, Load, OUTPUT, Side};
use crate::etcd::{Connection, Etcd, Put};
use crate::servers::Servers;

/// It outlasts a run, which spares etcd the renewals.
const LEASE_SECONDS: i64 = 3600;
const REFUSED: &str = "a claim was refused";

pub struct Claimer {
    connection: Connection,
    lease: i64,
    round: String,
    name: String,
    next_task: u64,
}

impl Side for Etcd {
    type Connection = (Connection, i64);
    type Caller = Claimer;

    fn servers(&self) -> &Servers {
        &self.servers
    }

    /// To the leader, where Allot's clients go too.
    async fn connect(&self) -> Result<Self::Connection> {
        let connection = Etcd::connect(self, self.leader().await?)?;
        connection.open_lease(LEASE_SECONDS).await.map(|lease| (connection, lease))
    }

    async fn begin_round(
        all: &[Self::Connection],
        load: Load,
        round: &str,
    ) -> Result<Vec<Claimer>> {
        let claimer = |caller: usize| {
            let (connection, lease) = all[caller % all.len()].clone();
            Claimer {
                connection,
                lease,
                round: round.into(),
                name: caller.to_string(),
                next_task: 0,
            }
        };
        Ok((0..load.callers).map(claimer).collect())
    }

    async fn end_round(mut claimers: Vec<Claimer>, load: Load, tasks: u64) -> Result<()> {
        let first =
            claimers.iter_mut().find(|claimer| claimer.next_task > 0).context("no claim")?;
        for (folder, expected) in [("held", tasks), ("done", if load.commits { tasks } else { 0 })]
        {
            let keys = first.connection.count(&format!("{folder}{}", first.round)).await?;
            ensure!(keys == expected, "etcd has {keys} keys in {folder}, and not {expected}");
        }
        first.next_task = 0;
        let again = first.claim(load).await;
        ensure!(
            again.is_err_and(|error| error.to_string() == REFUSED),
            "a second claim was not refused"
        );
        Ok(())
    }
}

impl Caller for Claimer {
    async fn claim(&mut self, load: Load) -> Result<()> {
        let tasks = self.next_task..self.next_task + load.tasks_per_claim;
        self.next_task = tasks.end;
        let Self { connection, lease, round, name, .. } = &*self;
        let keys = |folder: &'static str| {
            tasks.clone().map(move |task| format!("{folder}{round}/{name}/{task}"))
        };
        let claims = keys("held").map(|key| Put { key, value: name.clone().into(), lease: *lease });
        let claimed = connection.put_if_created(keys("held"), 0, claims).await?;
        let revision = claimed.context(REFUSED)?;
        if load.commits {
            let outputs = keys("done").map(|key| Put { key, value: OUTPUT.into(), lease: 0 });
            let committed = connection.put_if_created(keys("held"), revision, outputs).await?;
            committed.context("a commit was refused")?;
        }
        Ok(())
    }
}
