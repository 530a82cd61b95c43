//! Draws the ratios on a logarithmic axis: a dot for the median, a line for the spread.

use svg::Document;
use svg::node::Node;
use svg::node::element::{Circle, Line, Rectangle, Text};

use crate::report::Report;
use crate::rows::Target;

const COLOURS: [&str; 5] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];
const TICKS: [f64; 8] = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];
const RANGE: (f64, f64) = (0.03, 500.0);
const LEFT: f64 = 240.0;
const WIDTH: f64 = 880.0;
const TOP: f64 = 64.0;
const ROW: f64 = 24.0;

fn x(ratio: f64) -> f64 {
    let part = (ratio.clamp(RANGE.0, RANGE.1) / RANGE.0).log(RANGE.1 / RANGE.0);
    (LEFT + part * (WIDTH - LEFT - 20.0)).round()
}

fn line(from: (f64, f64), to: (f64, f64), colour: &str) -> Line {
    let line = Line::new().set("x1", from.0).set("y1", from.1).set("x2", to.0).set("y2", to.1);
    line.set("stroke", colour)
}

fn text(content: impl Into<String>, x: f64, y: f64, anchor: &str) -> Text {
    Text::new(content).set("x", x).set("y", y).set("text-anchor", anchor)
}

pub fn draw(report: &Report) -> Document {
    let rows: Vec<_> =
        report.rows.iter().filter(|row| matches!(row.target, Target::Ratio(_))).collect();
    let bottom = TOP + ROW * rows.len() as f64;
    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, bottom + 12.0))
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white"))
        .add(text(
            "Time against native. Lower is better; a black bar is the target.",
            LEFT,
            16.0,
            "start",
        ));

    let legend = rows.first().into_iter().flat_map(|row| row.runners.iter().skip(1));
    for (index, (runner, colour)) in legend.zip(COLOURS).enumerate() {
        let left = LEFT + 90.0 * index as f64;
        chart.append(text(format!("● {}", runner.name), left, 36.0, "start").set("fill", colour));
    }
    for tick in TICKS {
        let colour = if tick == 1.0 { "#888" } else { "#e4e4e4" };
        chart.append(line((x(tick), TOP), (x(tick), bottom), colour));
        chart.append(text(format!("{tick}x"), x(tick), TOP - 6.0, "middle"));
    }
    for (index, row) in rows.iter().enumerate() {
        let (middle, target) = (TOP + ROW * (index as f64 + 0.5), x(row.target.limit()));
        chart.append(text(row.name, LEFT - 10.0, middle + 4.0, "end"));
        chart.append(line(
            (LEFT, middle + ROW / 2.0),
            (WIDTH - 20.0, middle + ROW / 2.0),
            "#f0f0f0",
        ));
        chart.append(
            line((target, middle - 9.0), (target, middle + 9.0), "black").set("stroke-width", 2),
        );
        for (lane, (runner, colour)) in row.runners.iter().skip(1).zip(COLOURS).enumerate() {
            let Some(score) = runner.score else { continue };
            let y = middle + 4.0 * (lane as f64 - (row.runners.len() as f64 - 2.0) / 2.0);
            chart.append(line((x(score.least), y), (x(score.most), y), colour));
            let dot = Circle::new().set("cx", x(score.median)).set("cy", y).set("r", 3.5);
            chart.append(dot.set("fill", colour));
        }
    }
    chart
}
