//! The report's charts, as SVG.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::ledger::Phase;
use html_escape::encode_text as escaped;

use super::figures::{Bar, COLUMNS, Figures, Row};
use crate::taskfile::diagnostic::shortened;

/// The room for labels at the left, and the width of the plot beside it.
const LEFT: f64 = 100.0;
const WIDTH: f64 = 880.0;
const COLUMN: f64 = WIDTH / COLUMNS as f64;
/// The steps of a time axis, in milliseconds.
const STEPS: [u64; 24] = [
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000,
    600_000, 1_800_000, 3_600_000, 7_200_000, 21_600_000, 43_200_000, 86_400_000,
];

pub fn short_time(time: Duration) -> String {
    let units = [
        (86_400.0, "d"),
        (3600.0, "h"),
        (60.0, "min"),
        (1.0, "s"),
        (1e-3, "ms"),
    ];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| time.as_secs_f64() >= *size)
        .unwrap_or((1e-3, "ms"));
    let amount = time.as_secs_f64() / size;
    format!(
        "{} {unit}",
        if amount >= 10.0 {
            amount.round()
        } else {
            (amount * 10.0).round() / 10.0
        }
    )
}

fn rectangle(
    svg: &mut String,
    class: &str,
    [x, y, width, height]: [f64; 4],
    extra: &str,
    tip: &str,
) {
    let _ = write!(
        svg,
        "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\"{extra}"
    );
    let _ = if tip.is_empty() {
        write!(svg, "/>")
    } else {
        write!(svg, "><title>{}</title></rect>", escaped(tip))
    };
}

fn label(svg: &mut String, x: f64, y: f64, anchor: &str, text: &str) {
    let _ = write!(
        svg,
        "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>",
        escaped(text)
    );
}

/// Wraps a plot of this height, and puts the time axis under it.
fn over_time(figures: &Figures, height: f64, plot: &str) -> String {
    let mut svg = format!(
        "<svg role=\"img\" viewBox=\"0 0 1000 {}\">{plot}",
        height + 22.0
    );
    let length = figures.length.as_millis().max(1) as u64;
    let step = STEPS
        .into_iter()
        .find(|step| length / step < 9)
        .unwrap_or(length / 8);
    for moment in (0..=length).step_by(step as usize) {
        let x = LEFT + WIDTH * moment as f64 / length as f64;
        let _ = write!(
            svg,
            "<line x1=\"{x:.1}\" x2=\"{x:.1}\" y1=\"{height}\" y2=\"{}\"/>",
            height + 5.0
        );
        label(
            &mut svg,
            x,
            height + 18.0,
            "middle",
            &if moment == 0 {
                "0".to_owned()
            } else {
                short_time(Duration::from_millis(moment))
            },
        );
    }
    for x in figures
        .seams
        .iter()
        .take(100)
        .map(|seam| LEFT + WIDTH * seam)
    {
        let _ = write!(
            svg,
            "<line class=\"seam\" x1=\"{x:.1}\" x2=\"{x:.1}\" y1=\"0\" y2=\"{height}\"/>"
        );
    }
    svg + "</svg>"
}

pub fn timeline(figures: &Figures, describe: &mut dyn FnMut(TaskId) -> Option<String>) -> String {
    let has_bars = figures.rows.iter().any(|row| !row.bars.is_empty());
    let band = (600.0 / figures.rows.len() as f64).clamp(14.0, if has_bars { 44.0 } else { 28.0 });
    let most = figures
        .rows
        .iter()
        .flat_map(|row| &row.held)
        .map(|held| held[0])
        .fold(f64::MIN_POSITIVE, f64::max);
    let mut plot = String::new();
    for (index, row) in figures.rows.iter().enumerate() {
        let top = index as f64 * (band + 4.0);
        label(
            &mut plot,
            LEFT - 8.0,
            top + band / 2.0 + 4.0,
            "end",
            &shortened(&row.label, 12),
        );
        rectangle(&mut plot, "band", [LEFT, top, WIDTH, band], "", &row.label);
        if has_bars {
            bars(&mut plot, row, (top, band), figures.length, describe)
        } else {
            shades(&mut plot, row, (top, band), most)
        }
    }
    let key =
        |class: &str, meaning: &str| format!("<span class=\"{class}\">■</span> {meaning} &ensp;");
    let legend = match has_bars {
        true => [
            key("good", "succeeded"),
            key("bad", "failed"),
            key("other", "interrupted or cancelled"),
        ]
        .concat(),
        false => [
            key("good", "CPUs held by tasks (darker is more)"),
            key("bad", "tasks failed"),
        ]
        .concat(),
    };
    let seams = if figures.seams.is_empty() {
        ""
    } else {
        "A dashed line marks where the run was continued."
    };
    format!(
        "{}<p class=\"note\">{legend}{seams}</p>",
        over_time(figures, figures.rows.len() as f64 * (band + 4.0), &plot)
    )
}

