//! The plots for the docs. Each pair has Allot first.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::measure::Latencies;

const SIDES: [(&str, RGBColor); 2] =
    [("Allot", RGBColor(0, 114, 178)), ("etcd", RGBColor(213, 94, 0))];
const FONT: (&str, u32) = ("sans-serif", 16);
const SIZE: (u32, u32) = (720, 300);

/// Each pair of bars has a scale of its own, which starts at 0.
pub fn rates(path: &Path, rows: &[(&str, [f64; 2])]) -> Result<()> {
    let page = SVGBackend::new(path, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let areas = page.titled("Tasks per second, 512 callers", FONT)?.split_evenly((rows.len(), 1));
    for (area, (name, rates)) in areas.iter().zip(rows) {
        area.draw(&Text::new(*name, (10, 26), FONT))?;
        for (top, (rate, (side, colour))) in [10, 34].into_iter().zip(rates.iter().zip(SIDES)) {
            let end = 190 + (400.0 * rate / rates[0].max(rates[1])) as i32;
            area.draw(&Rectangle::new([(190, top), (end, top + 20)], colour.filled()))?;
            area.draw(&Text::new(format!("{side} {rate:.0}"), (end + 6, top + 4), FONT))?;
        }
    }
    Ok(page.present()?)
}

pub fn latencies(path: &Path, sides: [&Latencies; 2]) -> Result<()> {
    let page = SVGBackend::new(path, SIZE).into_drawing_area();
    page.fill(&WHITE)?;
    let least = sides.iter().map(|side| side.shortest_ms()).fold(f64::MAX, f64::min);
    let most = sides.iter().map(|side| side.longest_ms()).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&page)
        .caption("Claims answered within a time, 512 callers, packed", FONT)
        .margin(12)
        .set_left_and_bottom_label_area_size(44)
        .build_cartesian_2d((least..most).log_scale(), 0.0..100.0)?;
    // The labels of the other lines would overlap.
    let label = |ms: &f64| {
        Some(format!("{ms:.1}")).filter(|it| it.starts_with(['1', '2', '5'])).unwrap_or_default()
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_label_formatter(&label)
        .x_desc("ms")
        .y_desc("%")
        .draw()?;
    for (side, (name, colour)) in sides.into_iter().zip(SIDES) {
        let points = (0..=200).map(|half| f64::from(half) / 2.0);
        let points = points.filter_map(|at| Some((side.ms_at(at).value().ok()?, at)));
        let line = chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
        line.label(name).legend(move |(x, y)| Circle::new((x + 10, y), 5, colour.filled()));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?;
    Ok(page.present()?)
}
