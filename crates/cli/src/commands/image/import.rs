//! `flexcrypt import`.
//!
//! An image of known size that does not fit is refused before anything is written. Holes and zeros
//! take no space in the volume. What lies beyond the image's end is left as it was.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use flexcrypt::{CreateOptions, Error, ErrorKind, Header, Location, RemoteImage, Result, Volume};
use flexcrypt_cli_common::{KdfArgs, format_size, is_stdin, parse_size};
use rustix::io::Errno;

use super::{CHUNK_BYTES, clear, container, is_same, name, runs};
use crate::common::{VolumeArgs, output, usage};

#[derive(clap::Args)]
pub struct ImportArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// The raw image to read: a file, a block device, an NBD URI, or - for standard input
    file: PathBuf,

    /// Even if that destroys the files that `flexcrypt mount` keeps in the volume
    #[arg(long)]
    force: bool,

    /// First create the volume, as large as the image
    #[arg(long, help_heading = "Creating", conflicts_with = "force")]
    create: bool,

    /// Make it this large instead, as an image from a pipe needs
    #[arg(long, value_name = "N", value_parser = parse_size, requires = "create", help_heading = "Creating")]
    size: Option<u64>,

    /// The cipher of the new volume [default: auto]
    #[arg(long, value_name = "NAME", requires = "create", help_heading = "Creating")]
    cipher: Option<String>,

    #[command(flatten, next_help_heading = "Creating")]
    kdf: KdfArgs,
}

pub fn run(args: &ImportArgs) -> Result<()> {
    let location = args.volume.location()?;
    if is_stdin(&args.file) && args.volume.secret.uses_stdin() {
        return Err(usage("standard input cannot be both the secret and the image; name a file"));
    }
    let mut source = ImportSource::open(&args.file, &location)?;
    let volume = if args.create {
        create(args, &source, &location)
    } else {
        open(args, &source, &location)
    }?;
    let copied_bytes = copy(&mut source, &volume, &location)?;
    volume.close()?;
    output::print(&format!("Imported {} into {location}", format_size(copied_bytes)))
}

fn create(args: &ImportArgs, source: &ImportSource, location: &Location) -> Result<Volume> {
    let unknown = || usage(format!("the size of {} is not known; give --size", source.name));
    let size_bytes = args.size.or(source.size_bytes()).ok_or_else(unknown)?.max(1);
    let size_bytes = size_bytes.checked_next_multiple_of(4096).unwrap_or(size_bytes);
    source.must_fit(size_bytes)?;
    let secret = &args.volume.secret;
    secret.needs().spare_store(location, ErrorKind::WouldOverwrite)?;
    args.volume.needs()?.spare_stdout()?;
    let options = args.kdf.apply(CreateOptions::new().size_bytes(size_bytes));
    let options = args.cipher.iter().fold(options, CreateOptions::cipher);
    let options = args.volume.counter.iter().fold(options, CreateOptions::counter);
    options.create_with(location, || secret.read_new(location)).map_err(|error| {
        match error.kind() {
            kind @ ErrorKind::WouldOverwrite if location.exists() => Error::new(
                kind,
                format!("{location} already holds data; name a new file, or leave out --create"),
            ),
            _ => error,
        }
    })
}

fn open(args: &ImportArgs, source: &ImportSource, location: &Location) -> Result<Volume> {
    // Once to spare the user the prompt, and again because only then is the size authentic.
    let header = Header::read(location).map_err(|error| match error.kind() {
        // The usual advice, to create a volume there, would destroy the image.
        ErrorKind::NotAVolume if args.file.is_file() && Header::read(&args.file).is_ok() => usage(
            format!("{} is the volume and {location} is not; name the volume first", source.name),
        ),
        _ => error,
    })?;
    source.must_fit(header.size_bytes)?;
    let volume = args.volume.open_writable()?;
    if volume.needs().changes(if args.file == *"-" { "/dev/stdin".as_ref() } else { &args.file }) {
        return Err(usage(format!("{} is a part of the volume; name a raw image", source.name)));
    }
    source.must_fit(volume.size_bytes())?;
    // An image is how a damaged disk is mended, so damage is no reason to refuse. An error may pass.
    let unless_damaged = |error: Error| match error.kind() {
        ErrorKind::Damaged => Ok(false),
        kind => Err(Error::new(kind, format!("{error}. To overwrite it unseen, give --force"))),
    };
    if !args.force && volume.holds_filesystem().or_else(unless_damaged)? {
        let problem = format!(
            "{location} holds files, which an image would destroy; to add a file, copy it into \
             the folder of `flexcrypt mount`, or else give --force"
        );
        return Err(Error::new(ErrorKind::WouldOverwrite, problem));
    }
    Ok(volume)
}

