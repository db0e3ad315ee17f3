//! Probes, metrics, logs and the status page.

use std::process::Command;

use allot_client::{HoldOptions, ScanOptions};
use futures::stream;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::support::raw::{curl, get};
use crate::support::*;

const HOSTILE: &str = "<script>document.title='owned'</script>\"}\n\u{1b}[2J";

async fn readiness_becomes(cluster: &Cluster, node: usize, ending: &str, health: ServingStatus) {
    until(ending, async || get(&cluster.url(node, "readyz")).await.ends_with(ending).then_some(()))
        .await;
    until("the same from gRPC", async || {
        let answer =
            HealthClient::new(cluster.channel(node)).check(HealthCheckRequest::default()).await;
        (answer.unwrap().into_inner().status() == health).then_some(())
    })
    .await;
    assert_eq!(get(&cluster.url(node, "livez")).await, "ok\n200");
    assert_eq!(cluster.metric(node, "allot_ready").await == 1.0, health == ServingStatus::Serving);
}

#[tokio::test]
async fn a_node_is_ready_only_with_a_quorum() {
    let mut cluster = Cluster::uninitialized("").await;
    readiness_becomes(&cluster, 0, "`allot member add`\n503", ServingStatus::NotServing).await;
    cluster.run("cluster init").succeeds().await;
    // The one that is left is a leader, and then a follower.
    for offset in [0, 1] {
        cluster.healthy().await;
        let left = (cluster.leader().await + offset) % 3;
        readiness_becomes(&cluster, left, "ok\n200", ServingStatus::Serving).await;
        let others = [(left + 1) % 3, (left + 2) % 3];
        others.iter().for_each(|&node| cluster.nodes[node].kill());
        readiness_becomes(&cluster, left, "503", ServingStatus::NotServing).await;
        assert_has(&cluster.run("status").fails().await, "with only 1 up. Start the others");
        for node in others {
            cluster.restart(node).await;
        }
    }
}

#[tokio::test]
async fn reflection_names_the_services() {
    let cluster = Cluster::uninitialized("").await;
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests = stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
    let mut client = ServerReflectionClient::new(cluster.channel(0));
    let mut responses = client.server_reflection_info(requests).await.unwrap().into_inner();
    let services = format!("{:?}", responses.message().await.unwrap());
    for service in ["allot.v1.Coordinator", "allot.v1.Admin", "grpc.health.v1.Health"] {
        assert_has(&services, service);
    }
}

#[tokio::test]
async fn metrics_count_what_happens_and_have_all_that_the_alerts_use() {
    let cluster = Cluster::with_tls().await;
    let client = cluster.client().await;
    let scan = client.start_scan(HOSTILE, ScanOptions::new(1)).await.unwrap();
    client.start_scan(HOSTILE, ScanOptions::new(1)).await.err().unwrap();
    drain(&join(&scan, one_at_a_time(HOSTILE), 1).await).await;
    let leader = cluster.leader().await;
    assert_eq!(cluster.metric(leader, "allot_scans{state=\"done\"}").await, 1.0);
    assert_eq!(cluster.metric(leader, "allot_limit_used{name=\"leases\"}").await, 1.0);

    let mut all = String::new();
    for node in 0..3 {
        all += &get(&cluster.url(node, "metrics")).await;
    }
    assert_has(&all, "allot_refusals_total{code=\"already_exists\"} 1\n");
    assert!(!all.contains("script") && !all.contains('\u{1b}'));
    let words = |text| str::split(text, |letter: char| !letter.is_alphanumeric() && letter != '_');
    let rules = include_str!("../../cluster-config/alerts.yml");
    for name in words(rules).filter(|word| word.starts_with("allot_")) {
        assert!(words(&all).any(|word| word == name), "there is no metric {name}");
    }
}

#[tokio::test]
async fn json_logs_are_json_to_the_last_line() {
    let cluster = Cluster::with_config("log_format = 'json'").await;
    cluster.healthy().await;
    let log = cluster.nodes[0].stderr() + &cluster.run("serve --config 0.toml").fails().await;
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let lines: Vec<_> = lines.collect();
    assert!(lines.iter().any(|line| line["message"] == "started" && line["id"] == 1));
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

#[tokio::test]
async fn a_browser_shows_the_nodes_scans_and_queues_and_names_stay_text() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client().await;
    let options = ScanOptions::new(2).task_marks(1).spec("secret").hold_ref([HOSTILE]);
    let scan = client.start_scan(HOSTILE, options).await.unwrap();
    let a = join(&scan, one_at_a_time("a"), 9).await;
    let b = join(&scan, one_at_a_time(HOSTILE), 9).await;
    for replica in [&a, &a, &b] {
        next_task(replica).await.commit("secret").await.unwrap();
    }
    let _held = next_task(&b).await;
    let granted = client.hold_move(["other"], HoldOptions::default().label(HOSTILE)).await.unwrap();
    let _move = granted.begin("secret").await.unwrap();
    let leader = cluster.leader().await;
    cluster.nodes[(leader + 1) % 3].kill();

    let page = browse(&cluster, &cluster.url(leader, "")).await;
    assert_has(&page, &format!("<title>Allot: node {}</title>", leader + 1));
    for role in ["leader", "follower", "unreachable"] {
        assert_has(&page, &format!(">{role}</td>"));
    }
    let map = page.split("class=\"map\"").nth(1).unwrap().split("</div>").next().unwrap();
    let cells = ["committed\" style=\"--hue:210", "committed\" style=\"--hue:347", "held", "free"];
    assert_eq!(cells.map(|cell| map.matches(cell).count()), [2, 1, 1, 5]);
    assert_has(&page, "<td>begun</td>");
    assert!(page.matches("&lt;script&gt;").count() >= 4 && !page.contains("<script"));
    assert!(!page.contains("secret"));

    let mut rebound = curl(&cluster.url(leader, ""));
    let refusal = Process::spawn(rebound.args(["--header", "Host: example.com"])).succeeds().await;
    assert!(refusal.ends_with("403"), "{refusal}");
    assert!(get(&format!("http://{}/", cluster.addresses[leader])).await.len() < 10);
    for command in ["scan list", "storage list", "storage show other"] {
        let shown = cluster.run(command).succeeds().await;
        assert!(shown.contains("<script>") && !shown.contains('\u{1b}'), "{shown}");
    }
}

/// The document as Chromium has it, after any script has run.
async fn browse(cluster: &Cluster, url: &str) -> String {
    let mut chromium = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.arg(format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", cluster.host()));
    chromium.arg(format!("--user-data-dir={}", cluster.path("chromium").display()));
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    Process::spawn(chromium.args(["--dump-dom", url])).succeeds().await
}
