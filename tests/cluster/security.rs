//! Who may connect, and who may do what.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use allot_client::{ErrorKind, HoldOptions, HoldState};
use allot_proto::internal::{VoteRequest, peer_client::PeerClient};
use allot_proto::v1::{self, ErrorCode, operation};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::raw::{self, Lease};
use crate::support::*;

#[tokio::test]
async fn a_missing_expired_or_foreign_certificate_is_refused_with_the_cause() {
    let cluster = Cluster::with_tls().await;
    cluster.run("certs --client old --valid-for 0s").succeeds().await;
    cluster.run("certs --dir other --client stranger,guest").succeeds().await;
    fs::copy(cluster.path("certs/ca.crt"), cluster.path("other/guest/ca.crt")).unwrap();
    until("the certificate's last second to end", async || {
        (!cluster.run("scan list --tls-dir certs/old").exits().await.success()).then_some(())
    })
    .await;

    for command in ["scan list", "status", "limit list"] {
        let mut bare = Process::spawn(cluster.command(command).env_remove("ALLOT_TLS_DIR"));
        assert_has(&bare.fails().await, "was shown no certificate. Give --tls-dir");
        for (dir, cause) in [
            ("certs/old", "our certificate has expired"),
            ("other/guest", "our certificate is from another CA"),
            ("other/stranger", "its certificate is refused: it is from another CA"),
            ("nowhere", "cannot read nowhere/ca.crt"),
        ] {
            assert_has(&cluster.run(&format!("{command} --tls-dir {dir}")).fails().await, cause);
        }
    }

    // curl has another implementation of TLS, and can shake hands with no certificate.
    let mut curl = raw::curl(&format!("https://{}/livez", cluster.addresses[0]));
    curl.current_dir(cluster.path("certs/app")).args(["--cacert", "ca.crt"]);
    assert!(!Process::spawn(&mut curl).exits().await.success());
    curl.args(["--cert", "tls.crt", "--key", "tls.key"]);
    assert_eq!(Process::spawn(&mut curl).succeeds().await, "ok\n200");
}

#[tokio::test]
async fn only_an_admin_may_change_the_cluster() {
    let cluster = Cluster::with_tls().await;
    let client = cluster.client().await;
    let granted = client.hold_move(["s"], HoldOptions::default()).await.unwrap();
    drop(granted.begin("").await.unwrap());
    let abandoned = holds_become(&client, "s", &[HoldState::Abandoned]).await.holds[0].number;
    let release = format!("storage release {abandoned}");
    let harmless = ["cluster handover", "limit set scans=5", "backup save b", &release];
    let harmless = [&harmless[..], &["storage quota s --ref-quota 5"]].concat();

    for holder in ["app", cluster.host()] {
        for command in harmless.iter().chain(&["member remove 1", "member add localhost:1"]) {
            let refusal = cluster.run(&format!("{command} --tls-dir certs/{holder}")).fails().await;
            assert_has(&refusal, "only an admin");
            assert_has(&refusal, holder);
        }
    }
    assert_eq!(client.storage("s").await.unwrap().summary.refs.quota, 300);
    for command in harmless {
        cluster.run(command).succeeds().await;
    }
}

#[tokio::test]
async fn only_a_coordinator_may_speak_the_peer_protocol() {
    let cluster = Cluster::with_tls().await;
    for holder in ["app", "ops"] {
        let mut peer = PeerClient::new(cluster.channel_as(0, holder));
        let refusal = peer.request_vote(VoteRequest::default()).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
        assert_has(refusal.message(), &format!("{holder:?} is not a coordinator's"));
    }
}

#[tokio::test]
async fn a_lease_is_its_openers_through_any_node() {
    let cluster = Cluster::with_tls().await;
    cluster.run("certs --client rival").succeeds().await;
    let lease = Lease::open(&cluster.channel_as(0, "app")).await;
    let close = lease.write(1, operation::Kind::CloseLease(v1::CloseLease {}));
    for (node, holder) in [(0, "rival"), (1, "rival"), (2, "rival"), (0, "ops")] {
        for request in [close.clone(), Lease::opening()] {
            let response = raw::answer(&cluster.channel_as(node, holder), request).await;
            assert_eq!(raw::code(&response), Some(ErrorCode::Denied));
        }
    }
    assert_eq!(raw::code(&raw::answer(&cluster.channel_as(2, "app"), close).await), None);
}

