//! `flexcrypt export`. It changes no byte of the volume, and stops at the first it cannot verify.

use std::path::PathBuf;

use flexcrypt::{Header, Result, Volume};

use crate::args::VolumeArgs;
use crate::image::{self, CHUNK_BYTES};
use crate::output;
use crate::sink::Sink;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArgs,

    /// The raw image to write or replace (- is standard output)
    file: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let location = args.volume.location()?;
    let header = Header::read(&location)?;
    let mut sink = Sink::open(&args.file, &location, args.volume.secret.file())?;
    // Once to spare the user the prompt, and again because only then is the size authentic.
    sink.must_hold(header.size_bytes)?;
    let volume = args.volume.open_read_only()?;
    sink.must_hold(volume.size_bytes())?;
    copy(&volume, &mut sink)?;
    sink.finish()
}

fn copy(volume: &Volume, sink: &mut Sink) -> Result<()> {
    let size_bytes = volume.size_bytes();
    let bar = output::progress("Exporting", Some(size_bytes));
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut offset = 0;
    while offset < size_bytes {
        for extent in volume.extents(offset, size_bytes - offset, 1024)? {
            let end = offset + extent.length_bytes;
            if !extent.written && sink.is_sparse() {
                sink.skip(extent.length_bytes)?;
                offset = end;
            }
            while offset < end {
                let chunk = &mut buffer[..(end - offset).min(CHUNK_BYTES as u64) as usize];
                volume.read_at(offset, chunk)?;
                write(sink, chunk)?;
                offset += chunk.len() as u64;
                bar.set_position(offset);
            }
        }
        bar.set_position(offset);
    }
    Ok(())
}

fn write(sink: &mut Sink, chunk: &[u8]) -> Result<()> {
    if !sink.is_sparse() {
        return sink.write(chunk);
    }
    image::runs(chunk).into_iter().try_for_each(|(run, is_zero)| match is_zero {
        true => sink.skip(run.len() as u64),
        false => sink.write(&chunk[run]),
    })
}