fn copy(source: &mut ImportSource, volume: &Volume, location: &Location) -> Result<u64> {
    let bar = output::progress("Importing", source.size_bytes());
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    let mut offset = 0;
    loop {
        let hole_bytes = source.read_next(&mut chunk)?;
        clear(volume, offset..offset + hole_bytes)?;
        offset += hole_bytes;
        if chunk.is_empty() {
            return Ok(offset);
        }
        if offset == 0
            && let Some(warning) =
                container::warning(&chunk, &source.name, source.path.as_deref(), location)
        {
            tracing::warn!("{warning}");
        }
        let fitting = (volume.size_bytes() - offset).min(chunk.len() as u64) as usize;
        for (run, is_zero) in runs(&chunk[..fitting]) {
            let start = offset + run.start as u64;
            match is_zero {
                true => clear(volume, start..start + run.len() as u64)?,
                false => volume.write_scratch_at(start, &mut chunk[run])?,
            }
        }
        offset += fitting as u64;
        if fitting < chunk.len() {
            let problem = format!(
                "{} is larger than the volume, which now holds only its first {offset} bytes; \
                 create a larger volume",
                source.name
            );
            return Err(Error::new(ErrorKind::OutOfRange, problem));
        }
        bar.set_position(offset);
    }
}

struct ImportSource {
    name: String,
    /// Absent unless another program could open it too.
    path: Option<PathBuf>,
    reader: ImageReader,
}

#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum ImageReader {
    File(FileImage),
    Remote(RemoteImage),
}

impl ImportSource {
    fn open(path: &Path, volume: &Location) -> Result<Self> {
        let location = if path == "-" { path.into() } else { Location::parse(path.as_os_str())? };
        if location.as_path().is_some() {
            let name = name(path, "standard input");
            let image = FileImage::open(path, &name, volume)?;
            let path = (path != "-" && image.span.is_some()).then(|| path.to_owned());
            return Ok(Self { name, path, reader: ImageReader::File(image) });
        }
        let own = volume.identities().unwrap_or_default();
        if location.identities().unwrap_or_default().iter().any(|store| own.contains(store)) {
            return Err(usage(format!("{location} is the volume itself; name a raw image")));
        }
        let reader = ImageReader::Remote(RemoteImage::open(&location)?);
        Ok(Self { name: location.to_string(), path: None, reader })
    }

    fn size_bytes(&self) -> Option<u64> {
        match &self.reader {
            ImageReader::File(image) => image.span.as_ref().map(|span| span.end - span.start),
            ImageReader::Remote(image) => Some(image.size_bytes()),
        }
    }

    fn must_fit(&self, volume_bytes: u64) -> Result<()> {
        let Some(size) = self.size_bytes().filter(|size| *size > volume_bytes) else {
            return Ok(());
        };
        let problem = format!(
            "{} is larger than the volume ({size} bytes against {volume_bytes}), so nothing was \
             written; create a larger volume",
            self.name
        );
        Err(Error::new(ErrorKind::OutOfRange, problem))
    }

    /// Gives the length of the hole that comes next, and puts what follows it in `chunk`.
    fn read_next(&mut self, chunk: &mut Vec<u8>) -> Result<u64> {
        match &mut self.reader {
            ImageReader::File(image) => image
                .read_next(chunk)
                .map_err(|error| Error::io(format_args!("read {}", self.name), error)),
            ImageReader::Remote(image) => image.read_next(chunk),
        }
    }
}

struct FileImage {
    file: File,
    /// The offsets of the image in the file, unless it is a stream.
    span: Option<Range<u64>>,
}

impl FileImage {
    fn open(path: &Path, name: &str, volume: &Location) -> Result<Self> {
        let failed = |error| Error::io(format_args!("read {name}"), error);
        let file = if path == "-" { output::unbuffered(io::stdin()) } else { File::open(path) };
        let mut file = file.map_err(failed)?;
        let found = file.metadata().map_err(failed)?;
        if is_same(&found, volume.as_path()) {
            return Err(usage(format!("{name} is the volume itself; name a raw image")));
        }
        if found.is_dir() || file.is_terminal() {
            let what = if found.is_dir() { "a folder" } else { "a terminal" };
            return Err(usage(format!("{name} is {what}; name a raw image, or pipe one in")));
        }
        let mut span = None;
        if found.is_file() && found.len() > 0 || found.file_type().is_block_device() {
            let start = file.stream_position().map_err(failed)?;
            span = Some(start..file.seek(SeekFrom::End(0)).map_err(failed)?.max(start));
            file.seek(SeekFrom::Start(start)).map_err(failed)?;
        }
        Ok(Self { file, span })
    }

    fn read_next(&mut self, chunk: &mut Vec<u8>) -> io::Result<u64> {
        let hole_bytes = self.skip_hole()?;
        chunk.clear();
        (&self.file).take(CHUNK_BYTES as u64).read_to_end(chunk).map(|_| hole_bytes)
    }

    /// Moves past the hole that comes next, if any, and gives its length.
    fn skip_hole(&mut self) -> io::Result<u64> {
        let Some(span) = &self.span else { return Ok(0) };
        let here = self.file.stream_position()?;
        let data = match rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(here)) {
            Err(Errno::NXIO) => span.end,
            found => found.unwrap_or(here),
        };
        Ok(self.file.seek(SeekFrom::Start(data.min(span.end).max(here)))? - here)
    }
}
