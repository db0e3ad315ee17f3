//! The deployment guide, followed on three network namespaces.

use std::io::Write;
use std::process::Command;

use crate::support::*;

/// All that runs inside ends with its first process, and that with this one.
fn sandbox() -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"]);
    unshare
}

#[tokio::test]
async fn the_guide_installs_restarts_repairs_and_restores_with_no_failed_call() {
    if !sandbox().arg("true").status().unwrap().success() {
        assert!(std::env::var_os("CI").is_none(), "CI may not skip this");
        // `eprintln!` would be captured.
        _ = writeln!(std::io::stderr(), "\n*** SKIPPED A TEST *** that needs user namespaces");
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/deployment/follow-guide.sh");
    let mut guide =
        Process::spawn(sandbox().arg(script).env("PATH", path_with_allot()).current_dir(&dir));
    for step in ["== Restart", "== Replace", "== Back up", "== Restore"] {
        guide.says(step).await;
    }
    assert_has(&guide.succeeds().await, "followed the guide");
}
