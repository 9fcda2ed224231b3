//! A bar chart, as SVG.

pub struct Bar {
    pub name: String,
    pub value: f64,
}

/// The bars whose names start with `ours` stand out.
pub fn bars(title: &str, ours: &str, bars: &[Bar]) -> String {
    let largest = bars.iter().map(|bar| bar.value).fold(1.0, f64::max);
    let height = 52 + 28 * bars.len();
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="24" font-weight="bold">{title}</text>
"#
    );
    for (index, Bar { name, value }) in bars.iter().enumerate() {
        let top = 40 + 28 * index;
        let baseline = top + 15;
        let width = 400.0 * value / largest;
        let after_bar = 306.0 + width;
        let colour = if name.starts_with(ours) {
            "#1f7a5a"
        } else {
            "#9aa5b1"
        };
        svg += &format!(r#"<text x="290" y="{baseline}" text-anchor="end">{name}</text>"#);
        svg +=
            &format!(r#"<rect x="300" y="{top}" width="{width:.0}" height="20" fill="{colour}"/>"#);
        svg += &format!(r#"<text x="{after_bar:.0}" y="{baseline}">{value:.0}</text>"#);
        svg += "\n";
    }
    svg + "</svg>\n"
}
