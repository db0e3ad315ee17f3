//! `allot run`, with its coordinator inside it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// Notes each run of it in `ran`, and fails for an input that says so.
const CLEAN: &str = r#"echo "$ALLOT_PART" >> ran; grep -q bad "$ALLOT_PATH" && { echo no header >&2; exit 3; }; tr a-z A-Z"#;
const JOB: &str = "run q --files in/** --output-dir out";

#[tokio::test]
async fn two_bad_files_are_named_and_after_their_repair_only_they_run() {
    let home = Home::with_inputs(60);
    ["07", "33"].iter().for_each(|name| home.write(&format!("in/{name}"), "bad"));
    let job = || home.run(&format!("{JOB} --keep-going --attempts 2"), CLEAN);
    let summary = job().fails().await;
    for text in [
        "failed: 07\n",
        "failed: 33\n",
        "exit status: 3: no header",
        "58 done, 0 kept, 2 failed, of 60",
    ] {
        assert_has(&summary, text);
    }
    assert_eq!((home.outputs().len(), home.take_runs().len()), (58, 62));

    ["07", "33"].iter().for_each(|name| home.write(&format!("in/{name}"), "good"));
    let mut again = job();
    again.succeeds().await;
    assert_has(&again.stderr(), "2 done, 58 kept, 0 failed, of 60");
    assert_eq!(home.take_runs(), ["07", "33"]);
    assert_eq!((home.outputs().len(), &*home.outputs()["33"]), (60, "GOOD"));
}

#[tokio::test]
async fn without_keep_going_a_bad_file_stops_the_job_and_nothing_is_lost() {
    let home = Home::with_inputs(4);
    home.write("in/01", "bad");
    let job = || home.run(&format!("{JOB} --attempts 1 --jobs 1"), CLEAN);
    assert_has(&job().fails().await, "With --keep-going");
    assert_eq!(home.take_runs()[..2], ["00", "01"]);
    home.write("in/01", "good");
    job().succeeds().await;
    assert!(!home.take_runs().contains(&"00".into()) && home.outputs().len() == 4);
}

#[tokio::test]
async fn a_rerun_does_what_is_new_changed_or_deleted_and_a_dry_run_says_so() {
    let home = Home::with_inputs(5);
    assert_eq!(home.run(&format!("{JOB} --dry-run"), CLEAN).succeeds().await.lines().count(), 5);
    assert_eq!(fs::read_dir(home.path("")).unwrap().count(), 1);
    home.run(JOB, CLEAN).succeeds().await;
    home.take_runs();

    home.write("in/deep/er/new", "");
    home.write("in/01", "INPUT 1");
    fs::remove_file(home.path("out/02")).unwrap();
    home.write("out/03", "cut");
    fs::remove_file(home.path("in/04")).unwrap();
    let planned = home.run(&format!("{JOB} --dry-run"), CLEAN).succeeds().await;
    assert_eq!(
        planned,
        "01\tchanged\n02\toutput missing\n03\toutput missing\ndeep/er/new\tnot done\n"
    );
    let mut again = home.run(JOB, CLEAN);
    again.succeeds().await;
    assert_has(&again.stderr(), "gone since the last run: \"04\". Their outputs stay");
    assert_eq!(home.take_runs(), ["01", "02", "03", "deep/er/new"]);
    assert_eq!([&*home.outputs()["03"], &*home.outputs()["deep/er/new"]], ["INPUT 3", ""]);
}

#[tokio::test]
async fn another_command_is_refused_until_the_record_is_dropped() {
    let home = Home::with_inputs(2);
    home.run(JOB, CLEAN).succeeds().await;
    assert_has(&home.run(JOB, "echo new").fails().await, "with another COMMAND");
    assert_has(
        &home.run("run q --files in/*", CLEAN).fails().await,
        "was run with --output-dir. To drop its record and do every input again, pass --fresh",
    );
    assert_eq!(home.outputs()["00"], "INPUT 0");
    home.run(&format!("{JOB} --fresh"), "echo new").succeeds().await;
    assert_eq!(home.outputs()["00"], "new\n");
}

