//! Latencies, the spread of runs, and tables.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

/// A percentile needs this many samples on either side: 20 in all for p50, and 1,000 for p99.
const SAMPLES_BEYOND: f64 = 10.0;

pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are allowed"))
    }
}

impl Latencies {
    pub fn record(&mut self, time: Duration) {
        self.0.record(time.as_nanos() as u64).expect("the histogram grows as needed");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn ms_at(&self, percentile: f64) -> Percentile {
        let beyond = self.count() as f64 * percentile.min(100.0 - percentile) / 100.0;
        // 100 - 99.9 falls a little short of 0.1.
        let is_supported = beyond + 1e-6 >= SAMPLES_BEYOND;
        Percentile(is_supported.then(|| self.0.value_at_percentile(percentile) as f64 / 1e6))
    }

    pub fn shortest_ms(&self) -> f64 {
        self.0.min() as f64 / 1e6
    }

    pub fn longest_ms(&self) -> f64 {
        self.0.max() as f64 / 1e6
    }

    pub fn pooled<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        runs.into_iter().for_each(|run| all.0.add(&run.0).expect("the histogram grows as needed"));
        all
    }
}

/// It has no value, and prints as "too few", unless the samples support it.
#[derive(Clone, Copy)]
pub struct Percentile(Option<f64>);

impl Percentile {
    pub fn value(self) -> Result<f64> {
        self.0.context("there are too few samples for a percentile. Measure for longer")
    }
}

impl fmt::Display for Percentile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(ms) => ms.fmt(f),
            None => f.write_str("too few"),
        }
    }
}

impl FromIterator<Duration> for Latencies {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut this = Self::default();
        times.into_iter().for_each(|time| this.record(time));
        this
    }
}

/// One figure from each of several runs. It prints as the median, with the least and the most.
pub struct Spread(Vec<f64>);

impl Spread {
    pub fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    pub fn least(&self) -> f64 {
        self.0[0]
    }

    pub fn most(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        let mut figures = Vec::from_iter(figures);
        figures.sort_by(f64::total_cmp);
        Self(figures)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let (median, least, most) = (self.median(), self.least(), self.most());
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

pub fn print_header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
