//! Replicas whose lists of parts take many pages, and overlap.

use std::collections::BTreeMap;

use allot_client::{Names, Part, ReplicaOptions, ScanOptions};
use futures::future::join_all;
use futures::{TryStreamExt, stream};

use crate::support::*;

const PARTS: u64 = 3000;

/// Each has its own order, and lacks a third of the parts. A part's size tells its name.
fn parts_of(replica: u64) -> Vec<Part> {
    let shuffled = (0..PARTS).map(|at| at * [1, 7, 11, 13][replica as usize] % PARTS);
    let held = shuffled.filter(|part| part % 3 != replica % 3);
    held.map(|part| Part::new(format!("{part:030}"), 1, 1 + part)).collect()
}

/// Three replicas gather, and a fourth comes late. Each commits what it takes its task to be.
async fn each_part_is_read_once_under_its_own_name(cluster: &Cluster) {
    let scan = cluster.client().await.start_scan("q", ScanOptions::new(3)).await.unwrap();
    let join = async |replica: u64| {
        let options = ReplicaOptions::new(replica.to_string(), Names::Files).short_scan_bytes(0);
        let scan = cluster.client().await.scan("q").await.unwrap();
        join_with(&scan, options.byte_budget(100_000), parts_of(replica)).await.unwrap()
    };
    let mut replicas = join_all((0..3).map(join)).await;
    replicas.push(join(3).await);
    let read_all = async |replica: &allot_client::Replica| {
        let tasks =
            stream::try_unfold((), async |()| Ok(replica.next().await?.map(|task| (task, ()))));
        let commit = async |task: allot_client::Task| {
            assert_eq!(task.part().parse(), Ok(task.bytes() - 1));
            let output = task.part().to_owned();
            _ = task.commit(output).await;
            Ok::<_, allot_client::Error>(())
        };
        tasks.try_for_each_concurrent(64, commit).await.unwrap();
    };
    soon("the scan", join_all(replicas.iter().map(read_all))).await;
    let commits = collect(&scan).await.unwrap();
    assert_eq!(commits.len() as u64, PARTS);
    let outputs = BTreeMap::from_iter(commits.iter().map(|it| (&it.tasks[0].part, &it.output)));
    assert_eq!(outputs.len() as u64, PARTS);
    assert!(outputs.iter().all(|(part, output)| part.as_bytes() == **output));
}

#[tokio::test]
async fn replicas_that_name_each_others_parts_read_the_right_ones() {
    each_part_is_read_once_under_its_own_name(&Cluster::start().await).await;
}

#[tokio::test]
async fn under_rules_1_they_send_all_in_full() {
    each_part_is_read_once_under_its_own_name(&Cluster::with_config("hold_rules = 1").await).await;
}
