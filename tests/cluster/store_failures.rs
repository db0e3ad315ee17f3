//! A store that is slow, away, or will not have us.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::store::{Fate, KEY_ID, SECRET};
use crate::support::*;

const TOKEN: &str = "dummy-session-token";

/// Returns how many requests it has harmed. No answer comes whole that is longer than a megabyte.
fn mistreat(lake: &Lake, seed: u64) -> Arc<AtomicUsize> {
    let (harmed, mut dice) = (Arc::new(AtomicUsize::new(0)), fastrand::Rng::with_seed(seed));
    let count = harmed.clone();
    lake.store.front.set_rule(move |_| {
        let fate = match dice.u8(..12) {
            0 => Fate::Refuse(503, "SlowDown"),
            1 => Fate::Refuse(429, "TooManyRequests"),
            2 => Fate::Drop,
            3 => Fate::Cut(dice.u64(..900)),
            _ => return Fate::Cut(1 << 20),
        };
        count.fetch_add(1, SeqCst);
        fate
    });
    harmed
}

#[tokio::test]
async fn throttling_and_broken_connections_cost_no_attempt() {
    let (lake, cluster) = Lake::with_cluster().await;
    let file = parquet_of(&Vec::from_iter(0..1_200_000), 400_000, 1);
    lake.store.put_all((0..3).map(|at| (format!("t/{at}.parquet"), file.clone().into()))).await;
    lake.store
        .put_all((0..12).map(|at| (format!("t/small{at}"), format!("text {at}").into())))
        .await;
    let harmed = mistreat(&lake, 1);

    let (scan, mut worker) = lake.read(&cluster, "--dir s3://lake/t --sum x").await;
    let mut run =
        lake.run("run q --files s3://lake/t/* --output-dir s3://lake/out --attempts 1 -j 8", "cat");
    worker.succeeds().await;
    assert_has(&worker.stderr(), "failures 0");
    assert_eq!(totals(&scan).await.unwrap(), (3_600_000, 3 * (0..1_200_000).sum::<i64>()));
    run.succeeds().await;
    assert!(!run.stderr().contains("an attempt"), "{}", run.stderr());
    assert!(lake.store.contents("out").await == lake.store.contents("t").await);
    assert_eq!(lake.store.unfinished_uploads(), 0);
    assert!(harmed.load(SeqCst) > 50);
}

#[tokio::test]
async fn a_run_waits_for_a_store_that_is_killed_and_started_again() {
    let mut lake = Lake::start().await;
    lake.store.put_all((0..4).map(|at| (format!("in/{at}"), format!("text {at}").into()))).await;
    let script = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; cat";
    let mut run = lake
        .run("run q --files s3://lake/in/* --output-dir s3://lake/out --attempts 1 -j 1", script);
    take_pid(&lake.home.path("pid")).await;
    lake.store.stop();
    lake.home.write("go", "");
    run.says("waiting for s3://lake/").await;
    // One that has never had an answer gives up, by which time the first has waited for longer.
    let late = lake.run("run late --files s3://lake/in/*", "cat").fails().await;
    assert_has(
        &late,
        &format!("error: cannot list s3://lake/in/: no answer from {}", lake.store.front.address),
    );
    lake.store.start_again();
    run.succeeds().await;
    assert_eq!(lake.store.contents("out").await, lake.store.contents("in").await);
}

