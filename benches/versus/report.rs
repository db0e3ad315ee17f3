//! Prints the tables, and writes summary.json and the plots.

use anyhow::Result;
use serde_json::json;

use super::claims::Run;
use super::floor::Floor;
use super::parquet::Times;
use super::{Pair, Row, plot};
use crate::measure::{Latencies, Spread, print_header};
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
const P50: Figure = |run| run.latencies.ms_at(50.0);
const P99: Figure = |run| run.latencies.ms_at(99.0);

impl Results {
    pub fn print(&self) {
        println!("Beside etcd {}. Each figure is the median of the runs.", self.version);
        print_header(&["Tasks per second", "Allot", "etcd", "Allot ÷ etcd"]);
        for pair in &self.pairs {
            let [allot, etcd] = pair.spreads(RATE);
            println!("| {} | {allot} | {etcd} | {:.1} |", pair.name, pair.ratio(RATE));
        }
        let details: [(&str, Figure); 6] = [
            ("p50, ms", P50),
            ("p99, ms", P99),
            ("p99.9, ms", |run| run.latencies.ms_at(99.9)),
            ("Servers' CPU, µs a task", Run::server_us_per_task),
            ("Client's CPU, µs a task", Run::client_us_per_task),
            ("A server's peak, MiB", |run| run.peak_memory_mib),
        ];
        print_header(&[&["Allot / etcd"], &details.map(|(name, _)| name)[..]].concat());
        for pair in &self.pairs {
            let cells = details.map(|(_, figure)| {
                pair.spreads(figure).map(|spread| three_digits(spread.median())).join(" / ")
            });
            println!("| {} | {} |", pair.name, cells.join(" | "));
        }
        self.print_times();
    }

    fn print_times(&self) {
        print_header(&["Time", "Median", "Beside", "Ratio"]);
        let print = |name, own: &Spread, other_name, other: &Spread| {
            let ratio = own.median() / other.median();
            println!("| {name} | {own:.2} | {other_name}: {other:.2} | {ratio:.2} |");
        };
        let short = Spread::from_iter(self.short_scans.iter().map(|run| run.ms_at(50.0)));
        if let Some([allot, etcd]) = self.pair(Row::Lone).map(|pair| pair.spreads(P50)) {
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
    }

    pub fn save(&self) -> Result<()> {
        let ratio = |row, figure| self.pair(row).map(|pair| pair.ratio(figure));
        let summary = json!({
            "etcd_version": self.version,
            "throughput_vs_etcd": ratio(Row::Single, RATE),
            "p99_vs_etcd": ratio(Row::Single, P99),
            "batched_throughput_vs_etcd": ratio(Row::Batched, RATE),
            "connections_throughput_vs_etcd": ratio(Row::Connections, RATE),
            "p50_vs_etcd": ratio(Row::Lone, P50),
        });
        let dir = output_dir()?;
        std::fs::write(dir.join("summary.json"), format!("{summary:#}\n"))?;
        let busy = self.pairs.iter().filter(|pair| pair.row != Row::Lone);
        let rates = busy.map(|pair| (pair.name, pair.spreads(RATE).map(|rate| rate.median())));
        plot::rates(&dir.join("throughput.svg"), &Vec::from_iter(rates))?;
        if let Some(Pair { allot, etcd, .. }) = self.pair(Row::Single) {
            plot::latencies(&dir.join("latency.svg"), [&allot[0].latencies, &etcd[0].latencies])?;
        }
        println!("\nsummary.json and the plots are in {}", dir.display());
        Ok(())
    }

    fn pair(&self, row: Row) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.row == row)
    }
}

impl Pair {
    fn spreads(&self, figure: Figure) -> [Spread; 2] {
        [&self.allot, &self.etcd].map(|runs| runs.iter().map(figure).collect())
    }

    fn ratio(&self, figure: Figure) -> f64 {
        let [allot, etcd] = self.spreads(figure);
        allot.median() / etcd.median()
    }
}

fn three_digits(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 2.0) as usize;
    format!("{figure:.decimals$}")
}
