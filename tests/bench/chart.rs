//! A bar chart, as SVG.

use std::fmt::Write;

/// The bars whose names start with `ours` stand out.
pub fn bars(title: &str, ours: &str, bars: &[(String, f64)]) -> String {
    let (most, height) = (
        bars.iter().map(|bar| bar.1).fold(1.0, f64::max),
        52 + 28 * bars.len(),
    );
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<text x=\"12\" y=\"24\" font-weight=\"bold\">{title}</text>\n"
    );
    for (index, (name, value)) in bars.iter().enumerate() {
        let (top, width) = (40 + 28 * index, 400.0 * value / most);
        let (colour, baseline) = (
            if name.starts_with(ours) {
                "#1f7a5a"
            } else {
                "#9aa5b1"
            },
            top + 15,
        );
        let _ = writeln!(
            svg,
            "<text x=\"290\" y=\"{baseline}\" text-anchor=\"end\">{name}</text>\
             <rect x=\"300\" y=\"{top}\" width=\"{width:.0}\" height=\"20\" fill=\"{colour}\"/>\
             <text x=\"{:.0}\" y=\"{baseline}\">{value:.0}</text>",
            306.0 + width
        );
    }
    svg + "</svg>\n"
}
