//! Objects as inputs, on a real S3 server.

use std::collections::BTreeMap;
use std::fs;

use allot_client::ScanOptions;
use bytes::Bytes;
use rustix::process::Signal;

use crate::support::store::Fate;
use crate::support::*;

const ODD_NAMES: [&str; 8] =
    ["a b", " a ", "a%2Fb", "a+b=c&d", "日本語/é", "q?#[1]", "'$(x)\"<>", "~{x}^\\"];

fn parquet(values: std::ops::Range<i64>) -> Bytes {
    parquet_of(&Vec::from_iter(values), 10, 1).into()
}

#[tokio::test]
async fn a_folder_of_many_pages_has_its_own_parquet_objects_and_no_others() {
    let (lake, cluster) = Lake::with_cluster().await;
    let mut keys = Vec::from_iter((0..1100).map(|at| format!("t/day={}/{at}.parquet", at % 7)));
    keys.extend(ODD_NAMES.map(|name| format!("t/{name}.parquet")));
    keys.extend(
        ["t/_k=a%3Ab/000000_0", "t/k=__HIVE_DEFAULT_PARTITION__/A.PARQUET"].map(String::from),
    );
    let count = keys.len() as i64;
    lake.store.put_all(keys.into_iter().zip(0..).map(|(key, at)| (key, parquet(at..at + 1)))).await;
    for other in ["t2/a.parquet", "t.parquet", "t/_temporary/0/a.parquet", "t/.a.parquet"] {
        lake.store.put(other, parquet(0..5)).await;
    }
    for (key, text) in [("t/_SUCCESS", ""), ("t/notes", "text"), ("t/day=0_$folder$", "")] {
        lake.store.put(key, text).await;
    }
    for folder in ["t/", "t/day%3D1/", "t/empty/", "t/spark.parquet/"] {
        lake.store.request("PUT", &format!("/lake/{folder}"), "").await.unwrap();
    }
    let (scan, mut worker) = lake.read(&cluster, "--dir s3://lake/t --sum x").await;
    worker.succeeds().await;
    assert_eq!(totals(&scan).await.unwrap(), (count as u64, (0..count).sum()));
    assert_has(&worker.stderr(), r#"not Parquet count=1 first="s3://lake/t/notes""#);
}

#[tokio::test]
async fn any_key_reaches_the_command_as_a_file_and_names_its_output() {
    let lake = Lake::start().await;
    let names = ODD_NAMES.into_iter().chain(["deep/er/x"]);
    let mut inputs = BTreeMap::from_iter(names.map(|name| (name.to_owned(), format!("<{name}>"))));
    inputs.insert("empty".into(), String::new());
    lake.store
        .put_all(inputs.iter().map(|(name, text)| (format!("in/{name}"), text.clone().into())))
        .await;
    lake.store.put("in2/other", "no").await;
    lake.store.put("in/.hidden", "no").await;
    lake.store.request("PUT", "/lake/in/folder/", "").await.unwrap();

    let job = "run q --files s3://lake/in/** --output-dir s3://lake/out -- cat {}";
    for counts in ["10 done, 0 kept", "0 done, 10 kept"] {
        let mut run = Process::spawn(&mut lake.command(job));
        run.succeeds().await;
        assert_has(&run.stderr(), counts);
        assert_eq!((lake.outputs().await, lake.temporary_files()), (inputs.clone(), 0));
    }

    let script = r#"echo "$ALLOT_PART $ALLOT_URL ${ALLOT_PATH##*/} $(cat)""#;
    let mut one = lake.run("run one --files s3://lake/in/d*/*/x s3://lake/in/q?#[1]", script);
    let expected = "deep/er/x s3://lake/in/deep/er/x x <deep/er/x>\nq?#[1] s3://lake/in/q?#[1] q?#[1] <q?#[1]>\n";
    assert_eq!(one.succeeds().await, expected);
    let script = r#"echo "$ALLOT_PATH""#;
    let mut by_url = lake.run("run url --files s3://lake/in/a%* --no-download", script);
    assert_eq!(by_url.succeeds().await, "s3://lake/in/a%2Fb\n");

    for (arguments, error) in [
        ("--files s3://lake/in", r#"is a folder. For all objects in it, give "s3://lake/in/**""#),
        ("--files s3://lake/in/a%* --no-download --attempts 1", "read its standard input"),
        (
            "--files s3://lake/in/** s3://lake/out/deep/er/* --output-dir s3://lake/out",
            "would replace the input",
        ),
        ("--files s3://lake/in/*.gz", "no object matches"),
        ("--files s3://lake/in/* --output-dir s3://lake/in/", "a folder of their own"),
        ("--files s3://lake/in/a* s3://lake/*/a%*", "would count twice"),
    ] {
        assert_has(&lake.run(&format!("run no {arguments}"), "cat").fails().await, error);
    }
    for _ in 0..2 {
        let mut run =
            lake.run("run below --files s3://lake/in2/** --output-dir s3://lake/in2/out", "cat");
        run.succeeds().await;
        assert_has(&run.stderr(), "of 1 input");
    }
}

#[tokio::test]
async fn an_object_that_changes_after_the_listing_is_committed_neither_as_it_was_nor_as_empty() {
    let (lake, cluster) = Lake::with_cluster().await;
    let client = cluster.client().await;
    let readers = ["--sum x", "", "-- cat", "--no-download -- true"];
    for (number, reader) in readers.into_iter().enumerate() {
        for name in ["kept", "replaced", "shortened", "deleted"] {
            lake.store.put(&format!("t/{name}"), parquet_of(&[1, 2, 9], 10, 1)).await;
        }
        let id = number.to_string();
        let scan =
            client.start_scan(&id, ScanOptions::new(2).keep_going(true).attempts(1)).await.unwrap();
        let source =
            if reader.contains("-- ") { "--files s3://lake/t/*" } else { "--dir s3://lake/t" };
        let mut worker =
            Process::spawn(&mut lake.command(&format!("work {id} --replica a {source} {reader}")));
        report_when(&scan, |report| report.replicas.iter().any(|it| it.gathered)).await;

        // It has the same size and footer.
        lake.store.put("t/replaced", parquet_of(&[1, 8, 9], 10, 1)).await;
        lake.store.put("t/shortened", "").await;
        lake.store.delete("t/deleted").await;
        let _idle = join_with(&scan, one_at_a_time("b"), Vec::new()).await.unwrap();
        worker.fails().await;
        let report = scan.report().await.unwrap();
        let mut failed = Vec::from_iter(report.failed_tasks.iter().map(|task| {
            (
                &*task.part,
                task.error.rsplit(": ").next().unwrap().trim_end_matches(" since it was listed"),
            )
        }));
        failed.sort();
        let expected = [
            ("deleted", "it has been deleted"),
            ("replaced", "it has changed"),
            ("shortened", "it has changed"),
        ];
        assert_eq!(
            (&failed[..], report.summary.progress.committed_tasks),
            (&expected[..], 1),
            "{reader}"
        );
    }
}

#[tokio::test]
async fn an_object_that_is_replaced_under_its_command_is_done_again_by_the_next_run() {
    let lake = Lake::start().await;
    lake.store.put("in/a", "old").await;
    let run = || {
        lake.run(
            "run q --files s3://lake/in/* --attempts 1",
            "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; cat",
        )
    };
    let mut first = run();
    take_pid(&lake.home.path("pid")).await;
    lake.store.put("in/a", "new").await;
    lake.home.write("go", "");
    assert_has(&first.fails().await, "it has changed since it was listed");
    assert_eq!((first.stdout(), run().succeeds().await), ("".into(), "new".into()));
}

#[tokio::test]
async fn only_the_column_is_fetched_from_row_groups_of_any_number_and_size() {
    let (lake, cluster) = Lake::with_cluster().await;
    for (folder, rows, group_rows, columns) in
        [("wide", 100_000, 10_000, 20), ("huge", 3_000_000, usize::MAX, 2), ("none", 0, 1, 1)]
    {
        let file = parquet_of(&Vec::from_iter(0..rows), group_rows, columns);
        lake.store.put(&format!("{folder}/a.parquet"), file).await;
        let (scan, mut worker) =
            lake.read(&cluster, &format!("--dir s3://lake/{folder} --sum x")).await;
        worker.succeeds().await;
        assert_eq!(totals(&scan).await.unwrap(), (rows as u64, (0..rows).sum()), "{folder}");
        let (fetched, column) = (lake.store.front.take_answered_bytes(), 8 * rows as u64);
        assert!((column..column + 64_000).contains(&fetched), "{folder}: {fetched}");
    }
}

#[tokio::test]
async fn forty_thousand_row_groups_take_few_requests() {
    let (lake, cluster) = Lake::with_cluster().await;
    // The Rust writer stops at 32,767.
    let script = "import pyarrow as a, pyarrow.parquet as p; \
        p.write_table(a.table({'x': range(40000), 'y': range(40000)}), 'many', row_group_size=1)";
    Process::spawn(python().args(["-c", script]).current_dir(lake.home.path(""))).succeeds().await;
    lake.store.put("t/a.parquet", fs::read(lake.home.path("many")).unwrap()).await;
    let mut requests = 0..100;
    lake.store
        .front
        .set_rule(move |_| requests.next().map_or(Fate::Refuse(400, "TooMany"), |_| Fate::Pass));
    let (scan, mut worker) = lake.read(&cluster, "--dir s3://lake/t --sum x").await;
    worker.succeeds().await;
    assert_eq!(totals(&scan).await.unwrap(), (40_000, (0..40_000).sum()));
}

#[tokio::test]
async fn a_command_for_some_row_groups_gets_a_copy_with_only_those() {
    let lake = Lake::start().await;
    let file = parquet_of(&Vec::from_iter(0..400_000), 50_000, 1);
    lake.store.put("t/a.parquet", file.clone()).await;
    let script = "import os, sys, pyarrow.parquet as p; \
        marks = range(int(os.environ['ALLOT_BEGIN']), int(os.environ['ALLOT_END'])); \
        print(sum(p.ParquetFile(os.environ['ALLOT_PATH']).read_row_groups(marks)['x'].to_pylist()))";
    let mut run = lake.command("run q --files s3://lake/t/* --task-marks 3 --");
    let sums =
        Process::spawn(run.arg(python().get_program()).args(["-c", script])).succeeds().await;
    let expected =
        [0..150_000, 150_000..300_000, 300_000..400_000].map(|it| format!("{}\n", it.sum::<i64>()));
    assert_eq!(sums, expected.concat());
    assert!(lake.store.front.take_answered_bytes() < file.len() as u64 + 64_000);
}

#[tokio::test]
async fn each_kind_of_checksum_catches_what_the_manual_says() {
    let (lake, cluster) = Lake::with_cluster().await;
    let (before, edited) = (parquet_of(&[1, 2, 9], 10, 1), parquet_of(&[1, 8, 9], 10, 1));
    fs::create_dir(lake.home.path("t")).unwrap();
    let write = async |bytes: &Vec<u8>| {
        fs::write(lake.home.path("t/a.parquet"), bytes).unwrap();
        lake.store.put("t/a.parquet", bytes.clone()).await;
    };
    for (source, sum_after_the_edit) in [
        ("--dir t", 12),
        ("--dir t --hash-contents", 18),
        ("--dir s3://lake/t", 18),
        ("--dir s3://lake/t --hash-contents", 18),
    ] {
        write(&before).await;
        let (scan, mut worker) = lake.read(&cluster, &format!("{source} --sum x")).await;
        worker.succeeds().await;
        write(&edited).await;
        let scan = scan.resume(ScanOptions::unchanged(), &[]).await.unwrap();
        let work = format!("work {} --replica a {source} --sum x", scan.id());
        Process::spawn(&mut lake.command(&work)).succeeds().await;
        assert_eq!(totals(&scan).await.unwrap(), (3, sum_after_the_edit), "{source}");
    }

    let client = cluster.client().await;
    for (id, flag, expected) in [("plain", "", None), ("hashed", "--hash-contents", Some((3, 18)))]
    {
        let scan = client.start_scan(id, ScanOptions::new(2)).await.unwrap();
        let _workers = [("a", "t"), ("b", "s3://lake/t")].map(|(name, dir)| {
            Process::spawn(
                &mut lake
                    .command(&format!("work {id} --replica {name} --dir {dir} --sum x {flag}")),
            )
        });
        assert_eq!(totals(&scan).await.ok(), expected, "a file and its copy in a bucket, {id}");
    }
}

#[tokio::test]
async fn a_run_fetches_an_object_for_its_hash_once_and_removes_the_copies_of_a_killed_run() {
    let lake = Lake::start().await;
    lake.store.put("in/a", vec![b'x'; 1 << 20]).await;
    let run = || {
        lake.run(
            "run q --files s3://lake/in/* --hash-contents --lease 1s",
            "[ -e go ] || { echo $$ > pid; sleep 600; }; wc -c",
        )
    };
    let mut killed = run();
    take_pid(&lake.home.path("pid")).await;
    killed.signal(Signal::KILL);
    killed.exits().await;
    assert_eq!((lake.store.front.take_answered_bytes() >> 20, lake.temporary_files()), (2, 1));
    lake.home.write("go", "");
    for fetched_mib in [1, 0] {
        assert_eq!(run().succeeds().await, "1048576\n");
        assert_eq!(
            (lake.store.front.take_answered_bytes() >> 20, lake.temporary_files()),
            (fetched_mib, 0)
        );
    }
}

/// Google's store speaks S3's XML, so MinIO can stand in for all but its signing.
#[tokio::test]
async fn a_gs_url_reaches_the_store_that_googles_variables_name() {
    let lake = Lake::start().await;
    let policy = r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*",
        "Action": "s3:*", "Resource": ["arn:aws:s3:::lake", "arn:aws:s3:::lake/*"]}]}"#;
    lake.store.request("PUT", "/lake?policy=", policy).await.unwrap();
    lake.store.put("in/a b/c", "text").await;
    let account = serde_json::json!({
        "gcs_base_url": format!("http://{}", lake.store.front.address), "disable_oauth": true,
        "client_email": "", "private_key": "", "private_key_id": "",
    });
    let mut run = lake.command("run q --files gs://lake/in/** --output-dir gs://lake/out -- cat");
    run.env("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string()).env("GOOGLE_SKIP_SIGNATURE", "true");
    Process::spawn(run.env("AWS_SECRET_ACCESS_KEY", "wrong")).succeeds().await;
    assert_eq!(lake.outputs().await, [("a b/c".into(), "text".into())].into());
}
