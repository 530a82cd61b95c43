//! The stack that a program starts with, as the System V ABI lays it out.

use sedge_pal::guest::Sink;
use zerocopy::IntoBytes;

use super::Image;
use crate::base::prelude::*;
use crate::memory::{AddressSpace, Content, MapFlags, Placement, Protection, page_floor};
use crate::process::attributes::Layout;

/// What Linux maps below the arguments at first. The host grows it from there.
const FIRST_ROOM: u64 = 128 << 10;
const PLATFORM: &[u8] = b"x86_64\0";
const RANDOM_BYTES: usize = 16;

pub(crate) fn build(
    space: &mut AddressSpace,
    image: &Image,
    mut auxiliary: Vec<[u64; 2]>,
) -> Result<Layout> {
    let top = space.layout.stack_top;
    let size = |strings: &[Vec<u8>]| strings.iter().map(|text| text.len() as u64 + 1).sum::<u64>();
    let path = top - 8 - size(core::slice::from_ref(&image.path));
    let environment = path - size(&image.environment)..path;
    let arguments = environment.start - size(&image.arguments)..environment.start;
    let platform = arguments.start - PLATFORM.len() as u64;
    let random = platform - RANDOM_BYTES as u64;

    let mut text = vec![0; RANDOM_BYTES];
    pal::system::random(Sink::own(&mut text), 0)?;
    text.extend(PLATFORM);
    let mut words = vec![image.arguments.len() as u64];
    for list in [&image.arguments, &image.environment] {
        for string in list {
            words.push(random + text.len() as u64);
            text.extend(string);
            text.push(0);
        }
        words.push(0);
    }
    text.extend(&image.path);
    auxiliary.extend([
        [libc::AT_RANDOM, random],
        [libc::AT_EXECFN, path],
        [libc::AT_PLATFORM, platform],
        [libc::AT_NULL, 0],
    ]);
    words.extend(auxiliary.as_flattened());

    let stack_start = (random - words.as_bytes().len() as u64) & !15;
    let bottom = page_floor(stack_start) - FIRST_ROOM;
    let mut protection = Protection::READ_WRITE;
    protection.set(Protection::PROT_EXEC, image.program.wants_executable_stack);
    let flags = MapFlags::PRIVATE | MapFlags::MAP_ANONYMOUS | MapFlags::MAP_GROWSDOWN;
    space.map(Placement::Vacant(bottom), top - bottom, protection, flags, Content::Stack, None)?;
    pal::guest::write(GuestAddr(random), &text)?;
    pal::guest::write(GuestAddr(stack_start), words.as_bytes())?;
    Ok(Layout { stack_start, arguments, environment, auxiliary, ..Layout::default() })
}
