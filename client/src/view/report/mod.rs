//! `hqt report`: one page about a run, with no script and nothing from the network.

mod charts;
mod figures;

use std::fmt::Write;
use std::time::Duration;

use bytesize::ByteSize;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_core::rundir::summary::Summary;
use html_escape::encode_quoted_attribute as escaped;

use self::figures::Figures;
use super::words;

const CAUSES_SHOWN: usize = 30;

pub fn page(run: &RunDir, summary: &Summary) -> Result<String, RunDirError> {
    let mut catalog = Catalog::load(run)?;
    let figures = Figures::gather(run, &catalog.workload)?;
    let name = catalog
        .source
        .as_ref()
        .map_or_else(|| run.path.display().to_string(), |(name, _)| name.clone());
    let (title, style) = (escaped(&name), include_str!("style.css"));
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}: hq-tasks report</title><style>{style}</style>\n<main><h1>{title}</h1>"
    );
    let reason = summary
        .reason
        .as_ref()
        .map(|reason| format!(": {}", escaped(reason)))
        .unwrap_or_default();
    let when = words::moment(summary.updated_millis);
    let _ = write!(
        page,
        "<p class=\"note\"><b>{}</b>{reason} · as of {} {} UTC</p>",
        summary.state.name(),
        &when[..10],
        &when[11..19]
    );
    page += &tiles(summary, &figures);
    summary
        .advice
        .iter()
        .for_each(|advice| _ = write!(page, "<p class=\"note\">{}.</p>", escaped(advice)));
    page += &causes(summary);

    if figures.attempts > 0 {
        let mut describe = |task| {
            let position = catalog.workload.ids.position(task)?;
            Some(words::brief(
                &catalog.lines.task(&catalog.workload, position, 0).ok()?.0,
            ))
        };
        let _ = write!(
            page,
            "<h2>Timeline</h2>{}",
            charts::timeline(&figures, &mut describe)
        );
        let _ = write!(
            page,
            "<h2>CPUs in use</h2>{}",
            charts::use_over_time(&figures, 0)
        );
        if figures.held[1].iter().any(|&gpus| gpus > 0.0) {
            let _ = write!(
                page,
                "<h2>GPUs in use</h2>{}",
                charts::use_over_time(&figures, 1)
            );
        }
        let durations = charts::histogram(&figures.durations, |micros| {
            charts::short_time(Duration::from_micros(micros))
        });
        let memory = charts::histogram(&figures.memory, |kib| {
            ByteSize(kib << 10).to_string().replace(".0", "")
        });
        let _ = write!(
            page,
            "<div class=\"pair\"><div><h2>Tasks by duration</h2>{durations}</div><div><h2>Tasks by peak memory</h2>{memory}</div></div>"
        );
    }
    Ok(page + "</main></html>\n")
}

fn tiles(summary: &Summary, figures: &Figures) -> String {
    let tasks = summary.tasks;
    let counts = [
        (tasks.total, "tasks"),
        (tasks.succeeded, "succeeded"),
        (tasks.failed, "failed"),
        (tasks.skipped, "skipped"),
        (tasks.cancelled, "cancelled"),
        (tasks.running, "running"),
        (tasks.waiting, "waiting"),
    ];
    let counts = counts
        .into_iter()
        .filter(|&(count, label)| count > 0 || label == "succeeded")
        .map(|(count, label)| (count.to_string(), label));
    let others = [
        (
            figures.nodes.to_string(),
            if figures.nodes == 1 { "node" } else { "nodes" },
        ),
        (words::duration(figures.length), "running time"),
    ];
    let tile = |(value, label): (String, &str)| {
        format!("<div class=\"{label}\"><b>{value}</b>{label}</div>")
    };
    format!(
        "<div class=\"tiles\">{}</div>",
        counts.chain(others).map(tile).collect::<String>()
    )
}

fn causes(summary: &Summary) -> String {
    let mut text = String::from(if summary.causes.is_empty() {
        ""
    } else {
        "<h2>Causes of failure, earliest first</h2>"
    });
    for cause in summary.causes.iter().take(CAUSES_SHOWN) {
        let quote = words::quoted(&cause.stderr_tail, 6, "").replace("\n| ", "\n");
        let (name, example, quote) = (
            escaped(&cause.cause),
            escaped(&cause.description),
            escaped(quote.trim_start()),
        );
        let _ = write!(
            text,
            "<div class=\"cause\"><b>{}</b><div>{name}<p class=\"note\">{example}</p><pre>{quote}</pre></div></div>",
            cause.count
        );
    }
    text
}