#[tokio::test]
async fn kills_at_random_moments_leave_only_whole_files_and_repeat_no_commit() {
    let (home, mut dice) = (Home::with_inputs(60), fastrand::Rng::with_seed(1));
    let script = r#"printf "$ALLOT_TOKEN "; sleep 0.05; head -c 300000 /dev/zero | tr '\0' x; cat"#;
    let mut seen = home.outputs();
    let mut check = |is_done: bool| {
        let mut outputs = home.outputs();
        outputs.retain(|name, _| is_done || !name.starts_with('.'));
        for (name, output) in &outputs {
            let end = format!(" {}input {}", "x".repeat(300_000), name.parse::<u32>().unwrap());
            assert!(
                output.ends_with(&end) && seen.get(name).is_none_or(|before| before == output),
                "{name}"
            );
        }
        assert!(seen.keys().all(|name| outputs.contains_key(name)));
        seen = outputs;
        seen.len()
    };
    let mut done = 0;
    for round in 0..16 {
        let mut run = home.run(&format!("{JOB} --jobs 3 --attempts 100"), script);
        // Every other kill falls into the start, and the rest into the work, however slow the machine is.
        let is_due = || {
            round % 2 == 0
                || done == 60
                || home.outputs().keys().filter(|name| !name.starts_with('.')).count() > done
        };
        until("a new output", async || is_due().then_some(())).await;
        tokio::time::sleep(Duration::from_millis(dice.u64(..150))).await;
        run.kill();
        done = check(false);
    }
    home.run(JOB, script).succeeds().await;
    assert_eq!(check(true), 60);
}

#[tokio::test]
async fn an_input_that_kills_the_run_is_set_aside_alone() {
    let home = Home::with_inputs(20);
    let script = r#"[ "$ALLOT_PART" = 05 ] && kill -9 $PPID; sleep 0.05; cat; echo"#;
    for deaths in 0.. {
        let mut run = home.run("run q --files in/* --jobs 3 --keep-going", script);
        if run.exits().await.code().is_some() {
            assert_has(&run.fails().await, "failed: 05\n    its replica died under it");
            assert_eq!(run.stdout().lines().count(), 19);
            break;
        }
        assert!(deaths < 6);
    }
}

#[tokio::test]
async fn outputs_are_printed_once_in_the_order_of_the_names() {
    let home = Home::with_inputs(3);
    home.write("in/01 is empty", "");
    // The first ends last.
    let script = r#"[ "$ALLOT_PART" = 00 ] && until [ -e 02 ]; do sleep 0.02; done; touch "$ALLOT_PART"; cat; echo"#;
    for _ in 0..2 {
        let printed = home.run("run q --files in/* --jobs 2", script).succeeds().await;
        assert_eq!(printed, "input 0\ninput 1\n\ninput 2\n");
    }
    let endless = home.run("run r --files in/00 --attempts 1", "yes").fails().await;
    assert_has(&endless, "With --output-dir it may have any size");
}

