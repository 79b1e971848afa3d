//! Security score against latency. Many ciphers share a score, so each has a row in its score's band.

use std::time::Duration;

use flexcrypt::ciphers;
use flexcrypt_benches::Result;
use flexcrypt_benches::batch::{FLAKE_BYTES, crypt};
use flexcrypt_benches::samples::Samples;
use plotters::prelude::{Circle, Color};
use plotters::style::text_anchor::HPos;

use crate::canvas::{BLUE, Canvas, ORANGE, WIDTH, render};

const ROUNDS: usize = 5;
const TIME: Duration = Duration::from_millis(80);

const TOP: i32 = 64;
const ROW: i32 = 20;
const LEFT: i32 = 190;
const RIGHT: i32 = WIDTH - 30;

struct CipherPoint {
    name: &'static str,
    score: f64,
    /// To seal a flake, and to open one.
    microseconds: [f64; 2],
}

/// The highest score comes first, and within a score the quickest cipher.
fn measure() -> Result<Vec<CipherPoint>> {
    let mut samples: Vec<_> =
        ciphers::all().map(|info| (info, <[Samples; 2]>::default())).collect();
    for _ in 0..ROUNDS {
        for (info, [seal, open]) in &mut samples {
            let speed = ciphers::measure(&*crypt(info.name)?, TIME)?;
            seal.add(FLAKE_BYTES as f64 * 1e6 / speed.seal_bytes_per_second);
            open.add(FLAKE_BYTES as f64 * 1e6 / speed.open_bytes_per_second);
        }
    }
    let mut points: Vec<_> = (samples.into_iter())
        .map(|(info, times)| CipherPoint {
            name: info.name,
            score: info.rounds + info.randomization,
            microseconds: times.map(|times| times.quantile(0.5)),
        })
        .collect();
    let total = |point: &CipherPoint| point.microseconds.iter().sum::<f64>();
    points.sort_by(|a, b| b.score.total_cmp(&a.score).then(total(a).total_cmp(&total(b))));
    Ok(points)
}

pub fn draw() -> Result<String> {
    let points = measure()?;
    let decades = || points.iter().flat_map(|point| point.microseconds).map(f64::log10);
    let least = decades().fold(f64::INFINITY, f64::min).floor();
    let most = decades().fold(least + 1.0, f64::max).ceil();
    let x =
        |decade: f64| LEFT + ((decade - least) / (most - least) * f64::from(RIGHT - LEFT)) as i32;
    let bottom = TOP + ROW * points.len() as i32;

    render("Security score against latency", bottom + 48, |canvas| {
        canvas.text("Score", (8, TOP - 14), HPos::Left)?;
        for (side, label) in ["seal", "open"].into_iter().enumerate() {
            let left = RIGHT - 110 + 70 * side as i32;
            mark(canvas, side, (left, TOP - 14))?;
            canvas.text(label, (left + 10, TOP - 14), HPos::Left)?;
        }
        for decade in least as i32..=most as i32 {
            let (x, decimals) = (x(decade.into()), decade.min(0).unsigned_abs() as usize);
            canvas.rule((x, TOP), (x, bottom))?;
            let label = format!("{:.decimals$}", 10f64.powi(decade));
            canvas.text(&label, (x, bottom + 14), HPos::Center)?;
        }
        let caption = "Microseconds per 4 KiB, with authentication (further left is faster)";
        canvas.text(caption, ((LEFT + RIGHT) / 2, bottom + 36), HPos::Center)?;

        let mut top = TOP;
        for band in points.chunk_by(|a, b| a.score == b.score) {
            canvas.rule((8, top), (RIGHT, top))?;
            let middle = top + ROW * band.len() as i32 / 2;
            canvas.text(&format!("{:.2}", band[0].score), (8, middle), HPos::Left)?;
            for point in band {
                canvas.text(point.name, (LEFT - 10, top + ROW / 2), HPos::Right)?;
                for (side, time) in point.microseconds.into_iter().enumerate() {
                    mark(canvas, side, (x(time.log10()), top + ROW / 2))?;
                }
                top += ROW;
            }
        }
        canvas.rule((8, bottom), (RIGHT, bottom))
    })
}

/// A dot for sealing and a ring for opening, so that both show when they coincide.
fn mark(canvas: &Canvas, side: usize, at: (i32, i32)) -> Result<()> {
    let (radius, style) = [(4, BLUE.filled()), (6, ORANGE.stroke_width(2))][side];
    Ok(canvas.0.draw(&Circle::new(at, radius, style))?)
}
