//! Delta, Iceberg and Hudi tables, and lists of files.

use std::fs;
use std::process::Command;

use allot_client::ScanOptions;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const LIVE_TOTALS: (u64, i64) = (1800, 1800 * 1799 / 2);

async fn lake_with_tables() -> (Lake, Cluster) {
    let (lake, cluster) = Lake::with_cluster().await;
    Process::spawn(&mut script(&lake, "tests/python/make_tables.py")).succeeds().await;
    write_parquet(&lake.home.path("hudi/k=1/a.parquet"), 0..10);
    lake.home.write("hudi/.hoodie/hoodie.properties", "hoodie.table.name=t");
    for table in ["delta", "iceberg", "hudi"] {
        let files = walkdir::WalkDir::new(lake.home.path(table)).into_iter().map(Result::unwrap);
        let objects = files.filter(|file| file.file_type().is_file()).map(|file| {
            let name = file.path().strip_prefix(lake.home.path("")).unwrap().display();
            (format!("in {table}/{name}"), fs::read(file.path()).unwrap().into())
        });
        lake.store.put_all(objects).await;
    }
    (lake, cluster)
}

fn script(lake: &Lake, path: &str) -> Command {
    let mut command = python();
    lake.store
        .admit(&mut command)
        .env("AWS_ALLOW_HTTP", "true")
        .env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("PYICEBERG_CATALOG__DEFAULT__URI", "sqlite:///catalog.db");
    command.arg(format!("{ROOT}/{path}")).current_dir(lake.home.path(""));
    command
}

fn recipe(lake: &Lake, arguments: &[&str]) -> Process {
    Process::spawn(script(lake, "examples/tables/live_files.py").args(arguments))
}

#[tokio::test]
async fn a_folder_that_is_holds_or_lies_within_a_table_is_refused() {
    let (lake, _cluster) = lake_with_tables().await;
    for (table, within, format) in [
        ("delta", "k=a%20b", "a Delta"),
        ("iceberg", "data/k=a+b", "an Iceberg"),
        ("hudi", "k=1", "a Hudi"),
    ] {
        let above = format!("in {table}");
        fs::create_dir(lake.home.path(&above)).unwrap();
        fs::rename(lake.home.path(table), lake.home.path(&above).join(table)).unwrap();
        std::os::unix::fs::symlink(format!("{above}/{table}/{within}"), lake.home.path(table))
            .unwrap();
        let one_file =
            fs::read_dir(lake.home.path(table)).unwrap().next().unwrap().unwrap().file_name();
        let mut cases = vec![("--dir", table.to_owned())];
        for above in [above.clone(), format!("s3://lake/{above}")] {
            cases.extend([
                ("--dir", above.clone()),
                ("--dir", format!("{above}/{table}")),
                ("--dir", format!("{above}/{table}/{within}")),
                ("--files", format!("{above}/**/*.parquet")),
                ("--files", format!("{above}/{table}/{within}/*")),
                ("--files", format!("{above}/{table}/{within}/{}", one_file.display())),
            ]);
        }
        for (flag, place) in cases {
            let error = Process::spawn(lake.command("run q").args([flag, &place, "--", "true"]))
                .fails()
                .await;
            assert_has(&error, &format!("{above}/{table} is {format} table"));
            assert_has(&error, "--files @LIST");
        }
    }
}

#[tokio::test]
async fn a_table_beside_the_inputs_and_a_plain_folder_of_metadata_are_no_obstacle() {
    let lake = Lake::start().await;
    for name in [
        "in/a.txt",
        "in/metadata/b.txt",
        "in/metadata/b.txt.metadata.json",
        "in/t/_delta_log/0.json",
        "in/t/c.parquet",
        "in/t2/d.txt",
    ] {
        lake.home.write(name, "x");
        lake.store.put(name, "x").await;
    }
    for glob in ["in/**/*.txt", "s3://lake/in/**/*.txt"] {
        assert_eq!(lake.run(&format!("run q --files {glob}"), "cat").succeeds().await, "xxx");
    }
}