#[tokio::test]
async fn odd_names_work_or_are_refused_by_name_and_never_become_code() {
    let (home, names) = (
        Home::with_inputs(0),
        ["a b", "line\nbreak", "-rf", "日本語", "$(touch pwned)", "';touch pwned;'", "{}"],
    );
    names.iter().for_each(|name| home.write(&format!("in/{name}"), name));
    Process::spawn(&mut home.command(&format!("{JOB} -- cat {{}}"))).succeeds().await;
    assert!(names.iter().all(|&name| home.outputs()[name] == name) && home.outputs().len() == 7);
    assert_has(
        &home.run("run r --files in/*", "cat '{}'").fails().await,
        "touch pwned)\" could be taken for code",
    );
    assert!(!home.path("pwned").exists());

    fs::write(home.path("in").join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    assert_has(&home.run(JOB, "cat").fails().await, r#"in/caf\xE9" is not UTF-8"#);
}

#[tokio::test]
async fn a_command_may_write_its_output_itself_and_outputs_are_no_inputs() {
    let home = Home::with_inputs(0);
    home.write("a.tar.gz", "a");
    let script = r#"echo chatter; case "$ALLOT_OUTPUT" in *.tar.gz) cp "$ALLOT_PATH" "$ALLOT_OUTPUT";; esac"#;
    for _ in 0..2 {
        home.run("run q --files ** --output-dir out --state state", script).succeeds().await;
        assert_eq!(Vec::from_iter(home.outputs()), [("a.tar.gz".into(), "a".into())]);
    }
    assert_has(
        &home.run("run r --files *.gz --output-dir .", "cat").fails().await,
        "a folder of their own",
    );
}

#[tokio::test]
async fn mistakes_are_refused_before_there_is_a_record() {
    let home = Home::with_inputs(1);
    home.write("plain", "");
    for (arguments, cause) in [
        ("--files in/*.csv -- cat", "no file matches \"in/*.csv\""),
        ("--files in/* -- ./missing.sh", "cannot run \"./missing.sh\": there is no such program"),
        ("--files in/* -- ./plain", "it is not executable"),
        ("--files in/* --output-dir plain -- cat", "cannot make the folder plain"),
        ("--files in/* --replicas 2 -- cat", "needs a cluster"),
        ("--dir in -- cat", "pass --files \"in/**\" in place of --dir"),
    ] {
        assert_has(
            &Process::spawn(&mut home.command(&format!("run q {arguments}"))).fails().await,
            cause,
        );
    }
    assert!(!home.path(".allot").exists());
}

#[tokio::test]
async fn a_second_run_of_one_job_says_why_not_and_a_stopped_one_goes_on() {
    let home = Home::with_inputs(2);
    let script =
        r#"[ "$ALLOT_PART" = 00 ] || [ -e go ] || { echo $$ > pid; exec sleep 600; }; cat"#;
    let mut first = home.run(JOB, script);
    let command = take_pid(&home.path("pid")).await;
    until("an output", async || home.outputs().remove("00")).await;
    assert_has(&home.run(JOB, script).fails().await, "another `allot run` is at work on job \"q\"");
    home.run("run ../other --files in/*", "cat").succeeds().await;
    first.signal(Signal::TERM);
    assert_eq!(first.exits().await.code(), Some(143));
    assert_has(&first.stderr(), "Run it again to go on");
    dies(command).await;
    home.write("go", "");
    let mut last = home.run(JOB, script);
    last.succeeds().await;
    assert_has(&last.stderr(), "1 done, 1 kept");
    assert!(!home.path("other").exists());
}

#[tokio::test]
async fn a_full_disk_stops_the_run_with_its_cause_and_charges_no_input() {
    let home = Home::with_inputs(3);
    let script = r#"
        mkdir small && mount -t tmpfs -o size=600k small small
        job() { allot run q --files 'in/*' --jobs 1 --attempts 1 "$@" -- head -c 400000 /dev/zero; echo "status $?"; }
        job --output-dir small/out; ls -A small/out
        job --output-dir small/out --state small/state
        mount -o remount,size=50m small
        job --output-dir small/out; ls -A small/out | wc -l"#;
    let mut sandbox = Command::new("unshare");
    sandbox.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]);
    let mut runs = Process::spawn(
        sandbox
            .current_dir(home.path(""))
            .env("PATH", path_with_allot())
            .env_remove("ALLOT_ENDPOINTS"),
    );
    assert_eq!(runs.succeeds().await, "status 1\n00\nstatus 1\nstatus 0\n3\n");
    assert_eq!(runs.stderr().matches("No space left on device").count(), 2, "{}", runs.stderr());
    assert!(!runs.stderr().contains("failed:"), "{}", runs.stderr());
}

