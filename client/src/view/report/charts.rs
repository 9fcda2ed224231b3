//! The report's charts: the timeline, use over time, and histograms.

use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::ledger::Phase;

use super::figures::{Bar, COLUMNS, Figures, Histogram, Row};
use super::svg::{Anchor, Area, Svg};
use crate::taskfile::diagnostic::shortened;

// A chart over time has labels at the left, the plot beside them, and the time axis below.
const CHART_WIDTH: f64 = 1000.0;
const PLOT_LEFT: f64 = 100.0;
const PLOT_WIDTH: f64 = 880.0;
const LABELS_RIGHT: f64 = PLOT_LEFT - 8.0;
const COLUMN_WIDTH: f64 = PLOT_WIDTH / COLUMNS as f64;
const AXIS_HEIGHT: f64 = 22.0;

/// The distances that the marks of a time axis may have, in milliseconds.
const AXIS_STEPS: [u64; 24] = [
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000,
    600_000, 1_800_000, 3_600_000, 7_200_000, 21_600_000, 43_200_000, 86_400_000,
];
const MAX_CONTINUATIONS_MARKED: usize = 100;

/// Gives a task's command, if the task is still in the file.
pub type Describe<'a> = dyn FnMut(TaskId) -> Option<String> + 'a;

/// `1.5 h`, `20 ms`.
pub fn short_time(time: Duration) -> String {
    let (unit_seconds, unit) = match time.as_secs() {
        0 => (1e-3, "ms"),
        1..60 => (1.0, "s"),
        60..3600 => (60.0, "min"),
        3600..86_400 => (3600.0, "h"),
        86_400.. => (86_400.0, "d"),
    };
    let amount = time.as_secs_f64() / unit_seconds;
    let rounded = if amount >= 10.0 {
        amount.round()
    } else {
        (amount * 10.0).round() / 10.0
    };
    format!("{rounded} {unit}")
}

/// Draws the time axis under a plot of this height, and a line wherever the run was continued.
fn draw_time_axis(svg: &mut Svg, figures: &Figures, plot_height: f64) {
    let length = figures.length.as_millis().max(1) as u64;
    let step = AXIS_STEPS
        .into_iter()
        .find(|step| length / step < 9)
        .unwrap_or(length / 8);
    for millis in (0..=length).step_by(step as usize) {
        let x = PLOT_LEFT + PLOT_WIDTH * millis as f64 / length as f64;
        let label = if millis == 0 {
            "0".to_owned()
        } else {
            short_time(Duration::from_millis(millis))
        };
        svg.vertical_line(x, plot_height, plot_height + 5.0);
        svg.label(x, plot_height + 18.0, Anchor::Middle, &label);
    }

    for fraction in figures.continuations.iter().take(MAX_CONTINUATIONS_MARKED) {
        svg.dashed_vertical_line(PLOT_LEFT + PLOT_WIDTH * fraction, 0.0, plot_height);
    }
}