#[tokio::test]
async fn the_recipe_lists_the_live_files_or_says_why_they_are_not_the_table() {
    let (lake, cluster) = lake_with_tables().await;
    let (scan, mut worker) = lake.read(&cluster, "--dir delta --sum x").await;
    worker.fails().await;
    assert_has(&scan.report().await.unwrap().excuses[0].reason, "is a Delta table");

    let metadata = fs::read_to_string(lake.home.path("iceberg-metadata")).unwrap();
    for arguments in [
        &["delta", "delta"][..],
        &["delta", "s3://lake/in delta/delta"],
        &["iceberg", &metadata],
        &["iceberg", "n.iceberg", "--catalog", "default"],
    ] {
        lake.home.write("list", &recipe(&lake, arguments).succeeds().await);
        let (scan, mut worker) = lake.read(&cluster, "--files @list --sum x").await;
        worker.succeeds().await;
        assert_eq!(totals(&scan).await.unwrap(), LIVE_TOTALS, "{arguments:?}");
    }
    for (format, table, reason) in [
        ("delta", "delta-vectors", "it has deletion vectors"),
        ("delta", "delta-mapped", "it maps its columns"),
        ("iceberg", "n.iceberg-positions", "it has delete files"),
        ("iceberg", "n.iceberg-equality", "equality deletes"),
        ("iceberg", "n.iceberg-replaced", "its column 'x' has been renamed or replaced"),
    ] {
        let mut refused = recipe(&lake, &[format, table, "--catalog", "default"]);
        assert_has(&refused.fails().await, reason);
        assert_has(&refused.stderr(), "cannot be read as plain files");
        assert_eq!(refused.stdout(), "");
    }
}

#[tokio::test]
async fn lists_of_two_snapshots_never_add_up_and_a_resumed_scan_moves_to_the_later() {
    let cluster = Cluster::start().await;
    for (name, values) in [("kept", 0..10), ("old", 10..50), ("new", 10..20)] {
        write_parquet(&cluster.path(&format!("t/{name}")), values);
    }
    fs::write(cluster.path("1"), "# snapshot 1\nt/./kept\nt/./old\n").unwrap();
    fs::write(cluster.path("2"), "# snapshot 2\nt/./kept\nt/./new\n").unwrap();
    let work =
        |name, list| cluster.run(&format!("work q --replica {name} --files @{list} --sum x"));
    let mut scan = cluster.scan(2).await;
    let mut workers = [work("a", 1), work("b", 2)];
    assert_has(&totals(&scan).await.unwrap_err().to_string(), "(the table's snapshot)");
    for (list, rows, inherited) in [(1, 50, 0), (2, 20, 1)] {
        for worker in &mut workers {
            worker.exits().await;
        }
        scan = scan.resume(ScanOptions::unchanged(), &[]).await.unwrap();
        workers = [work("a", list), work("b", list)];
        assert_eq!(totals(&scan).await.unwrap(), (rows as u64, (0..rows).sum()));
        assert_eq!(scan.report().await.unwrap().summary.progress.inherited_tasks, inherited);
    }
}

#[tokio::test]
async fn a_list_is_taken_as_it_is_written_and_each_of_its_files_has_to_be_there() {
    let lake = Lake::start().await;
    ["in/*", "in/b"].iter().for_each(|name| lake.home.write(name, name));
    lake.store.put("in/c d", "object").await;
    let run = |list: &str| {
        lake.home.write("list", list);
        let mut command = lake.command("run q --files @- -- sh -c");
        // Its standard input is the list, and so cannot tell it to exit.
        let mut plain = Command::new(this_version());
        plain
            .args(command.arg(r#"echo "$ALLOT_PART $(cat)""#).get_args().skip(1))
            .current_dir(lake.home.path(""));
        lake.store.admit(&mut plain).env_remove("ALLOT_ENDPOINTS");
        Process::spawn_with(&mut plain, |it| {
            it.stdin(fs::File::open(lake.home.path("list")).unwrap())
        })
    };
    assert_eq!(
        run("./in/*\nin/*\ns3://lake/in/./c d\n").succeeds().await,
        "c d object\nin/* in/*\n"
    );
    for (list, error) in [
        ("", "names no file"),
        (
            "# snapshot t 1\nin/b\n# snapshot u 1\n# snapshot t 2",
            r#""t 1" and "t 2" are two snapshots"#,
        ),
        ("in/gone", "in/gone\": No such file"),
        ("s3://lake/gone", "s3://lake/gone\" does not exist"),
        ("in/b\nin", "is no regular file"),
        ("in/b\nin/./b", "would count twice"),
        ("in/b\nhdfs://x/y", "line 2: hdfs:// is not supported"),
    ] {
        assert_has(&run(list).fails().await, error);
    }
}
