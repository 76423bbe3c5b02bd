//! Draws latency and bandwidth against message size, as an SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::combinators::{BindKeyPoints, IntoLogRange};
use plotters::prelude::*;

use super::messages::{Figures, Row};
use super::report::Report;
use crate::units;

const SIZE: (u32, u32) = (1000, 430);
const FONT: &str = "sans-serif";
const TEXT: RGBColor = RGBColor(0x33, 0x33, 0x33);
const GRID: RGBColor = RGBColor(0xe2, 0xe2, 0xe2);
const LINES: [(&str, RGBColor); 2] =
    [("fastbox", RGBColor(0x00, 0x72, 0xb2)), ("Unix socket", RGBColor(0xd5, 0x5e, 0x00))];

struct Panel {
    title: &'static str,
    value: fn(&Figures) -> f64,
    label: fn(f64) -> String,
}

const PANELS: [Panel; 2] = [
    Panel {
        title: "Median latency (lower is better)",
        value: |figures| figures.median_ns,
        label: units::time,
    },
    Panel {
        title: "Bandwidth of a flood (higher is better)",
        value: |figures| figures.bytes_per_second,
        label: units::bandwidth,
    },
];

pub fn svg(report: &Report) -> Result<String> {
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (charts, foot) = canvas.split_vertically(SIZE.1 - 26);
        for (area, panel) in charts.split_evenly((1, 2)).iter().zip(&PANELS) {
            draw(area, panel, &report.messages)?;
        }
        let note = format!("fastbox {}: {}", report.version, report.setting());
        foot.draw_text(&note, &(FONT, 15).into_font().color(&TEXT), (16, 4))?;
        canvas.present()?;
    }
    Ok(svg)
}

/// Powers of `base` from below the least of `values` to above the greatest.
fn ticks(values: impl Iterator<Item = f64> + Clone, base: f64) -> Vec<f64> {
    let exponents = values.map(|value| value.log(base));
    let low = (exponents.clone().fold(f64::MAX, f64::min) + 1e-9).floor() as i32;
    let high = (exponents.fold(f64::MIN, f64::max) - 1e-9).ceil() as i32;
    (low..=high.max(low + 1)).map(|exponent| base.powi(exponent)).collect()
}

fn draw(area: &DrawingArea<SVGBackend<'_>, Shift>, panel: &Panel, rows: &[Row]) -> Result<()> {
    let values = |row: &Row| [&row.fastbox, &row.socket].map(panel.value);
    let axis =
        |ticks: Vec<f64>| (ticks[0]..ticks[ticks.len() - 1]).log_scale().with_key_points(ticks);
    let mut chart = ChartBuilder::on(area)
        .caption(panel.title, (FONT, 20).into_font().color(&TEXT))
        .margin(14)
        .margin_right(30)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(
            axis(ticks(rows.iter().map(|row| row.bytes as f64), 8.0)),
            axis(ticks(rows.iter().flat_map(values), 10.0)),
        )?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .axis_style(TEXT)
        .label_style((FONT, 15).into_font().color(&TEXT))
        .x_desc("message size")
        .x_label_formatter(&|&bytes| units::size(bytes as usize))
        .y_label_formatter(&|&value| (panel.label)(value).replace(".00 ", " ").replace(".0 ", " "))
        .draw()?;
    for (index, (name, color)) in LINES.into_iter().enumerate() {
        let points = rows.iter().map(|row| (row.bytes as f64, values(row)[index]));
        let style = color.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .label_font((FONT, 16).into_font().color(&TEXT))
        .background_style(WHITE)
        .border_style(GRID)
        .draw()?;
    Ok(())
}