/// A band for each row of nodes. It has a bar for each attempt, or is shaded by how busy it was.
pub fn timeline(figures: &Figures, describe: &mut Describe<'_>) -> String {
    const GAP: f64 = 4.0;
    let has_bars = figures.rows.iter().any(|row| !row.bars.is_empty());
    let max_band_height = if has_bars { 44.0 } else { 28.0 };
    let band_height = (600.0 / figures.rows.len() as f64).clamp(14.0, max_band_height);
    let plot_height = figures.rows.len() as f64 * (band_height + GAP);
    let loads = figures.rows.iter().flat_map(|row| &row.columns);
    let most_cpus = loads
        .map(|load| load.cpus)
        .fold(f64::MIN_POSITIVE, f64::max);

    let mut svg = Svg::new(CHART_WIDTH, plot_height + AXIS_HEIGHT);
    for (index, row) in figures.rows.iter().enumerate() {
        let band = Area {
            x: PLOT_LEFT,
            y: index as f64 * (band_height + GAP),
            width: PLOT_WIDTH,
            height: band_height,
        };
        let baseline = band.y + band.height / 2.0 + 4.0;
        let label = shortened(&row.label, 12);
        svg.label(LABELS_RIGHT, baseline, Anchor::End, &label);
        svg.rectangle_with_tip("band", band, &row.label);
        if has_bars {
            draw_bars(&mut svg, row, band, figures.length, describe);
        } else {
            draw_shades(&mut svg, row, band, most_cpus);
        }
    }
    draw_time_axis(&mut svg, figures, plot_height);

    let mut legend = String::new();
    if has_bars {
        legend += &legend_key("good", "succeeded");
        legend += &legend_key("bad", "failed");
        legend += &legend_key("other", "interrupted or cancelled");
    } else {
        legend += &legend_key("good", "CPUs held by tasks (darker is more)");
        legend += &legend_key("bad", "tasks failed");
    }
    if !figures.continuations.is_empty() {
        legend += "A dashed line marks where the run was continued.";
    }
    format!(r#"{}<p class="note">{legend}</p>"#, svg.finish())
}

fn legend_key(class: &str, meaning: &str) -> String {
    format!(r#"<span class="{class}">■</span> {meaning} &ensp;"#)
}

/// Puts each bar in the first lane that is free when it starts. `bars` is sorted by start.
fn lanes_of(bars: &[&Bar], run_length: Duration) -> Vec<usize> {
    // Start times are stored in whole milliseconds.
    let one_millisecond = 1.0 / run_length.as_millis().max(1) as f64;
    let mut lane_ends: Vec<f64> = Vec::new();
    let mut lanes = Vec::new();
    for bar in bars {
        let is_over = |end: &f64| *end <= bar.time.start + one_millisecond;
        if let Some(free_lane) = lane_ends.iter().position(is_over) {
            lanes.push(free_lane);
            lane_ends[free_lane] = bar.time.end;
        } else {
            lanes.push(lane_ends.len());
            lane_ends.push(bar.time.end);
        }
    }
    lanes
}

fn draw_bars(
    svg: &mut Svg,
    row: &Row,
    band: Area,
    run_length: Duration,
    describe: &mut Describe<'_>,
) {
    let mut bars: Vec<&Bar> = row.bars.iter().collect();
    bars.sort_by(|one, other| one.time.start.total_cmp(&other.time.start));
    let lanes = lanes_of(&bars, run_length);
    let lane_count = lanes.iter().max().map_or(1, |last| last + 1);
    let lane_height = band.height / lane_count as f64;

    for (bar, lane) in bars.into_iter().zip(lanes) {
        let class = match bar.phase {
            Phase::Succeeded => "good",
            Phase::Failed => "bad",
            _ => "other",
        };
        let span = bar.time.end - bar.time.start;
        let area = Area {
            x: band.x + band.width * bar.time.start,
            y: band.y + lane as f64 * lane_height,
            width: (band.width * span - 0.6).max(0.6),
            height: lane_height * 0.92,
        };
        let duration = short_time(run_length.mul_f64(span.clamp(0.0, 1.0)));
        let command = describe(bar.task).unwrap_or_default();
        let tip = format!("task {}, {duration}: {command}", bar.task);
        svg.rectangle_with_tip(class, area, &tip);
    }
}

/// How one column of a band is painted.
#[derive(Clone, Copy, PartialEq)]
struct Shade {
    /// Of the CPUs held in the busiest column of any band.
    tenths: u8,
    has_failures: bool,
}

fn draw_shades(svg: &mut Svg, row: &Row, band: Area, most_cpus: f64) {
    let mut shades = Vec::new();
    for load in &row.columns {
        shades.push(Shade {
            tenths: (load.cpus / most_cpus * 10.0).ceil() as u8,
            has_failures: load.failed_cpus > 0.0,
        });
    }

    // Neighbouring columns of one shade make one rectangle.
    let mut x = band.x;
    for columns in shades.chunk_by(|one, other| one == other) {
        let shade = columns[0];
        let width = COLUMN_WIDTH * columns.len() as f64;
        let area = Area { x, width, ..band };
        if shade.tenths > 0 {
            svg.translucent_rectangle("good", area, f64::from(shade.tenths) / 10.0);
        }
        if shade.has_failures {
            let lower_part = Area {
                y: band.y + band.height * 0.7,
                height: band.height * 0.3,
                ..area
            };
            svg.rectangle("bad", lower_part);
        }
        x += width;
    }
}

/// The CPUs or GPUs that tasks held in each column, in front of those that the nodes had.
pub fn use_over_time(figures: &Figures, held: &[f64], offered: &[f64]) -> String {
    const HEIGHT: f64 = 110.0;
    let most = offered.iter().chain(held).copied().fold(1.0, f64::max);
    let staircase = |values: &[f64]| {
        let mut outline = format!("M{PLOT_LEFT} {HEIGHT}");
        for value in values {
            let y = HEIGHT - (HEIGHT - 6.0) * value / most;
            outline += &format!("V{y:.1}h{COLUMN_WIDTH}");
        }
        outline + &format!("V{HEIGHT}z")
    };

    let mut svg = Svg::new(CHART_WIDTH, HEIGHT + AXIS_HEIGHT);
    svg.path("band", &staircase(offered));
    svg.path("good", &staircase(held));
    svg.label(LABELS_RIGHT, 12.0, Anchor::End, &format!("{most:.0}"));
    svg.label(LABELS_RIGHT, HEIGHT, Anchor::End, "0");
    draw_time_axis(&mut svg, figures, HEIGHT);
    svg.finish()
}

/// A bar for each power of two, with an empty place on either side. `name` puts a value into words.
pub fn histogram(counts: &Histogram, name: impl Fn(u64) -> String) -> String {
    const LEFT: f64 = 30.0;
    const WIDTH: f64 = 420.0;
    const BASELINE: f64 = 128.0;
    const MAX_BAR_HEIGHT: f64 = 110.0;
    const DIGIT_WIDTH: f64 = 7.0;
    const LABEL_WIDTH: f64 = 60.0;
    /// Keeps `name` from overflowing, whatever a damaged record says.
    const MAX_POWER: u32 = 50;

    let first = counts.keys().min().map_or(0, |low| low.saturating_sub(1));
    let last = counts
        .keys()
        .max()
        .map_or(0, |high| high + 1)
        .min(MAX_POWER);
    let largest_count = counts.values().copied().max().unwrap_or(1) as f64;
    let bar_width = WIDTH / f64::from(last.saturating_sub(first) + 1);
    let bars_per_label = (LABEL_WIDTH / bar_width).ceil() as usize;

    let mut svg = Svg::new(480.0, 150.0);
    svg.horizontal_line(BASELINE, LEFT, LEFT + WIDTH);
    for (index, power) in (first..=last).enumerate() {
        let x = LEFT + bar_width * index as f64;
        if let Some(&count) = counts.get(&power) {
            let height = (MAX_BAR_HEIGHT * count as f64 / largest_count).max(1.0);
            let bar = Area {
                x: x + 1.0,
                y: BASELINE - height,
                width: bar_width - 2.0,
                height,
            };
            let tip = format!("{count} from {} to {}", name(1 << power), name(2 << power));
            svg.rectangle_with_tip("good", bar, &tip);

            let digits = count.to_string();
            if bar_width > DIGIT_WIDTH * digits.len() as f64 {
                svg.label(x + bar_width / 2.0, bar.y - 4.0, Anchor::Middle, &digits);
            }
        }
        if index.is_multiple_of(bars_per_label) {
            svg.label(x, BASELINE + 16.0, Anchor::Middle, &name(1 << power));
        }
    }
    svg.finish()
}
