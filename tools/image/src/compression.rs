//! Tells by its first bytes how a layer or an archive is compressed, as Docker does, and reads it.

use std::io::{self, BufRead, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::error::{Context, fail};

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(input: &mut impl BufRead) -> io::Result<Self> {
        Ok(match input.fill_buf()? {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
                fail!("it is compressed with xz or bzip2, and Sedge reads gzip and zstd")
            }
            _ => Self::None,
        })
    }

    /// Of an OCI layer.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::None => "application/vnd.oci.image.layer.v1.tar",
            Self::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
            Self::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
        }
    }

    pub fn reader<'a>(self, input: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
            Self::Zstd => Box::new(Zstd { input, frame: FrameDecoder::new() }),
        }
    }
}

/// Reads any number of frames, some of them skippable, as `zstd:chunked` layers have them.
struct Zstd<R> {
    input: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let Self { input, frame } = self;
        while frame.can_collect() == 0 {
            let step = if !frame.is_finished() {
                frame.decode_blocks(&mut *input, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
            } else if input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                frame.reset(&mut *input)
            };
            match step {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => _ = io::copy(&mut input.take(length.into()), &mut io::sink())?,
                step => step.context(|| "bad zstd data")?,
            }
        }
        frame.read(to)
    }
}
