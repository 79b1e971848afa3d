//! What the plots share. They have no background, and only colours of middle lightness, so that
//! they read on a light page and on a dark one.

use flexcrypt_benches::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub const WIDTH: i32 = 720;
pub const INK: RGBColor = RGBColor(0x76, 0x7c, 0x84);
pub const BLUE: RGBColor = RGBColor(0x2f, 0x81, 0xf7);
pub const ORANGE: RGBColor = RGBColor(0xd9, 0x73, 0x0d);
pub const GREEN: RGBColor = RGBColor(0x1f, 0x9e, 0x89);

pub struct Canvas<'a>(pub DrawingArea<SVGBackend<'a>, Shift>);

/// An SVG with a title, and whatever `draw` puts below that.
pub fn render(
    title: &str,
    height: i32,
    draw: impl FnOnce(&Canvas) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let backend = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32));
        let canvas = Canvas(backend.into_drawing_area());
        canvas.0.draw_text(title, &style(20, HPos::Center), (WIDTH / 2, 16))?;
        draw(&canvas)?;
        canvas.0.present()?;
    }
    Ok(svg)
}

impl Canvas<'_> {
    pub fn text(&self, text: &str, at: (i32, i32), anchor: HPos) -> Result<()> {
        Ok(self.0.draw_text(text, &style(16, anchor), at)?)
    }

    /// A faint line.
    pub fn rule(&self, from: (i32, i32), to: (i32, i32)) -> Result<()> {
        Ok(self.0.draw(&PathElement::new([from, to], INK.mix(0.35)))?)
    }
}

fn style(size: u32, anchor: HPos) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK).pos(Pos::new(anchor, VPos::Center))
}
