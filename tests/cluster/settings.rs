//! Where a coordinator's settings come from, and the addresses that it takes.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use allot_client::cluster::Admin;
use allot_client::{Client, ClientOptions};
use tempfile::TempDir;

use crate::support::*;

async fn address_of(node: &Process) -> String {
    node.says("status page").await;
    node.stdout().split([' ', ',']).nth(2).unwrap().into()
}

#[tokio::test]
async fn a_bad_key_or_value_is_an_error_with_its_line() {
    let dir = TempDir::new().unwrap();
    for (line, cause) in [
        ("lisen = 'localhost:1'", "unknown field `lisen`"),
        ("listen = 'localhost'", "is not host:port"),
        ("listen = '::1:7400'", "is not host:port"),
        ("advertise = '0.0.0.0:7400'", "nobody can connect"),
        ("election_timeout = '1ms'", "must be from 100ms to 5s"),
        ("election_timeout = 400", "expected a string"),
        ("snapshot_bytes = 'much'", "expected a size"),
        ("snapshot_entries = 0", "nonzero"),
        ("log_format = 'xml'", "expected `text` or `json`"),
        ("id = 2", "duplicate key"),
    ] {
        fs::write(dir.path().join("node.toml"), format!("# A node\nid = 1\n{line}\n")).unwrap();
        let mut serve = Process::spawn(allot("serve --config node.toml").current_dir(&dir));
        let error = serve.fails().await;
        assert_has(&error, "node.toml: line 3: ");
        assert_has(&error, cause);
    }
}

#[tokio::test]
async fn a_check_refuses_one_port_for_both_services() {
    let check =
        "serve --check --id 1 --data-dir unused --listen [::1]:7400 --http-listen [::1]:7400";
    assert_has(&Process::spawn(&mut allot(check)).fails().await, "needs another port");
    let check = check.replace("--http-listen [::1]", "--probe-listen [::]");
    let error = Process::spawn(&mut allot(&check)).fails().await;
    assert_has(&error, "`probe_listen` needs another port than `listen`");
}

#[tokio::test]
async fn the_port_for_probes_says_whether_the_node_is_ready_and_nothing_else() {
    let mut cluster = Cluster::uninitialized("").await;
    let address = format!("{}:17600", cluster.host());
    cluster.configure(0, &format!("probe_listen = '{address}'"));
    cluster.restart(0).await;
    let get = async |path: &str| raw::get(&format!("http://{address}/{path}")).await;
    assert_eq!([get("livez").await, get("readyz").await], ["200", "503"]);
    cluster.run("cluster init").succeeds().await;
    until("readiness", async || (get("readyz").await == "200").then_some(())).await;
    assert_eq!([get("").await, get("metrics").await], ["404", "404"]);
}

#[tokio::test]
async fn a_wildcard_certificate_serves_each_name_directly_below_it() {
    let dir = TempDir::new().unwrap();
    let run = |arguments: &str| Process::spawn(allot(arguments).current_dir(&dir));
    assert_has(&run("certs --coordinator *.allot.test").fails().await, "NAME+*.allot.test");
    assert_has(&run("certs --coordinator all+*.test").fails().await, "two parts or more");
    run("certs --coordinator all+*.allot.test").succeeds().await;
    let check = "serve --check --data-dir unused --listen 127.0.0.1:0 --tls-dir certs/all";
    run(&format!("{check} --advertise a.allot.test:7400")).succeeds().await;
    let deeper = format!("{check} --advertise a.b.allot.test:7400");
    assert_has(&run(&deeper).fails().await, "will not do");
}

#[tokio::test]
async fn flags_override_the_environment_which_overrides_the_file() {
    let dir = TempDir::new().unwrap();
    let config = "id = 1\nadvertise = 'file:1'\nlisten = '127.0.0.1:0'\ndata_dir = 'data'";
    fs::write(dir.path().join("node.toml"), config).unwrap();
    for (variable, flags, expected) in [
        (None, "", "file:1"),
        (Some("variable:1"), "", "variable:1"),
        (Some("variable:1"), "--advertise flag:1", "flag:1"),
    ] {
        let mut serve = allot(&format!("serve --config node.toml {flags}"));
        serve.current_dir(&dir).envs(variable.map(|value| ("ALLOT_ADVERTISE", value)));
        assert_eq!(address_of(&Process::spawn(&mut serve)).await, expected);
    }
}

#[tokio::test]
async fn host_names_and_ipv6_work_with_tls() {
    let dir = TempDir::new().unwrap();
    let run = |arguments: &str| Process::spawn(allot(arguments).current_dir(&dir));
    run("certs --coordinator localhost+::1+127.0.0.1 --admin ops").succeeds().await;
    let (mut nodes, mut addresses) = (Vec::new(), Vec::new());
    for (id, host) in ["localhost", "[::1]", "127.0.0.1"].into_iter().enumerate() {
        let flags =
            format!("--id {id} --data-dir {id} --listen {host}:0 --tls-dir certs/localhost");
        nodes.push(run(&format!("serve {flags}")));
        addresses.push(address_of(&nodes[id]).await);
        assert!(addresses[id].starts_with(host));
    }
    let options = ClientOptions::default().tls_dir(dir.path().join("certs/ops"));
    Admin::new(&addresses, options.clone()).unwrap().init().await.unwrap();
    let client = Client::connect_with(&addresses[1..2], options).await.unwrap();
    nodes[2].kill();
    Load::start(client).await;
}

#[tokio::test]
async fn systemd_is_told_once_the_node_listens() {
    let mut cluster = Cluster::uninitialized("").await;
    let path = cluster.path("notify").display().to_string();
    for (socket, address) in [
        (path.clone(), SocketAddr::from_pathname(&path)),
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ] {
        cluster.nodes[0].kill();
        let systemd = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut serve = cluster.command("serve --config 0.toml");
        cluster.nodes[0] = Process::spawn(serve.env("NOTIFY_SOCKET", socket));
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(message[..length].trim_ascii(), b"READY=1");
        std::net::TcpStream::connect(&cluster.addresses[0]).unwrap();
    }
}