#[tokio::test]
async fn parquet_files_may_be_cut_and_no_output_of_another_cut_stays() {
    let home = Home::with_inputs(0);
    let job = || {
        home.run(
            "run q --dir in --task-marks 2 --output-dir in/out",
            "printf $ALLOT_BEGIN$ALLOT_END",
        )
    };
    write_parquet(&home.path("in/t.parquet"), 0..30);
    job().succeeds().await;
    let names = || {
        Vec::from_iter(fs::read_dir(home.path("in/out")).unwrap().map(|it| it.unwrap().file_name()))
    };
    assert_eq!(fs::read_to_string(home.path("in/out/t.parquet.2-3")).unwrap(), "23");
    assert_eq!(names().len(), 2);
    write_parquet(&home.path("in/t.parquet"), 0..20);
    job().succeeds().await;
    assert_eq!(names(), ["t.parquet"]);
}

#[tokio::test]
async fn a_parquet_file_counts_by_all_its_bytes_and_a_damaged_one_fails_alone() {
    let home = Home::with_inputs(0);
    let job =
        || home.run("run q --dir in --keep-going --attempts 1", r#"echo "$ALLOT_PART" >> ran"#);
    write_parquet(&home.path("in/t.parquet"), 0..10);
    home.write("in/cut.parquet", "PAR1");
    for _ in 0..2 {
        assert_has(&job().fails().await, "cut.parquet: it has no Parquet footer");
        assert_eq!(home.take_runs(), ["t.parquet"]);
        let mut bytes = fs::read(home.path("in/t.parquet")).unwrap();
        bytes[30] ^= 1;
        fs::write(home.path("in/t.parquet"), bytes).unwrap();
    }
}

#[tokio::test]
async fn no_output_replaces_an_input_through_a_link() {
    let home = Home::with_inputs(1);
    home.write("out/only copy", "kept");
    home.write("in/sub/a", "kept");
    std::os::unix::fs::symlink("../out/only copy", home.path("in/only copy")).unwrap();
    std::os::unix::fs::symlink("../in/sub", home.path("out/sub")).unwrap();
    let summary = home
        .run(
            "run q --files in/00 in/only* in/s*/a --output-dir out --keep-going --attempts 1",
            "echo lost",
        )
        .fails()
        .await;
    assert_has(&summary, "1 done, 0 kept, 2 failed");
    assert_has(&summary, "its output would replace an input");
    assert_eq!(
        ["out/only copy", "in/sub/a"].map(|name| fs::read_to_string(home.path(name)).unwrap()),
        ["kept"; 2]
    );
}

#[tokio::test]
async fn an_attempt_that_another_job_of_the_same_name_sweeps_away_is_made_again() {
    for target in ["/dev/stdout", "$ALLOT_OUTPUT"] {
        let home = Home::with_inputs(2);
        let script = format!(
            "head -c 1000000 /dev/zero > {target}; echo $$ > pid; until [ -e go ]; do sleep 0.02; done"
        );
        let mut first = home.run("run q --files in/00 --output-dir out", &script);
        take_pid(&home.path("pid")).await;
        home.run("run q --files in/01 --output-dir out --state other", "cat").succeeds().await;
        home.write("go", "");
        first.succeeds().await;
        assert_eq!(home.outputs()["00"].len(), 1_000_000);
    }
}

#[tokio::test]
async fn an_input_that_is_the_program_and_cannot_start_fails_alone() {
    let home = Home::with_inputs(1);
    std::os::unix::fs::symlink("/bin/true", home.path("in/01")).unwrap();
    let mut run =
        Process::spawn(&mut home.command("run q --files in/* --keep-going --attempts 1 -- {}"));
    assert_has(&run.fails().await, "1 done, 0 kept, 1 failed");
}

#[tokio::test]
async fn a_damaged_record_is_an_error_that_names_the_way_out() {
    let home = Home::with_inputs(3);
    home.run(JOB, "cat").succeeds().await;
    fs::remove_file(home.path(".allot/q/record/db/CURRENT")).unwrap();
    for _ in 0..2 {
        assert_has(&home.run(JOB, "cat").fails().await, "pass --fresh");
    }
    home.run(&format!("{JOB} --fresh"), "cat").succeeds().await;
}
