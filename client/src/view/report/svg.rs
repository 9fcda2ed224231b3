//! Writes the few kinds of SVG element that the charts are made of. Text is escaped here.

use crate::taskfile::diagnostic::printable;

/// Text for an element or an attribute. Of the control characters only newlines stay as they are.
pub fn escaped(text: &str) -> String {
    let lines: Vec<String> = text
        .split('\n')
        .map(|line| printable(line.as_bytes()))
        .collect();
    html_escape::encode_quoted_attribute(&lines.join("\n")).into_owned()
}

/// The `x` and `y` are those of the top left corner.
#[derive(Clone, Copy)]
pub struct Area {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// Which part of a label is at its `x`.
#[derive(Clone, Copy)]
pub enum Anchor {
    Middle,
    End,
}

/// Each element takes its colour from a class of `style.css`.
pub struct Svg(String);

impl Svg {
    pub fn new(width: f64, height: f64) -> Self {
        Self(format!(
            r#"<svg role="img" viewBox="0 0 {width} {height}">"#
        ))
    }

    pub fn rectangle(&mut self, class: &str, area: Area) {
        self.start_rectangle(class, area);
        self.0 += "/>";
    }

    /// The browser shows `tip` while the pointer is over the rectangle.
    pub fn rectangle_with_tip(&mut self, class: &str, area: Area, tip: &str) {
        self.start_rectangle(class, area);
        self.0 += &format!("><title>{}</title></rect>", escaped(tip));
    }

    pub fn translucent_rectangle(&mut self, class: &str, area: Area, opacity: f64) {
        self.start_rectangle(class, area);
        self.0 += &format!(r#" opacity="{opacity}"/>"#);
    }

    fn start_rectangle(&mut self, class: &str, area: Area) {
        self.0 += &format!(
            r#"<rect class="{class}" x="{:.1}" y="{:.1}" width="{:.1}" height="{:.1}""#,
            area.x, area.y, area.width, area.height
        );
    }

    pub fn label(&mut self, x: f64, y: f64, anchor: Anchor, text: &str) {
        let anchor = match anchor {
            Anchor::Middle => "middle",
            Anchor::End => "end",
        };
        let text = escaped(text);
        self.0 += &format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#);
    }

    pub fn horizontal_line(&mut self, y: f64, left: f64, right: f64) {
        self.0 += &format!(r#"<line x1="{left}" x2="{right}" y1="{y}" y2="{y}"/>"#);
    }

    pub fn vertical_line(&mut self, x: f64, top: f64, bottom: f64) {
        self.0 += &format!(r#"<line x1="{x:.1}" x2="{x:.1}" y1="{top}" y2="{bottom}"/>"#);
    }

    pub fn dashed_vertical_line(&mut self, x: f64, top: f64, bottom: f64) {
        self.0 +=
            &format!(r#"<line class="dashed" x1="{x:.1}" x2="{x:.1}" y1="{top}" y2="{bottom}"/>"#);
    }

    /// `outline` is in SVG's own language for paths.
    pub fn path(&mut self, class: &str, outline: &str) {
        self.0 += &format!(r#"<path class="{class}" d="{outline}"/>"#);
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>"
    }
}
