//! `allot run` on several machines, through a cluster.

use std::fs;

use allot_client::ScanState;

use crate::support::*;

const JOB: &str = "run q --files in/* --output-dir out --jobs 1 --lease 2s";
/// Each waits until the file `go` is there.
const GATED: &str = r#"echo "$ALLOT_PART" >> ran; until [ -e go ]; do sleep 0.02; done; cat"#;

async fn has_begun(home: &Home, tasks: usize) {
    let count = || fs::read_to_string(home.path("ran")).unwrap_or_default().lines().count();
    until("tasks to begin", async || (count() >= tasks).then_some(())).await;
}

#[tokio::test]
async fn two_runs_in_one_folder_share_the_job_and_run_nothing_twice() {
    let cluster = Cluster::start().await;
    let home = Home::with_inputs(20).on(&cluster);
    for round in ["first", "second"] {
        (0..20).for_each(|input| home.write(&format!("in/{input:02}"), round));
        let mut runs = [home.run(JOB, GATED), home.run(JOB, GATED)];
        has_begun(&home, 2).await;
        assert_has(
            &home.run(&format!("{JOB} --keep-going"), GATED).fails().await,
            "give every run the same",
        );
        assert_has(
            &home.run("work q --replica w --files in/*", "echo").fails().await,
            "is a job of `allot run`",
        );
        assert_has(&home.run(&format!("{JOB} --fresh"), GATED).fails().await, "others are at work");
        home.write("go", "");
        for run in &mut runs {
            run.succeeds().await;
        }
        assert_eq!(home.take_runs().len(), 20);
        assert_eq!(Vec::from_iter(home.outputs().into_values()), [round; 20]);
        fs::remove_file(home.path("go")).unwrap();
    }
    home.run(&format!("{JOB} --fresh"), "echo new").succeeds().await;
    assert_eq!(home.outputs()["19"], "new\n");
}

#[tokio::test]
async fn a_machine_with_other_files_is_refused_unless_the_machines_are_counted() {
    let cluster = Cluster::start().await;
    let [one, other] = [2, 3].map(|inputs| Home::with_inputs(inputs).on(&cluster));
    let mut first = one.run(JOB, GATED);
    has_begun(&one, 1).await;
    other.write("go", "");
    let refusal = other.run(JOB, GATED).fails().await;
    assert_has(&refusal, "1 of the files here are not in job \"q\"");
    assert_has(&refusal, "--replicas");
    one.write("go", "");
    first.succeeds().await;

    one.write("in/own", "!");
    let mut runs = [&one, &other].map(|home| home.run("run r --files in/* --replicas 2", "cat"));
    for run in &mut runs {
        assert_eq!(run.succeeds().await, "input 0input 1input 2!");
    }

    // A restart, however it spells its glob, does not stand in for the other machine.
    let counted = |home: &Home, glob| {
        home.run(&format!("run s --files {glob} --replicas 2 --output-dir own"), "cat")
    };
    for glob in ["in/*", "./in/*"] {
        counted(&one, glob).says("waiting for 1 of 2 replicas").await;
    }
    for _ in 0..2 {
        for mut run in [counted(&one, "in/*"), counted(&other, "in/*")] {
            run.succeeds().await;
        }
    }
    let made = [one, other].map(|home| fs::read_dir(home.path("own")).unwrap().count());
    assert_eq!(made[0] + made[1], 4);
}

#[tokio::test]
async fn a_rerun_after_a_kill_takes_up_the_files_as_they_are_now() {
    let cluster = Cluster::start().await;
    for (id, is_added) in [("q", true), ("r", false)] {
        let (home, job) =
            (Home::with_inputs(3).on(&cluster), JOB.replace(" q ", &format!(" {id} ")));
        let mut killed = home.run(&job, GATED);
        has_begun(&home, 1).await;
        killed.kill();
        match is_added {
            true => home.write("in/new", ""),
            false => fs::remove_file(home.path("in/00")).unwrap(),
        }
        home.write("go", "");
        for mut run in [home.run(&job, GATED), home.run(&job, GATED)] {
            run.succeeds().await;
        }
        assert_eq!(home.outputs().len(), if is_added { 4 } else { 2 });
    }
}

#[tokio::test]
async fn a_quick_rerun_does_not_print_the_output_of_an_input_that_was_deleted() {
    let cluster = Cluster::start().await;
    let home = Home::with_inputs(2).on(&cluster);
    let job = || {
        home.run(
            "run q --files in/* --jobs 1 --lease 2s",
            &format!(r#"[ "$ALLOT_PART" = 00 ] && exec cat; {GATED}"#),
        )
    };
    job().says("input 0").await;
    fs::remove_file(home.path("in/00")).unwrap();
    home.write("go", "");
    assert_eq!(job().succeeds().await, "input 1");
}

#[tokio::test]
async fn outputs_that_are_not_in_this_folder_are_no_success() {
    let cluster = Cluster::start().await;
    let [one, other] = [2, 2].map(|inputs| Home::with_inputs(inputs).on(&cluster));
    let mut runs = Vec::new();
    for home in [&one, &other] {
        runs.push(home.run(JOB, GATED));
        has_begun(home, 1).await;
    }
    [&one, &other].iter().for_each(|home| home.write("go", ""));
    for run in &mut runs {
        assert_has(&run.fails().await, "must share --output-dir");
    }
    one.run(JOB, GATED).succeeds().await;
    assert_eq!(one.outputs().len(), 2);
}

#[tokio::test]
async fn a_scan_that_is_no_job_is_left_alone() {
    let cluster = Cluster::start().await;
    let (scan, home) = (cluster.scan(1).await, Home::with_inputs(1).on(&cluster));
    assert_has(&home.run(&format!("{JOB} --fresh"), "cat").fails().await, "Choose another name");
    assert_eq!(scan.report().await.unwrap().summary.state, ScanState::Gathering);
}