/// Each attempt in the first lane that is free when it starts.
fn bars(
    plot: &mut String,
    row: &Row,
    (top, band): (f64, f64),
    length: Duration,
    describe: &mut dyn FnMut(TaskId) -> Option<String>,
) {
    let mut bars: Vec<&Bar> = row.bars.iter().collect();
    bars.sort_by(|one, other| one.time.start.total_cmp(&other.time.start));
    // Start times are stored in whole milliseconds.
    let (slack, mut lanes) = (1.0 / length.as_millis().max(1) as f64, Vec::<f64>::new());
    let mut lane_of = |bar: &&Bar| {
        let lane = lanes
            .iter()
            .position(|&free_from| free_from <= bar.time.start + slack)
            .unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(lane + 1), 0.0);
        lanes[lane] = bar.time.end;
        lane
    };
    let placed: Vec<usize> = bars.iter().map(&mut lane_of).collect();
    let height = band / lanes.len().max(1) as f64;
    for (bar, lane) in bars.into_iter().zip(placed) {
        let class = match bar.phase {
            Phase::Succeeded => "good",
            Phase::Failed => "bad",
            _ => "other",
        };
        let (span, command) = (
            bar.time.end - bar.time.start,
            shortened(&describe(bar.task).unwrap_or_default(), 70),
        );
        let tip = format!(
            "task {}, {}: {command}",
            bar.task,
            short_time(length.mul_f64(span.clamp(0.0, 1.0)))
        );
        rectangle(
            plot,
            class,
            [
                LEFT + WIDTH * bar.time.start,
                top + lane as f64 * height,
                (WIDTH * span - 0.6).max(0.6),
                height * 0.92,
            ],
            "",
            &tip,
        );
    }
}

fn shades(plot: &mut String, row: &Row, (top, band): (f64, f64), most: f64) {
    let tenths: Vec<(u8, bool)> = row
        .held
        .iter()
        .map(|held| ((held[0] / most * 10.0).ceil() as u8, held[1] > 0.0))
        .collect();
    let mut x = LEFT;
    for run in tenths.chunk_by(|one, other| one == other) {
        let (width, (tenths, has_failures)) = (COLUMN * run.len() as f64, run[0]);
        if tenths > 0 {
            rectangle(
                plot,
                "good",
                [x, top, width, band],
                &format!(" opacity=\"{}\"", f64::from(tenths) / 10.0),
                "",
            );
        }
        if has_failures {
            rectangle(
                plot,
                "bad",
                [x, top + band * 0.7, width, band * 0.3],
                "",
                "",
            );
        }
        x += width;
    }
}

/// `kind` is 0 for CPUs and 1 for GPUs.
pub fn use_over_time(figures: &Figures, kind: usize) -> String {
    const HEIGHT: f64 = 110.0;
    let most = figures.offered[kind]
        .iter()
        .chain(&figures.held[kind])
        .copied()
        .fold(1.0, f64::max);
    let mut plot = String::new();
    for (class, values) in [
        ("band", &figures.offered[kind]),
        ("good", &figures.held[kind]),
    ] {
        let steps: String = values
            .iter()
            .map(|value| format!("V{:.1}h{COLUMN}", HEIGHT - (HEIGHT - 6.0) * value / most))
            .collect();
        let _ = write!(
            plot,
            "<path class=\"{class}\" d=\"M{LEFT} {HEIGHT}{steps}V{HEIGHT}z\"/>"
        );
    }
    label(&mut plot, LEFT - 8.0, 12.0, "end", &format!("{most:.0}"));
    label(&mut plot, LEFT - 8.0, HEIGHT, "end", "0");
    over_time(figures, HEIGHT, &plot)
}

/// `counts` is by power of two, and `name` puts a value into words.
pub fn histogram(counts: &BTreeMap<u32, u64>, name: impl Fn(u64) -> String) -> String {
    let (first, last) = (
        counts
            .keys()
            .next()
            .map_or(0, |first| first.saturating_sub(1)),
        counts
            .keys()
            .next_back()
            .map_or(0, |last| (last + 1).min(50)),
    );
    let (most, width) = (
        counts.values().copied().max().unwrap_or(1) as f64,
        420.0 / f64::from(last.saturating_sub(first) + 1),
    );
    let mut svg = String::from(
        "<svg role=\"img\" viewBox=\"0 0 480 150\"><line x1=\"30\" x2=\"450\" y1=\"128\" y2=\"128\"/>",
    );
    for (index, power) in (first..=last).enumerate() {
        let x = 30.0 + width * index as f64;
        if let Some(&count) = counts.get(&power) {
            let height = (110.0 * count as f64 / most).max(1.0);
            rectangle(
                &mut svg,
                "good",
                [x + 1.0, 128.0 - height, width - 2.0, height],
                "",
                &format!("{count} from {} to {}", name(1 << power), name(2 << power)),
            );
            if width > 7.0 * count.to_string().len() as f64 {
                label(
                    &mut svg,
                    x + width / 2.0,
                    124.0 - height,
                    "middle",
                    &count.to_string(),
                );
            }
        }
        if index.is_multiple_of((60.0 / width).ceil() as usize) {
            label(&mut svg, x, 144.0, "middle", &name(1 << power));
        }
    }
    svg + "</svg>"
}