#[tokio::test]
async fn a_rolling_restart_with_new_certificates_fails_no_call() {
    let mut cluster = Cluster::with_tls().await;
    let mut load = Load::start(cluster.client().await).await;
    let renew = format!("certs --coordinator {} --client app", cluster.host());
    cluster.run(&renew).succeeds().await;
    for node in 0..3 {
        cluster.nodes[node].signal(Signal::TERM);
        cluster.nodes[node].succeeds().await;
        cluster.restart(node).await;
        cluster.run("status --wait 1m").succeeds().await;
        load.goes_on().await;
    }
}

#[tokio::test]
async fn a_command_outlasts_a_renewal_that_it_meets_halfway() {
    let cluster = Cluster::with_tls().await;
    let key = cluster.path("certs/app/tls.key");
    // `cp` empties a file before it fills it.
    for meets_empty_key in [false, true] {
        for command in ["scan list", "status"] {
            // A pipe in the key's place holds the command once it has read the old certificate.
            fs::remove_file(&key).unwrap();
            mkfifoat(CWD, &key, Mode::RWXU).unwrap();
            let mut reader = cluster.run(&format!("{command} --tls-dir certs/app"));
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let opened = async || open(&key, flags, Mode::empty()).ok();
            let mut pipe = fs::File::from(until("the key to be opened", opened).await);
            fs::remove_file(&key).unwrap();
            cluster.run("certs --client app").succeeds().await;
            if !meets_empty_key {
                pipe.write_all(&fs::read(&key).unwrap()).unwrap();
            }
            drop(pipe);
            reader.succeeds().await;
        }
    }
}

#[tokio::test]
async fn a_renewal_that_cannot_write_the_certificate_keeps_the_old_key() {
    let dir = TempDir::new().unwrap();
    let renew = || Process::spawn(allot("certs --client app").current_dir(&dir));
    renew().succeeds().await;
    let [key, certificate] =
        ["key", "crt"].map(|end| dir.path().join("certs/app/tls").with_extension(end));
    let old = fs::read(&key).unwrap();
    fs::remove_file(&certificate).unwrap();
    fs::create_dir(&certificate).unwrap();
    assert_has(&renew().fails().await, "cannot write certs/app/tls.crt");
    assert_eq!(fs::read(&key).unwrap(), old);
}

#[tokio::test]
async fn a_node_refuses_to_start_with_a_certificate_that_others_would_refuse() {
    let mut cluster = Cluster::with_tls().await;
    cluster.nodes[0].kill();
    cluster.run("certs --coordinator elsewhere").succeeds().await;
    for secret in ["ca.key", "app/tls.key"] {
        let mode = cluster.path("certs").join(secret).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
    fs::copy(cluster.path("certs/app/tls.key"), cluster.path("certs/ops/tls.key")).unwrap();
    for (holder, cause) in [
        ("app", "it is not a coordinator's"),
        ("elsewhere", "not valid for name"),
        ("ops", "tls.key does not go with tls.crt"),
    ] {
        let serve = format!("serve --config 0.toml --tls-dir certs/{holder}");
        assert_has(&cluster.run(&serve).fails().await, cause);
    }
}

/// Each kind in `tests/certificates` that cannot be used, and what is said of it.
const UNSUPPORTED: [(&str, &str); 3] = [
    ("version-1", "X.509 version 1"),
    ("p521-key", "P-256 or P-384"),
    ("from-p521-ca", "signed with an unsupported key or hash, such as P-521"),
];

/// Has a TLS folder for each kind, and one that is "sound". All trust both CAs.
fn folders_of_each_kind() -> TempDir {
    let dir = TempDir::new().unwrap();
    let read = |name| fs::read(format!("tests/certificates/{name}.pem")).unwrap();
    for kind in UNSUPPORTED.map(|(kind, _)| kind).into_iter().chain(["sound"]) {
        let folder = dir.path().join(kind);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("ca.crt"), [read("version-1-ca"), read("p521-ca")].concat()).unwrap();
        for file in ["tls.crt", "tls.key"] {
            fs::write(folder.join(file), read(kind)).unwrap();
        }
    }
    dir
}

