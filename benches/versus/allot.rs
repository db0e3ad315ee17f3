//! Allot's side: a caller is a replica, and a connection is a client.

use allot_client::{Client, Names, Part, Replica, ReplicaOptions, Scan, ScanOptions, Task};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::claims::{Caller, Load, OUTPUT, Side};
use crate::allot::Allot;
use crate::servers::Servers;

const TASK_BYTES: u64 = 32 << 20;
/// Budgets shrink near the end of a scan, so this many claims of each caller are never made.
const SPARE_CLAIMS: u64 = 2;

pub struct Claimer {
    scan: Scan,
    replica: Replica,
    held: Vec<Task>,
    claims: u64,
}

impl Side for Allot {
    type Connection = Client;
    type Caller = Claimer;

    fn servers(&self) -> &Servers {
        &self.servers
    }

    async fn connect(&self) -> Result<Client> {
        Allot::connect(self).await
    }

    async fn begin_round(clients: &[Client], load: Load, round: &str) -> Result<Vec<Claimer>> {
        // The default size, which would otherwise grow in so large a scan.
        let options = ScanOptions::new(load.callers as u32).task_bytes(TASK_BYTES);
        clients[0].start_scan(round, options).await?;
        let tasks = (1 + load.claims_per_caller() + SPARE_CLAIMS) * load.tasks_per_claim;
        let join = async |caller: usize| {
            let options = ReplicaOptions::new(caller.to_string(), Names::Files);
            let options = options.byte_budget(load.tasks_per_claim * TASK_BYTES);
            let part = Part::new(caller.to_string(), tasks, tasks * TASK_BYTES);
            let scan = clients[caller % clients.len()].scan(round).await?;
            let list = async || anyhow::Ok(vec![part]);
            let replica = scan.join(options.prefetch(false).backups(false), list).await?;
            let mut claimer = Claimer { scan, replica, held: Vec::new(), claims: 0 };
            // The first claim waits for the plan.
            claimer.claim(load).await.map(|()| claimer)
        };
        try_join_all((0..load.callers).map(join)).await
    }

    async fn end_round(claimers: Vec<Claimer>, load: Load, tasks: u64) -> Result<()> {
        let (scan, tasks) = (&claimers[0].scan, tasks + load.callers as u64 * load.tasks_per_claim);
        let report = scan.report().await?;
        let progress = report.summary.progress;
        let recorded = if load.commits { progress.committed_tasks } else { progress.held_tasks };
        ensure!(u64::from(recorded) == tasks, "Allot has {recorded} tasks, and not {tasks}");
        let held = claimers.iter().flat_map(|claimer| &claimer.held);
        let mut held = Vec::from_iter(held.map(|it| (it.token(), it.part(), it.marks().start)));
        held.sort_unstable();
        let granted = report.grants.iter().map(|it| (it.task.token, &*it.task.part, it.task.begin));
        ensure!(granted.eq(held), "the grants are not those that the callers hold");

        scan.cancel().await?;
        for Claimer { replica, claims, .. } in &claimers {
            ensure!(replica.stats().sent_claims == *claims, "a claim was not one round trip");
            // Until it has heard of the end, dropping its tasks would give each back.
            ensure!(replica.next().await.is_err(), "a cancelled scan had a task");
        }
        Ok(scan.close().await?)
    }
}

impl Caller for Claimer {
    async fn claim(&mut self, load: Load) -> Result<()> {
        self.claims += 1;
        for _ in 0..load.tasks_per_claim {
            let task = self.replica.next().await?.context("the scan ended")?;
            match load.commits {
                true => task.commit(OUTPUT).await?,
                false => self.held.push(task),
            }
        }
        Ok(())
    }
}
