//! Outputs that count once, with publishers that stop at any step, and that wake up late.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_client::{Executor, ExecutorOptions, Job, Part, Scan, ScanOptions, TaskReport};
use allot_data::Location;
use allot_data::outputs::Publisher;
use parking_lot::Mutex;

use crate::support::*;

const FILES: usize = 4;

/// Commits up to so many tasks, and stops with the output of the next sealed. It publishes none of them,
/// and returns the reports with which it would have.
async fn work(
    scan: &Scan,
    home: &Home,
    versions: [u32; FILES],
    commits: usize,
) -> (Publisher, Vec<TaskReport>) {
    let (publisher, reports) = (Publisher::default(), Arc::new(Mutex::new(Vec::new())));
    let (outputs, noted) = (
        publisher.outputs(scan, &Location::Local(home.path("out"))).await.unwrap(),
        reports.clone(),
    );
    let options =
        ExecutorOptions::default().slots(1).on_report(move |report| noted.lock().push(report));
    let parts = (0..FILES)
        .map(|file| Part::new(file.to_string(), 1, 1).checksum(versions[file].to_string()));
    let replica = join_with(scan, one_at_a_time("a"), parts.collect()).await.unwrap();
    let (sealed, stop) = (Mutex::new(0), tokio::sync::Notify::new());
    let read = async |job: Job| {
        let mut attempt = outputs.attempt(job.task(), Arc::default()).await?;
        attempt.copy(versions[job.task().part().parse::<usize>()?].to_string().as_bytes()).await?;
        let receipt = attempt.seal().await?;
        *sealed.lock() += 1;
        if *sealed.lock() > commits {
            until("the commits", async || (reports.lock().len() == commits).then_some(())).await;
            stop.notify_one();
            std::future::pending::<()>().await;
        }
        anyhow::Ok(receipt)
    };
    let executor = Executor::new(options).unwrap();
    tokio::select! {
        served = executor.serve(&replica, &read) => served.unwrap(),
        () = stop.notified() => {}
    }
    (publisher, std::mem::take(&mut reports.lock()))
}

#[tokio::test]
async fn whoever_stops_and_wakes_when_the_folder_ends_with_each_current_output_and_no_other_file() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    for seed in 0..12 {
        let (home, mut dice) = (Home::with_inputs(0), fastrand::Rng::with_seed(seed));
        let mut scan = client.start_scan(&seed.to_string(), ScanOptions::new(1)).await.unwrap();
        let (mut versions, mut frozen) = ([1; FILES], Vec::new());
        for _ in 0..4 {
            frozen.push(work(&scan, &home, versions, dice.usize(..=FILES)).await);
            if dice.bool() {
                let (publisher, reports) = frozen.swap_remove(dice.usize(..frozen.len()));
                reports.iter().for_each(|report| publisher.conclude(report));
            }
            (0..2).for_each(|_| versions[dice.usize(..FILES)] += 1);
            _ = scan.cancel().await;
            scan = scan.resume(ScanOptions::unchanged(), &[]).await.unwrap();
        }
        work(&scan, &home, versions, FILES).await;
        let outputs =
            Publisher::default().outputs(&scan, &Location::Local(home.path("out"))).await.unwrap();
        assert_eq!(outputs.lost().await.unwrap(), [], "seed {seed}");
        let expected = BTreeMap::from_iter(
            (0..FILES).map(|file| (file.to_string(), versions[file].to_string())),
        );
        // With no hidden file left, a publisher that wakes later has nothing to rename.
        assert_eq!(home.outputs(), expected, "seed {seed}");
    }
}

#[tokio::test]
async fn an_outdated_output_of_the_same_size_does_not_pass_for_one_that_was_deleted_while_hidden() {
    let (cluster, home) = (Cluster::start().await, Home::with_inputs(0));
    let scan = cluster.scan(1).await;
    (0..FILES).for_each(|file| home.write(&format!("out/{file}"), "1"));
    let an_hour_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
    std::fs::File::open(home.path("out/0")).unwrap().set_modified(an_hour_ago).unwrap();
    work(&scan, &home, [2; FILES], FILES).await;
    let first = collect(&scan)
        .await
        .unwrap()
        .into_iter()
        .find(|commit| commit.tasks[0].part == "0")
        .unwrap();
    let receipt: serde_json::Value = serde_json::from_slice(&first.output).unwrap();
    std::fs::remove_file(home.path("out").join(receipt["staged"].as_str().unwrap())).unwrap();
    let outputs =
        Publisher::default().outputs(&scan, &Location::Local(home.path("out"))).await.unwrap();
    assert_eq!(outputs.lost().await.unwrap(), [first]);
}
