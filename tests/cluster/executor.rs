//! The executor's promises, shown with gates and never with timing.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use allot_client::{
    ClientOptions, ErrorKind, Executor, ExecutorOptions, Job, Names, Replica, ReplicaOptions, Scan,
    ScanOptions, Stop, TaskOutcome, TaskReport,
};

use crate::support::*;

/// A set that chunks add to and wait on.
#[derive(Clone, Default)]
struct Seen(Arc<(Mutex<BTreeSet<u64>>, Condvar)>);

impl Seen {
    fn add(&self, item: u64) {
        self.0.0.lock().unwrap().insert(item);
        self.0.1.notify_all();
    }

    fn count(&self) -> usize {
        self.0.0.lock().unwrap().len()
    }

    fn wait_for(&self, count: usize) {
        let (seen, grown) = &*self.0;
        let waited = grown.wait_timeout_while(seen.lock().unwrap(), PATIENCE, |s| s.len() < count);
        assert!(!waited.unwrap().1.timed_out());
    }

    async fn reaches(&self, count: usize) {
        until("chunks", async || (self.count() >= count).then_some(())).await;
    }
}

fn block_until(stop: &Stop) {
    while !stop.is_requested() {
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn executor(slots: usize, threads: usize) -> (Executor, Arc<Mutex<Vec<TaskReport>>>) {
    let reports = Arc::<Mutex<Vec<_>>>::default();
    let kept = reports.clone();
    let options = ExecutorOptions::default().slots(slots).threads_per_slot(threads);
    let options = options.on_report(move |report| kept.lock().unwrap().push(report));
    (Executor::new(options).unwrap(), reports)
}

async fn lone_replica(cluster: &Cluster, id: &str, tasks: u64) -> (Scan, Replica) {
    let client = cluster.client().await;
    let scan = client.start_scan(id, ScanOptions::new(1).task_marks(1)).await.unwrap();
    let replica = join(&scan, ReplicaOptions::new("a", Names::Files), tasks).await;
    (scan, replica)
}

#[tokio::test]
async fn every_task_with_a_slot_makes_progress_however_many_chunks_the_others_have() {
    let cluster = Cluster::start().await;
    let ((executor, _), tasks, chunks) = (executor(10, 4), Seen::default(), Seen::default());
    // No chunk returns before all ten tasks have one running.
    let read = async |job: Job, count: u64| {
        let (tasks, chunks, token) = (tasks.clone(), chunks.clone(), job.task().token());
        let reading = job.read_chunks(0..count, move |chunk, _| {
            chunks.add(token * count + chunk);
            tasks.add(token);
            tasks.wait_for(10);
            Ok::<_, Infallible>(())
        });
        reading.await.map(|outputs| outputs.len().to_string())
    };
    let (heavy, light) =
        (lone_replica(&cluster, "heavy", 5).await, lone_replica(&cluster, "light", 5).await);
    let behind_the_heavy = async {
        chunks.reaches(5 * 4).await;
        assert_eq!((tasks.count(), chunks.count()), (5, 5 * 4));
        executor.serve(&light.1, |job| read(job, 1)).await
    };
    tokio::try_join!(executor.serve(&heavy.1, |job| read(job, 1000)), behind_the_heavy).unwrap();
    assert!(collect(&heavy.0).await.unwrap().iter().all(|commit| commit.output == b"1000"));
    // A chunk that gave up waiting would only be tried again.
    assert_eq!([heavy.1, light.1].map(|replica| replica.stats().failed_tasks), [0, 0]);
}

#[tokio::test]
async fn scans_take_turns_for_a_slot() {
    let cluster = Cluster::start().await;
    let ((executor, _), order) = (executor(1, 1), Mutex::new(String::new()));
    let (first, second) =
        (lone_replica(&cluster, "1", 6).await, lone_replica(&cluster, "2", 6).await);
    // Each then has a full queue.
    for (_, replica) in [&first, &second] {
        next_task(replica).await.commit("").await.unwrap();
    }
    let read = async |job: Job, scan: char| {
        order.lock().unwrap().push(scan);
        job.read_chunks([()], |(), _| Ok::<_, Infallible>(0u8)).await
    };
    tokio::try_join!(
        executor.serve(&first.1, |job| read(job, '1')),
        executor.serve(&second.1, |job| read(job, '2'))
    )
    .unwrap();
    // The first may ask again before the second has asked at all.
    assert_has(&order.lock().unwrap(), "12121212");
}

#[tokio::test]
async fn threads_never_exceed_slots_times_threads_and_end_when_idle() {
    let cluster = Cluster::start().await;
    let (_, replica) = lone_replica(&cluster, "q", 12).await;
    let options = ExecutorOptions::default().slots(3).threads_per_slot(4);
    let executor = Executor::new(options.idle_timeout(Duration::from_millis(50))).unwrap();
    let threads = Seen::default();
    let alive = |threads: &Seen| {
        let ids = threads.0.0.lock().unwrap().clone();
        ids.iter().filter(|id| fs::exists(format!("/proc/self/task/{id}")).unwrap()).count()
    };
    let read = async |job: Job| {
        let threads = threads.clone();
        let counts = job.read_chunks(0..50, move |_, _| {
            let own = fs::read_link("/proc/thread-self").unwrap();
            threads.add(own.file_name().unwrap().to_str().unwrap().parse().unwrap());
            threads.wait_for(12);
            Ok::<_, Infallible>(alive(&threads) as u8)
        });
        counts.await
    };
    executor.serve(&replica, read).await.unwrap();
    let commits = collect(&cluster.client().await.scan("q").await.unwrap()).await.unwrap();
    assert_eq!(commits.iter().flat_map(|commit| &commit.output).max(), Some(&12));
    until("the threads to end", async || (alive(&threads) == 0).then_some(())).await;
}

#[tokio::test]
async fn results_merge_in_order_though_chunks_end_in_reverse() {
    let cluster = Cluster::start().await;
    let (scan, replica) = lone_replica(&cluster, "q", 1).await;
    let (executor, reports) = executor(1, 8);
    let read = async |job: Job| {
        let ended = Seen::default();
        let reading = job.read_chunks(0..8u8, move |chunk, _| {
            ended.wait_for(7 - usize::from(chunk));
            ended.add(chunk.into());
            Ok::<_, Infallible>(chunk)
        });
        reading.await
    };
    executor.serve(&replica, read).await.unwrap();
    assert_eq!(collect(&scan).await.unwrap()[0].output, [0, 1, 2, 3, 4, 5, 6, 7]);
    let report = reports.lock().unwrap().pop().unwrap();
    assert!(matches!(report.outcome, TaskOutcome::Committed));
    assert_eq!(report.chunk_times.iter().flatten().filter(|&&t| t <= report.run_time).count(), 8);
}

#[tokio::test]
async fn an_error_or_a_panic_fails_only_its_task_and_stops_its_siblings() {
    let cluster = Cluster::start().await;
    let (scan, replica) = lone_replica(&cluster, "q", 3).await;
    let ((executor, reports), started, stopped) =
        (executor(3, 4), Seen::default(), Seen::default());
    let read = async |job: Job| {
        let (started, stopped, token) = (started.clone(), stopped.clone(), job.task().token());
        let reading = job.read_chunks(0..100, move |chunk, stop| {
            if token > 2 {
                stopped.wait_for(2 * 3);
                return Ok(1u8);
            }
            started.add(token * 100 + chunk);
            started.wait_for(2 * 4);
            match (token, chunk) {
                (1, 3) => return Err("bad sector"),
                (2, 3) => panic!("off by one"),
                _ => block_until(stop),
            }
            stopped.add(token * 100 + chunk);
            Ok(0)
        });
        reading.await
    };
    executor.serve(&replica, read).await.unwrap();
    assert_eq!((started.count(), stopped.count()), (8, 6));
    let commits = collect(&scan).await.unwrap();
    assert!(commits.iter().all(|commit| commit.output == [1; 100]));
    assert!(commits.iter().any(|commit| commit.tasks[0].token == 3));
    let failure = |report: &TaskReport| match &report.outcome {
        TaskOutcome::Failed(why) => Some(why.clone()),
        _ => None,
    };
    let failures: BTreeSet<_> = reports.lock().unwrap().iter().filter_map(failure).collect();
    assert_eq!(Vec::from_iter(failures), ["bad sector", "it panicked: off by one"]);
}

#[tokio::test]
async fn a_cancel_stops_queued_and_running_work_on_every_replica() {
    let cluster = Cluster::start().await;
    let scan = cluster.scan(2).await;
    let (started, stopped) = (Seen::default(), Seen::default());
    let read = async |job: Job| {
        let (started, stopped, token) = (started.clone(), stopped.clone(), job.task().token());
        let reading = job.read_chunks(0..10, move |chunk, stop| {
            started.add(token * 10 + chunk);
            block_until(stop);
            stopped.add(token * 10 + chunk);
            Ok::<_, Infallible>(0u8)
        });
        reading.await
    };
    let serve = async |name| {
        let own = cluster.client().await.scan("q").await.unwrap();
        let replica =
            join(&own, ReplicaOptions::new(name, Names::Files).short_scan_bytes(0), 100).await;
        executor(2, 3).0.serve(&replica, read).await.unwrap_err().kind()
    };
    let cancel = async {
        started.reaches(2 * 2 * 3).await;
        assert!(scan.report().await.unwrap().summary.progress.held_tasks > 2 * 2);
        scan.cancel().await.unwrap();
    };
    let (a, b, ()) = soon("the end", async { tokio::join!(serve("a"), serve("b"), cancel) }).await;
    assert_eq!([a, b], [ErrorKind::ScanCancelled; 2]);
    stopped.reaches(12).await;
    assert_eq!(started.count(), 12);
    assert_eq!(scan.report().await.unwrap().summary.progress.committed_tasks, 0);
}

#[tokio::test]
async fn the_commits_of_quick_tasks_arrive_although_the_next_task_never_ends() {
    const QUICK_TASKS: u32 = 203;
    let cluster = Cluster::start().await;
    // No renewal of the lease comes in time to take the commits along.
    let client = cluster.client_with(ClientOptions::default().lease(8 * PATIENCE)).await;
    let scan = client.start_scan("q", ScanOptions::new(1).task_marks(1)).await.unwrap();
    // Commits wait only from the second claim on. These take 50 tasks each.
    let options = ReplicaOptions::new("a", Names::Files).byte_budget(5000);
    let options = options.short_scan_bytes(0).prefetch(false);
    let (replica, begun) = (join(&scan, options, 10_000).await, AtomicU32::new(0));
    let read = async |_: Job| {
        if begun.fetch_add(1, Relaxed) == QUICK_TASKS {
            std::future::pending::<()>().await;
        }
        Ok::<_, Infallible>("")
    };
    let executor = executor(1, 1).0;
    tokio::select! {
        ended = executor.serve(&replica, read) => panic!("{ended:?}"),
        _ = report_when(&scan, |it| it.summary.progress.committed_tasks == QUICK_TASKS) => {}
    }
}
