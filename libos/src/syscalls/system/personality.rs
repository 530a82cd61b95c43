//! The execution domain. The LibOS keeps it, since the host's would apply to Sedge too.

use sedge_pal::system::machine::{Name, Names};

use crate::base::prelude::*;
use crate::process::Task;

syscalls! { System:
    personality(persona: Persona), partial("the ADDR_COMPAT_LAYOUT and ADDR_LIMIT flags change no address");
}

constants! { Domain: u32 { PER_LINUX = 0, PER_BSD = 6, PER_LINUX32 = 8, PER_OSF4 = 15, PER_HPUX = 16 } }

flags! {
    Persona: u32, with Domain = 0xff {
        UNAME26, ADDR_NO_RANDOMIZE, FDPIC_FUNCPTRS, MMAP_PAGE_ZERO, ADDR_COMPAT_LAYOUT,
        READ_IMPLIES_EXEC, ADDR_LIMIT_32BIT, SHORT_INODE, WHOLE_SECONDS, STICKY_TIMEOUTS,
        ADDR_LIMIT_3GB,
    }
}

const QUERY: Persona = Persona(u32::MAX);

fn personality(task: &Task, persona: Persona) -> Result<u32> {
    if persona != QUERY {
        task.memory().lock().read_implies_execute = persona.contains(Persona::READ_IMPLIES_EXEC);
    }
    Ok(if persona == QUERY { task.personality() } else { task.set_personality(persona.0) })
}

/// The names as `uname` gives them under the caller's personality.
pub(super) fn disguise(task: &Task, mut names: Names) -> Names {
    let persona = Persona(task.personality());
    if Domain(persona.0 & 0xff) == Domain::PER_LINUX32 {
        names.machine = Name::new(b"i686");
    }
    if persona.contains(Persona::UNAME26) {
        let release = String::from_utf8_lossy(names.release.text()).into_owned();
        let suffix = release.trim_start_matches(|next: char| next.is_ascii_digit() || next == '.');
        let minor = release.split('.').nth(1).and_then(|minor| minor.parse::<u8>().ok());
        names.release =
            Name::new(format!("2.6.{}{suffix}", 60 + u32::from(minor.unwrap_or(0))).as_bytes());
    }
    names
}