#[tokio::test]
async fn a_refusal_names_its_cause_before_any_scan_starts_and_shows_no_secret() {
    let lake = Lake::start().await;
    lake.store.put("in/a", "text").await;
    lake.home.write("local", "text");
    let nowhere = format!("http://{}/no-metadata-here", lake.store.front.address);
    let (read, write) = (
        "run q --files s3://lake/in/* -- cat",
        "run q --files local --output-dir s3://lake/out -- cat",
    );
    let wrong_secret = ("AWS_SECRET_ACCESS_KEY", Some("dummy-wrong-secret"));
    for (arguments, variables, expected) in [
        (read, &[wrong_secret][..], "403 Forbidden, SignatureDoesNotMatch"),
        (write, &[wrong_secret], "cannot write s3://lake/out/"),
        ("work q --replica a --dir s3://lake/in", &[wrong_secret], "Check AWS_ACCESS_KEY_ID"),
        (read, &[("AWS_ACCESS_KEY_ID", Some("dummy-wrong-id"))], "InvalidAccessKeyId"),
        (read, &[("AWS_ACCESS_KEY_ID", Some("dummy-wrong-id\n"))], "Check AWS_ACCESS_KEY_ID"),
        (read, &[("AWS_SECRET_ACCESS_KEY", None)], "Check AWS_ACCESS_KEY_ID"),
        (
            read,
            &[("AWS_SECRET_ACCESS_KEY", None), ("AWS_ACCESS_KEY_ID", None)],
            "Check AWS_ACCESS_KEY_ID",
        ),
        ("run q --files s3://pond/in/* -- cat", &[], "NoSuchBucket"),
        ("run q --files s3://pond/in/a -- cat", &[], "NoSuchBucket"),
        ("work q --replica a --files s3://lake/in/* s3://pond/*", &[], "NoSuchBucket"),
        ("run q --files @s3://lake/list?sig=dummy-wrong -- cat", &[], "environment variables"),
        ("work q --replica a --dir s3://pond", &[], "NoSuchBucket"),
        ("run q --files local --output-dir s3://pond -- cat", &[], "NoSuchBucket"),
        ("run q --files s3://id:dummy-wrong@lake/a -- cat", &[], "environment variables"),
        ("run q --dir s3://id:dummy-wrong@lake/a -- cat", &[], "environment variables"),
        ("run q --files az://lake/* -- cat", &[], "Check AZURE_STORAGE_ACCOUNT"),
    ] {
        let mut command = lake.command(arguments);
        command.env("AWS_METADATA_ENDPOINT", &nowhere).env("ALLOT_LOG", "trace");
        command.env("AZURE_STORAGE_KEY", "dummy-wrong-key").env("AZURE_STORAGE_ENDPOINT", &nowhere);
        for &(name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut process = Process::spawn(&mut command);
        assert!(matches!(process.exits().await.code(), Some(1 | 2)), "{}", process.stderr());
        let log = process.stderr();
        assert_has(&log, expected);
        assert!(!log.contains("dummy-") && !log.contains("waiting for s"), "{log}");
    }
}

#[tokio::test]
async fn credentials_that_a_store_repeats_reach_neither_the_log_nor_the_ledger() {
    let (lake, cluster) = Lake::with_cluster().await;
    lake.store.put("in/a", "text").await;
    lake.store.front.set_rule(|line| match line.starts_with("GET /lake/in/a") {
        true => Fate::Refuse(403, "ExpiredToken"),
        false => Fate::Pass,
    });
    let mut run = lake.command("run q --files s3://lake/in/* --attempts 1 -- cat");
    let log = Process::spawn(run.env("ALLOT_LOG", "trace")).fails().await;
    lake.store.front.set_rule(|_| Fate::Refuse(403, "ExpiredToken"));
    let with_token = Process::spawn(run.env("AWS_SESSION_TOKEN", TOKEN)).fails().await;
    for text in [log, with_token, cluster.run("scan show q --json").succeeds().await] {
        assert_has(&text, "403 Forbidden, ExpiredToken: No. Check AWS_ACCESS_KEY_ID");
        assert!(![KEY_ID, SECRET, TOKEN].iter().any(|secret| text.contains(secret)), "{text}");
    }
}

#[tokio::test]
async fn an_endpoint_that_never_says_a_word_is_given_up() {
    let lake = Lake::start().await;
    lake.store.front.set_rule(|_| Fate::Hold);
    lake.home.write("local", "text");
    let mut run = lake.run("run q --files local --output-dir s3://lake/out", "cat");
    assert_has(&run.fails().await, "no answer in 12s");
}