#[tokio::test]
async fn an_unsupported_kind_of_certificate_is_named_to_its_holder_and_in_the_log() {
    let dir = folders_of_each_kind();
    let run = |arguments: &str| {
        Process::spawn(allot(arguments).current_dir(&dir).env("ALLOT_LOG", "allot_server=debug"))
    };
    let serve = "serve --id 1 --data-dir data --listen 127.0.0.1:0 --tls-dir";
    for (kind, cause) in UNSUPPORTED {
        assert_has(&run(&format!("{serve} {kind} --check")).fails().await, cause);

        let node = run(&format!("{serve} sound"));
        node.says("status page").await;
        let address = node.stdout().split([' ', ',']).nth(2).unwrap().to_owned();
        let mut curl = raw::curl(&format!("https://{address}/livez"));
        curl.current_dir(dir.path().join(kind));
        curl.args(["--cacert", "ca.crt", "--cert", "tls.crt", "--key", "tls.key"]);
        assert!(!Process::spawn(&mut curl).exits().await.success());
        node.says(cause).await;

        let status = format!("status --endpoints {address} --tls-dir {kind}");
        assert_has(&run(&status).fails().await, cause);
    }
}

#[tokio::test]
async fn an_unsupported_kind_of_certificate_is_named_to_a_client_that_meets_it() {
    // Python's TLS can serve what a coordinator refuses to.
    const SERVER: &str = "
import contextlib, socket, ssl
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('tls.crt', 'tls.key')
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1], 'is open', flush=True)
while True:
    with contextlib.suppress(OSError):
        context.wrap_socket(server.accept()[0], server_side=True)";
    let dir = folders_of_each_kind();
    for (kind, cause) in UNSUPPORTED {
        let mut python = Command::new("python3");
        let server = Process::spawn(python.args(["-c", SERVER]).current_dir(dir.path().join(kind)));
        server.says("is open").await;
        let port = server.stdout().split(' ').next().unwrap().to_owned();
        let mut status = allot(&format!("status --endpoints 127.0.0.1:{port} --tls-dir sound"));
        assert_has(&Process::spawn(status.current_dir(&dir)).fails().await, cause);
    }
}

#[tokio::test]
async fn a_ca_may_be_version_1_but_neither_p521_nor_malformed() {
    let dir = TempDir::new().unwrap();
    let run = |arguments| Process::spawn(allot(arguments).current_dir(&dir));
    let sign_with = |ca| {
        for file in ["ca.crt", "ca.key"] {
            fs::copy(format!("tests/certificates/{ca}.pem"), dir.path().join(file)).unwrap();
        }
        run("certs --dir . --coordinator 127.0.0.1")
    };
    assert_has(&sign_with("p521-ca").fails().await, "ca.key is of an unsupported kind");
    sign_with("version-1-ca").succeeds().await;
    let check = "serve --check --id 1 --data-dir unused --listen 127.0.0.1:0 --tls-dir 127.0.0.1";
    run(check).succeeds().await;

    let malformed = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    fs::write(dir.path().join("127.0.0.1/ca.crt"), malformed).unwrap();
    assert_has(&run(check).fails().await, "ca.crt has no well-formed certificate");
}

#[tokio::test]
async fn plain_text_off_loopback_needs_leave() {
    // --check opens no port.
    let check = "serve --check --id 1 --data-dir unused --advertise host1:7400";
    for open in ["--listen 0.0.0.0:7400", "--listen [::1]:7400 --http-listen [::]:7500"] {
        let run = |more| Process::spawn(&mut allot(&format!("{check} {open} {more}")));
        assert_has(&run("").fails().await, "or give --insecure");
        run("--insecure").succeeds().await;
    }
    // Linux takes this address for the machine itself, so nothing could leave it.
    let refused = allot_client::Client::connect(["0.0.0.0:1"]).await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Denied);
    assert_has(&refused.to_string(), "plain text is refused off loopback");
}
