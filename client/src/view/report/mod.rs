//! `hqt report`: one page about a run, with no script and nothing from the network.

mod standouts;

mod figures;
mod svg;

mod charts;

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use hqt_core::ids::TaskId;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::summary::Summary;
use hqt_core::workload::Workload;

use self::figures::Figures;
use self::standouts::{Shared, Standouts, Top};
use self::svg::escaped;
use super::status::group_label;
use super::{usage, words};

const DESCRIPTION_WIDTH: usize = 70;
const CAUSES_SHOWN: usize = 30;
const STDERR_LINES_SHOWN: usize = 6;

pub fn page(run: &RunDir, summary: &Summary) -> Result<String, RunDirError> {
    let mut catalog = Catalog::load(run)?;
    let figures = Figures::gather(run, &catalog.workload)?;
    let title = match &catalog.task_file {
        Some(task_file) => task_file.clone(),
        None => run.path.display().to_string(),
    };

    let mut page = head(&title);
    page += &state(summary);
    page += &tiles(summary, &figures);
    for advice in &usage::remarks(summary) {
        page += &format!(r#"<p class="note">{}.</p>"#, escaped(advice));
    }
    page += &groups(summary);
    page += &causes(summary, &figures.standouts, &catalog.workload);
    if figures.attempts > 0 {
        page += &charts_over_time(&figures, &mut catalog);
    }
    if !figures.durations.is_empty() {
        page += &histograms(&figures);
        page += &extremes(&figures.standouts, &mut catalog);
    }
    page += "</main></html>\n";
    Ok(page)
}

fn head(title: &str) -> String {
    let title = escaped(title);
    let style = include_str!("style.css");
    format!(
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}: hq-tasks report</title><style>{style}</style>
<main><h1>{title}</h1>"#
    )
}

fn state(summary: &Summary) -> String {
    let state = summary.state.name();
    let reason = match &summary.reason {
        Some(reason) => format!(": {}", escaped(reason)),
        None => String::new(),
    };
    // It has the form 2030-01-02T03:04:05.678Z.
    let moment = words::moment(summary.updated_millis);
    let date = &moment[..10];
    let time = &moment[11..19];
    format!(r#"<p class="note"><b>{state}</b>{reason} · as of {date} {time} UTC</p>"#)
}

fn tiles(summary: &Summary, figures: &Figures) -> String {
    let tasks = summary.tasks;
    let mut tiles = String::new();
    for (count, label) in [
        (tasks.total, "tasks"),
        (tasks.succeeded, "succeeded"),
        (tasks.failed, "failed"),
        (tasks.skipped, "skipped"),
        (tasks.cancelled, "cancelled"),
        (tasks.running, "running"),
        (tasks.waiting, "waiting"),
    ] {
        if count > 0 || label == "succeeded" {
            tiles += &tile(count, label);
        }
    }
    let nodes_label = if figures.nodes == 1 { "node" } else { "nodes" };
    tiles += &tile(figures.nodes, nodes_label);
    tiles += &tile(words::duration(figures.length), "running time");
    format!(r#"<div class="tiles">{tiles}</div>"#)
}

fn tile(value: impl Display, label: &str) -> String {
    format!(r#"<div class="{label}"><b>{value}</b>{label}</div>"#)
}

fn groups(summary: &Summary) -> String {
    if summary.groups.is_empty() {
        return String::new();
    }
    let mut table = String::from(
        "<h2>Groups</h2><table><tr><th>group<th>tasks<th>succeeded<th>failed<th>skipped<th>cancelled<th>left",
    );
    for group in &summary.groups {
        let tasks = group.tasks;
        table += &format!("<tr><td>{}", escaped(&group_label(group)));
        for count in [
            tasks.total,
            tasks.succeeded,
            tasks.failed,
            tasks.skipped,
            tasks.cancelled,
            tasks.left(),
        ] {
            table += &format!("<td>{count}");
        }
    }
    table + "</table>"
}

/// Such as "all 9 have lr=1".
fn shared_values(shared: &Shared, workload: &Workload) -> String {
    let values: Vec<String> = shared
        .telling(workload)
        .into_iter()
        .map(words::assignment)
        .collect();
    if values.is_empty() {
        return String::new();
    }
    format!(
        r#"<p class="shared">all {} have {}</p>"#,
        shared.count,
        escaped(&values.join(" and "))
    )
}

fn extremes(standouts: &Standouts, catalog: &mut Catalog) -> String {
    let mut table = |title: &str, top: &Top, name: fn(u64) -> String| {
        let mut table = format!(r#"<div><h2>{title}</h2><table class="top">"#);
        for (value, task) in top.greatest_first() {
            let brief = describe(catalog, task).unwrap_or_default();
            table += &format!(
                "<tr><td>{}<td>task {task}: {}",
                name(value),
                escaped(&brief)
            );
        }
        table + "</table></div>"
    };
    let slowest = table("The slowest", &standouts.slowest, |micros| {
        words::duration(Duration::from_micros(micros))
    });
    let largest = table("The largest", &standouts.largest, |kib| {
        ByteSize(kib.saturating_mul(1024)).to_string()
    });
    format!(r#"<div class="pair">{slowest}{largest}</div>"#)
}

fn causes(summary: &Summary, standouts: &Standouts, workload: &Workload) -> String {
    if summary.causes.is_empty() {
        return String::new();
    }
    let mut section = String::from("<h2>Causes of failure, earliest first</h2>");
    if summary.causes.len() > 1 {
        section += &shared_values(&standouts.all_failures, workload);
    }
    for cause in summary.causes.iter().take(CAUSES_SHOWN) {
        let shared = standouts
            .failures_by_cause
            .get(&cause.cause)
            .filter(|it| it.count == cause.count);
        let shared = shared
            .map(|it| shared_values(it, workload))
            .unwrap_or_default();
        let stderr = words::last_lines(&cause.stderr_tail, STDERR_LINES_SHOWN).join("\n");
        section += &format!(
            r#"<div class="cause"><b>{count}</b><div>{name}{shared}<p class="note">{example}</p><pre>{stderr}</pre></div></div>"#,
            count = cause.count,
            name = escaped(&cause.cause),
            example = escaped(&cause.description),
            stderr = escaped(stderr.trim_start()),
        );
    }
    section
}

fn charts_over_time(figures: &Figures, catalog: &mut Catalog) -> String {
    let Figures { held, offered, .. } = figures;
    let mut sections = String::from("<h2>Timeline</h2>");
    sections += &charts::timeline(figures, &mut |task| describe(catalog, task));

    sections += "<h2>CPUs in use</h2>";
    sections += &charts::use_over_time(figures, &held.cpus, &offered.cpus);

    if held.gpus.iter().any(|&gpus| gpus > 0.0) {
        sections += "<h2>GPUs in use</h2>";
        sections += &charts::use_over_time(figures, &held.gpus, &offered.gpus);
    }
    sections
}

fn describe(catalog: &mut Catalog, task: TaskId) -> Option<String> {
    Some(words::brief_within(
        &catalog.task(task).ok()??,
        DESCRIPTION_WIDTH,
    ))
}

fn histograms(figures: &Figures) -> String {
    let durations = charts::histogram(&figures.durations, |micros| {
        charts::short_time(Duration::from_micros(micros))
    });
    let memory = charts::histogram(&figures.memory, |kib| {
        ByteSize(kib << 10).to_string().replace(".0", "")
    });
    format!(
        r#"<div class="pair"><div><h2>Tasks by duration</h2>{durations}</div><div><h2>Tasks by peak memory</h2>{memory}</div></div>"#
    )
}
