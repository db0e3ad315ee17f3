//! Generated queries, against DataFusion alone over the same rows in memory.
//!
//! `ALLOT_SQL_SEEDS=100..5000 make test ARGS='--test sql generated'` tries more.

use std::ops::Range;
use std::sync::Arc;

use allot_sql::QueryOptions;
use datafusion::arrow::array::{
    Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringViewArray,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;

use crate::fleet::{Fleet, write_in_groups};
use crate::support::soon;

const TABLES: [&str; 3] = ["big", "small", "empty"];
const COLUMNS: &str = "id, k, s, d, f, day, p";
const TEXTS: [&str; 6] = [
    "",
    "a",
    "b",
    "é",
    "a text that is too long to lie within its view",
    "another long text, 'quoted'",
];

/// `p` comes last, and is the name of a folder. Floats are such that their sums are exact in any order.
fn rows(rng: &mut Rng, ids: Range<i64>, p: Option<&str>) -> RecordBatch {
    let count = ids.clone().count();
    // In some files a column is all NULL, and in some never.
    let mut column = |values: Range<i32>| {
        let nulls = rng.choice([0.0, 0.2, 0.2, 1.0]).unwrap();
        Vec::from_iter((0..count).map(|_| (rng.f32() >= nulls).then(|| rng.i32(values.clone()))))
    };
    let texts = column(0..TEXTS.len() as i32).into_iter().map(|at| Some(TEXTS[at? as usize]));
    let decimals =
        Decimal128Array::from_iter(column(-5000..5000).into_iter().map(|it| it.map(i128::from)));
    let floats = column(-40..40).into_iter().map(|it| Some(f64::from(it?) / 4.0));
    RecordBatch::try_from_iter_with_nullable([
        ("id", Arc::new(Int64Array::from_iter_values(ids)) as _, false),
        ("k", Arc::new(Int32Array::from(column(0..8))) as _, true),
        ("s", Arc::new(StringViewArray::from_iter(texts)) as _, true),
        ("d", Arc::new(decimals.with_precision_and_scale(12, 2).unwrap()) as _, true),
        ("f", Arc::new(Float64Array::from_iter(floats)) as _, true),
        ("day", Arc::new(Date32Array::from(column(20_000..20_010))) as _, true),
        ("p", Arc::new(StringViewArray::from(vec![p; count])) as _, true),
    ])
    .unwrap()
}

/// Returns DataFusion alone, with the same tables.
fn share_out(fleet: &Fleet) -> SessionContext {
    let (mut rng, alone) = (Rng::with_seed(1), SessionContext::new());
    for (table, files, file_rows) in [("big", 8, 90), ("small", 3, 5), ("empty", 2, 0)] {
        let mut all = Vec::new();
        for file in 0..files {
            let p = [Some("x"), Some("y"), None][file as usize % 3];
            let rows = rows(&mut rng, file * file_rows..(file + 1) * file_rows, p);
            let folder = p.unwrap_or("__HIVE_DEFAULT_PARTITION__");
            for replica in ["abc", "a", "bc", "c", "ab"][file as usize % 5].chars() {
                let path =
                    fleet.cluster.path(&format!("{replica}/{table}/p={folder}/{file}.parquet"));
                write_in_groups(&path, &rows.project(&[0, 1, 2, 3, 4, 5]).unwrap(), 40);
            }
            all.push(rows);
        }
        alone.register_batch(table, concat_batches(&all[0].schema(), &all).unwrap()).unwrap();
    }
    alone
}

struct Generator(Rng);

impl Generator {
    fn one_of(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn condition(&mut self, depth: u32) -> String {
        let sign = self.one_of(&["<", "<=", "=", "<>", ">", ">="]);
        let not = self.one_of(&["", "not"]);
        match self.0.u32(..if depth == 0 { 9 } else { 14 }) {
            0 | 1 => format!("r.id {sign} {}", self.0.i32(-10..800)),
            2 => format!("r.k {sign} {}", self.0.i32(0..9)),
            3 => format!("r.{} is {not} null", self.one_of(&["k", "s", "d", "p", "day"])),
            4 => format!("r.p {sign} '{}'", self.one_of(&["x", "y", "z"])),
            5 => format!("r.d {not} between {}.25 and {}", self.0.i32(-50..10), self.0.i32(0..50)),
            6 => format!("r.s {not} like '{}'", self.one_of(&["a%", "%long%", "_", ""])),
            7 => format!("r.k {not} in (1, {}, {})", self.0.i32(0..9), self.one_of(&["3", "null"])),
            8 => format!("r.day {sign} date '2024-10-0{}'", self.0.i32(3..10)),
            9 => format!("({} and {})", self.condition(depth - 1), self.condition(depth - 1)),
            10 => format!("{not} ({} or {})", self.condition(depth - 1), self.condition(depth - 1)),
            _ => format!(
                "r.f {sign} (select {}(f) from {} q)",
                self.one_of(&["avg", "max"]),
                self.relation(depth - 1)
            ),
        }
    }

    fn order(&mut self) -> String {
        let first = self.one_of(&["id", "k", "s", "d", "day", "p"]);
        let rest = Vec::from_iter(COLUMNS.split(", ").filter(|&column| column != first)).join(", ");
        format!("{first} {}, {rest}", self.one_of(&["", "desc", "nulls first", "desc nulls last"]))
    }

    fn limit(&mut self) -> String {
        format!(
            "limit {} offset {}",
            self.one_of(&["0", "1", "7", "100"]),
            self.one_of(&["0", "0", "3", "50"])
        )
    }

    /// Each has the columns of a table, so that any can stand within any other.
    fn relation(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self
                .one_of(&["big", "big", "big", "big", "big", "small", "small", "empty"])
                .into();
        }
        let (inner, not) = (self.relation(depth - 1), self.one_of(&["", "not"]));
        let other_depth = self.0.u32(..depth);
        let query = match self.0.u32(..11) {
            0..=2 => format!("select * from {inner} r where {}", self.condition(depth)),
            3 | 4 => {
                let kind = self.one_of(&["", "", "left", "right", "full"]);
                let (other, on) = match self.0.bool() {
                    true => (
                        "small".into(),
                        self.one_of(&[
                            "r.k = o.k",
                            "r.s = o.s and r.d < o.d",
                            "r.k is not distinct from o.k",
                        ]),
                    ),
                    false => (
                        self.relation(other_depth),
                        self.one_of(&["r.id = o.id", "r.id = o.id + 3"]),
                    ),
                };
                format!(
                    "select r.id, o.k, r.s, o.d, r.f, o.day, r.p from {inner} r {kind} join {other} o on {on}"
                )
            }
            5 => {
                let operator = self.one_of(&["union all", "union", "except", "intersect"]);
                format!(
                    "select * from {inner} r {operator} select * from {} o",
                    self.relation(other_depth)
                )
            }
            6 => format!("select * from {inner} r order by {} {}", self.order(), self.limit()),
            7 => {
                let other = self.relation(other_depth);
                match self.0.bool() {
                    true => format!(
                        "select * from {inner} r where k {not} in (select k from {other} o)"
                    ),
                    false => format!(
                        "select * from {inner} r where {not} exists (select 1 from {other} o where o.id = r.k)"
                    ),
                }
            }
            8 => format!(
                "select distinct id / 50 as id, k % 3 as k, upper(s) as s, abs(d) as d, 0.5 as f, day, p from {inner} r"
            ),
            9 => format!(
                "select rank() over (partition by k order by day)::bigint as id, k, s, d, sum(f) over (partition by p) as f, day, p from {inner} r"
            ),
            _ => format!(
                "select min(id) as id, k, s, max(d) as d, sum(f) as f, min(day) as day, p from {inner} r group by k, s, p"
            ),
        };
        format!("({query})")
    }

    /// Also says whether the order of its rows is defined.
    fn query(&mut self) -> (String, bool) {
        let depth = self.0.u32(..4);
        let from = self.relation(depth);
        let aggregates = [0; 3].map(|_| {
            self.one_of(&[
                "count(*)",
                "count(s)",
                "sum(d)",
                "avg(d)",
                "avg(f)",
                "min(s)",
                "max(day)",
                "min(id)",
                "count(distinct k)",
                "sum(distinct d)",
                "median(id)",
                "bool_or(k > 5)",
                "count(*) filter (where f > 0)",
                "array_sort(array_agg(s))",
                "array_agg(k order by k)",
                "first_value(d order by d desc)",
            ])
        });
        let aggregates = format!("{} a, {} b, {} c", aggregates[0], aggregates[1], aggregates[2]);
        let query = match self.0.u32(..11) {
            0 => format!("select * from {from} r"),
            10 => format!("select 1 from big {}", self.limit()),
            1 | 2 => {
                return (
                    format!("select * from {from} r order by {} {}", self.order(), self.limit()),
                    true,
                );
            }
            3 | 4 => format!("select {aggregates} from {from} r"),
            5 => format!(
                "select k, p, {aggregates} from {from} r where {} group by k, p",
                self.condition(0)
            ),
            6 => {
                let sets =
                    self.one_of(&["rollup (k, s)", "cube (k, s)", "grouping sets ((k), (s), ())"]);
                format!("select k, s, grouping(k), {aggregates} from {from} r group by {sets}")
            }
            7 => format!(
                "select count(*) from (select {} from {from} r {})",
                self.one_of(&["*", "1", "distinct k"]),
                self.limit()
            ),
            8 => {
                return (
                    format!(
                        "select k, max(id) m from {from} r group by k order by m desc, k {}",
                        self.limit()
                    ),
                    true,
                );
            }
            _ => format!("select distinct [s, p], named_struct('k', k, 's', s) from {from} r"),
        };
        (query, false)
    }
}

/// Also returns its plan.
async fn run(
    context: &SessionContext,
    sql: &str,
    is_ordered: bool,
) -> Result<(Vec<String>, String)> {
    let plan = context.sql(sql).await?.create_physical_plan().await?;
    let (shown, mut rows) = (displayable(&*plan).indent(false).to_string(), Vec::new());
    let options = FormatOptions::new().with_null("NULL");
    for batch in soon(sql, collect(plan, context.task_ctx())).await? {
        let columns =
            batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap());
        let columns = Vec::from_iter(columns);
        let row = |at| Vec::from_iter(columns.iter().map(|it| it.value(at).to_string())).join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    if !is_ordered {
        rows.sort();
    }
    Ok((rows, shown))
}

/// The names of the nodes that come right below a scan.
fn pushed_nodes(plan: &str) -> impl Iterator<Item = String> {
    let below =
        plan.lines().zip(plan.lines().skip(1)).filter(|(line, _)| line.contains("OnReplicasExec"));
    below.map(|(_, line)| line.trim().split(':').next().unwrap().into())
}

/// Planning holds up the test's own thread, which must not be that of its lease.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn generated_queries_give_the_answers_of_datafusion_alone() {
    let seeds = std::env::var("ALLOT_SQL_SEEDS").unwrap_or("0..200".into());
    let seeds = seeds.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap());
    let seeds: Range<u64> = seeds.unwrap();
    let mut fleet = Fleet::start().await;
    let alone = share_out(&fleet);
    for replica in ["a", "b", "c"] {
        fleet.serve(replica, "--allow-empty").await;
    }
    let mut sessions = Vec::new();
    // With an id, later statements take the results of earlier ones that did the same work.
    for (partitions, with_rule, id, broadcasts) in [
        (2, true, None, true),
        (3, true, Some("same"), true),
        (1, true, None, true),
        (2, false, None, true),
        (2, true, None, false),
    ] {
        let options = QueryOptions::new(TABLES).task_bytes(1500);
        let options = id.into_iter().fold(options, QueryOptions::id);
        let mut config = SessionConfig::new().with_target_partitions(partitions);
        if !broadcasts {
            let limits = &mut config.options_mut().optimizer;
            limits.hash_join_single_partition_threshold = 0;
            limits.hash_join_single_partition_threshold_rows = 0;
        }
        sessions.push(fleet.session(options, &TABLES, config, with_rule).await);
    }

    let (mut refused, mut empty, mut pushed) = (0, 0, std::collections::BTreeSet::new());
    for seed in seeds.clone() {
        let (sql, is_ordered) = Generator(Rng::with_seed(seed)).query();
        let Ok((expected, _)) = run(&alone, &sql, is_ordered).await else {
            refused += 1;
            continue;
        };
        let (_, context) = &sessions[seed as usize % sessions.len()];
        let ran = run(context, &sql, is_ordered).await;
        let (rows, plan) = ran.unwrap_or_else(|error| panic!("seed {seed}: {sql}\n{error}"));
        assert_eq!(rows, expected, "seed {seed}: {sql}\n{plan}");
        empty += usize::from(rows.is_empty());
        pushed.extend(pushed_nodes(&plan));
        pushed.extend(plan.contains("may_join").then(|| "may_join".into()));
    }
    let count = seeds.count();
    assert!(
        refused < count / 10 && (1..count / 2).contains(&empty),
        "{refused} refused, {empty} empty"
    );
    for node in [
        "AggregateExec",
        "FilterExec",
        "HashJoinExec",
        "LocalLimitExec",
        "ProjectionExec",
        "SortExec",
        "may_join",
    ] {
        assert!(pushed.contains(node), "no query ran {node} on the replicas: {pushed:?}");
    }
    for (query, _) in sessions {
        query.cancel().await;
    }
    fleet.is_left_clean().await;
}
