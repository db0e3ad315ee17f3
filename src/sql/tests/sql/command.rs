//! `allot-sql query` with no cluster, and what it prints.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::fleet::{PROGRAM, figure, files_have_settled, numbers, write};
use crate::support::{Process, assert_has};

pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        write(&home.path("t/0.parquet"), &numbers(0..10));
        fs::create_dir(home.path("tmp")).unwrap();
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str, sql: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(["query", "--table", "t=t"]).args(arguments.split_whitespace()).arg(sql);
        command
            .env_remove("ALLOT_ENDPOINTS")
            .env("TMPDIR", self.0.path().join("tmp"))
            .current_dir(&self.0);
        command
    }

    pub fn query(&self, arguments: &str, sql: &str) -> Process {
        Process::spawn(&mut self.command(arguments, sql))
    }
}

#[tokio::test]
async fn each_format_tells_nulls_keeps_text_as_text_and_has_a_form_for_no_rows() {
    let home = Home::new();
    let sql = r#"select x, nullif(x, 1) as "a,b", 'say "' || chr(27) || '[2J"' as s, [x, null] as l, 1.50::decimal(3, 2) as d
                 from t where x = 1"#;
    let none = "select x, text from t where x < 0";
    for (format, sql, expected) in [
        ("csv", sql, "x,\"a,b\",s,l,d\n1,,\"say \"\"\u{1b}[2J\"\"\",\"[1, NULL]\",1.50\n"),
        ("csv", none, "x,text\n"),
        (
            "json",
            sql,
            "[{\"x\":1,\"a,b\":null,\"s\":\"say \\\"\\u001b[2J\\\"\",\"l\":[1,null],\"d\":1.50}]\n",
        ),
        ("json", none, "[]\n"),
        (
            "json",
            "select ['nan', 'inf', '-inf', '0.1', null]::float[] f",
            "[{\"f\":[\"NaN\",\"Infinity\",\"-Infinity\",0.1,null]}]\n",
        ),
        ("table", none, "+---+------+\n| x | text |\n+---+------+\n+---+------+\n"),
    ] {
        assert_eq!(home.query(&format!("--format {format}"), sql).succeeds().await, expected);
    }
    assert_has(
        &home.query("", sql).succeeds().await,
        r#"| 1 | NULL | say "\u{1b}[2J" | [1, NULL] | 1.50 |"#,
    );
    let error = home.query("--format json", "select * from t a, t b").fails().await;
    assert_has(&error, "two columns are named \"x\"");
    assert_eq!(fs::read_dir(home.path("tmp")).unwrap().count(), 0);
    assert!(!home.path(".allot").exists());
}

#[tokio::test]
async fn a_long_answer_is_one_csv_file_and_one_json_array() {
    let (home, sql) = (Home::new(), "select value from t, range(3000) order by 1");
    let csv = home.query("--format csv", sql).succeeds().await;
    assert_eq!((csv.lines().count(), csv.matches("value").count()), (30_001, 1));
    let json = home.query("--format json", sql).succeeds().await;
    assert_eq!(serde_json::from_str::<Vec<serde_json::Value>>(&json).unwrap().len(), 30_000);
    assert_eq!(home.query("", sql).succeeds().await.matches("| 2999 ").count(), 10);
}

#[tokio::test]
async fn a_query_is_read_from_a_file_as_editors_save_it() {
    let (home, text) =
        (Home::new(), "\u{feff}-- The total\r\nselect sum(x) as \"é\"\r\nfrom t;\r\n");
    let path = home.path("query.sql");
    for bytes in [
        text.as_bytes().to_vec(),
        text.replace('\n', "").into(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        fs::write(&path, bytes).unwrap();
        let file = fs::File::open(&path).unwrap();
        let mut query =
            Process::spawn_with(&mut home.command("--format csv", "-"), |it| it.stdin(file));
        assert_eq!(query.succeeds().await, "é\n45\n");
    }
    assert_eq!(home.query("--format csv", &text[3..]).succeeds().await, "é\n45\n");
}

#[tokio::test]
async fn alone_a_repeat_reads_only_new_files() {
    let (home, sql) = (Home::new(), "explain analyze select sum(x) from t");
    files_have_settled().await;
    home.query("--id ..", sql).succeeds().await;
    write(&home.path("t/1.parquet"), &numbers(0..3));
    let plan = home.query("--id ..", sql).succeeds().await;
    assert_eq!([figure(&plan, "earlier", "rows"), figure(&plan, "initiator", "rows")], [10, 3]);
}

#[tokio::test]
async fn alone_a_killed_query_leaves_its_id_free_for_any_other() {
    let home = Home::new();
    let (mut output, pipe) = std::io::pipe().unwrap();
    let mut command = home.command("--id q --format csv", "select * from t, range(100000)");
    let mut killed = Process::spawn_with(&mut command, |it| it.stdout(pipe));
    std::io::Read::read_exact(&mut output, &mut [0]).unwrap();
    killed.kill();
    let mut other = home.query("--id q --format csv", "select sum(x) s from t");
    assert_eq!(other.succeeds().await, "s\n45\n");
}

#[tokio::test]
async fn a_table_may_have_the_name_of_a_function() {
    let home = Home::new();
    let mut query = home.query("--format csv --table range=t", "select sum(x) s from range");
    assert_eq!(query.succeeds().await, "s\n45\n");
}

#[tokio::test]
async fn mistakes_are_named() {
    let home = Home::new();
    for (arguments, sql, expected) in [
        ("", "select y from t", "No field named y"),
        ("", "show tables", "`allot-sql replicas` lists the tables"),
        ("", "selec 1", "found: selec"),
        ("", "select 1; select 2", "single SQL statement"),
        ("", "select * from u", "there is no table \"u\" among [\"t\"]"),
        ("", "select * into u from t", "DDL not supported"),
        ("--table u=nowhere", "select * from u", "nowhere is not a folder"),
        ("--table t=t", "select * from t", "table \"t\" is given twice"),
        ("--id a/b", "select * from t", "the id \"a/b\" will not do"),
        ("--memory 1", "select * from t", "--memory must be at least"),
        ("--replicas 2", "select * from t", "--replicas needs a cluster"),
    ] {
        let mut query = home.query(arguments, sql);
        assert_has(&query.fails().await, expected);
        assert_eq!(query.stdout(), "");
    }
}
