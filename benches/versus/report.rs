//! Prints the tables, and writes summary.json and the plots.

use anyhow::Result;
use serde_json::json;

use super::claims::Run;
use super::floor::Floor;
use super::parquet::Times;
use super::{Pair, Row, plot};
use crate::measure::{Latencies, Percentile, Spread, print_header};
use crate::servers::output_dir;

pub struct Results {
    pub version: String,
    pub floor: Floor,
    pub pairs: Vec<Pair>,
    pub short_scans: Vec<Latencies>,
    pub parquet_scans: Vec<Times>,
}

type Figure = fn(&Run) -> f64;

const RATE: Figure = Run::tasks_per_second;

impl Results {
    pub fn print(&self) -> Result<()> {
        println!("Beside etcd {}. Each figure is the median of the runs.", self.version);
        println!("The percentiles of claims are over all runs together.");
        print_header(&[
            "Tasks per second",
            "Allot",
            "etcd",
            "Allot ÷ etcd",
            "etcd's requests in flight",
        ]);
        for pair in &self.pairs {
            let [allot, etcd] = pair.spreads(RATE);
            let Pair { name, etcd_requests_in_flight: requests, .. } = pair;
            println!("| {name} | {allot} | {etcd} | {:.1} | {requests} |", pair.ratio(RATE));
        }
        let percentiles = [("p50, ms", 50.0), ("p99, ms", 99.0), ("p99.9, ms", 99.9)];
        let costs: [(&str, Figure); 3] = [
            ("Servers' CPU, µs a task", Run::server_us_per_task),
            ("Client's CPU, µs a task", Run::client_us_per_task),
            ("A server's peak, MiB", |run| run.peak_memory_mib),
        ];
        let names = [percentiles.map(|(name, _)| name), costs.map(|(name, _)| name)];
        print_header(&[&["Allot / etcd"], names.as_flattened()].concat());
        for pair in &self.pairs {
            let times = percentiles.map(|(_, percentile)| {
                pair.ms_at(percentile).map(|ms| ms.value().map_or(ms.to_string(), three_digits))
            });
            let costs =
                costs.map(|(_, cost)| pair.spreads(cost).map(|it| three_digits(it.median())));
            let cells = Vec::from_iter(times.iter().chain(&costs).map(|sides| sides.join(" / ")));
            println!("| {} | {} |", pair.name, cells.join(" | "));
        }
        self.print_times()
    }

    fn print_times(&self) -> Result<()> {
        print_header(&["Time", "Median", "Beside", "Ratio"]);
        let print = |name, own: &Spread, other_name, other: &Spread| {
            let ratio = own.median() / other.median();
            println!("| {name} | {own:.2} | {other_name}: {other:.2} | {ratio:.2} |");
        };
        let short = medians(&self.short_scans)?;
        if let Some(lone) = self.pair(Row::Lone) {
            let [allot, etcd] =
                lone.sides().map(|runs| medians(runs.iter().map(|run| &run.latencies)));
            let (allot, etcd) = (allot?, etcd?);
            print("A lone claim, ms", &allot, "etcd", &etcd);
            if !self.short_scans.is_empty() {
                print("A short scan, ms", &short, "a lone claim", &allot);
            }
        } else if !self.short_scans.is_empty() {
            println!("| A short scan, ms | {short:.2} | | |");
        }
        if !self.parquet_scans.is_empty() {
            let shared = self.parquet_scans.iter().map(|run| run.shared.as_secs_f64()).collect();
            let direct = self.parquet_scans.iter().map(|run| run.direct.as_secs_f64()).collect();
            print("A Parquet scan, s", &shared, "no cluster", &direct);
        }
        print_header(&["The floor", "p50, ms", "p99, ms"]);
        for (name, times) in [
            ("An append and its sync", &self.floor.sync),
            ("Three at once", &self.floor.shared_sync),
            ("A loopback round trip", &self.floor.round_trip),
        ] {
            println!("| {name} | {:.3} | {:.3} |", times.ms_at(50.0), times.ms_at(99.0));
        }
        Ok(())
    }

    pub fn save(&self) -> Result<()> {
        let ratio = |row, figure| self.pair(row).map(|pair| pair.ratio(figure));
        let time_ratio = |row, percentile| {
            let [allot, etcd] = self.pair(row)?.ms_at(percentile);
            Some(allot.value().ok()? / etcd.value().ok()?)
        };
        let summary = json!({
            "etcd_version": self.version,
            "throughput_vs_etcd": ratio(Row::Single, RATE),
            "p99_vs_etcd": time_ratio(Row::Single, 99.0),
            "batched_throughput_vs_etcd": ratio(Row::Batched, RATE),
            "commits_throughput_vs_etcd": ratio(Row::Commits, RATE),
            "connections_throughput_vs_etcd": ratio(Row::Connections, RATE),
            "p50_vs_etcd": time_ratio(Row::Lone, 50.0),
        });
        let dir = output_dir()?;
        std::fs::write(dir.join("summary.json"), format!("{summary:#}\n"))?;
        let busy = self.pairs.iter().filter(|pair| pair.row != Row::Lone);
        let rates = busy.map(|pair| (pair.name, pair.spreads(RATE).map(|rate| rate.median())));
        plot::rates(&dir.join("throughput.svg"), &Vec::from_iter(rates))?;
        if let Some(single) = self.pair(Row::Single) {
            plot::latencies(&dir.join("latency.svg"), single.latencies().each_ref())?;
        }
        println!("\nsummary.json and the plots are in {}", dir.display());
        Ok(())
    }

    fn pair(&self, row: Row) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.row == row)
    }
}

impl Pair {
    fn sides(&self) -> [&[Run]; 2] {
        [&self.allot, &self.etcd]
    }

    fn spreads(&self, figure: Figure) -> [Spread; 2] {
        self.sides().map(|runs| runs.iter().map(figure).collect())
    }

    /// One run may have too few samples for the tail.
    fn latencies(&self) -> [Latencies; 2] {
        self.sides().map(|runs| Latencies::pooled(runs.iter().map(|run| &run.latencies)))
    }

    fn ms_at(&self, percentile: f64) -> [Percentile; 2] {
        self.latencies().map(|side| side.ms_at(percentile))
    }

    fn ratio(&self, figure: Figure) -> f64 {
        let [allot, etcd] = self.spreads(figure);
        allot.median() / etcd.median()
    }
}

fn medians<'a>(runs: impl IntoIterator<Item = &'a Latencies>) -> Result<Spread> {
    runs.into_iter().map(|run| run.ms_at(50.0).value()).collect()
}

fn three_digits(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 2.0) as usize;
    format!("{figure:.decimals$}")
}
