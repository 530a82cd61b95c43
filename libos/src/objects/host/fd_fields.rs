//! Translates the fds in the argument of a device's call, where its class says that they are.
//!
//! The argument stays in the guest's memory, since it holds pointers of which only the driver knows.
//! So such a field has the host's number for the length of the call.

use sedge_pal::file::ioctl::{NewFdSlot, Request};
use smallvec::{SmallVec, smallvec};

use crate::base::config::NodeId;
use crate::base::devices::{Flow, Node, Step, Version};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{File, Origin};

/// Stands for an fd that is not open, so that the driver gives its own error.
const CLOSED: i32 = i32::MAX;

type Places = SmallVec<[GuestAddr; 8]>;

/// Where `steps` lead from `start`. What cannot be read leads nowhere, and is the driver's to refuse.
fn follow(steps: &[Step], start: GuestAddr, version: Version) -> Places {
    let mut places: Places = smallvec![start];
    for &step in steps {
        let past = |place: GuestAddr, offset: u16| place + usize::from(offset);
        let short = |place, offset| In::<u16>::new(past(place, offset)).read();
        match step {
            _ if places.is_empty() => break,
            Step::Is16(offset, value) => places.retain(|place| short(*place, offset) == Ok(value)),
            Step::Is32(offset, value) => {
                places.retain(|place| In::<u32>::new(past(*place, offset)).read() == Ok(value))
            }
            Step::Version(from, below) => places.retain(|_| (from..below).contains(&version)),
            Step::Skip(offset) => places.iter_mut().for_each(|place| *place = past(*place, offset)),
            Step::Follow(offset) => places.retain(|place| {
                In::new(past(*place, offset)).read().map(|to| *place = GuestAddr(to)).is_ok()
            }),
            Step::Each { first, count, size } => {
                let elements = |place| {
                    let indexes = 0..usize::from(short(place, count).unwrap_or(0));
                    indexes.map(move |index| past(place, first) + index * usize::from(size))
                };
                places = places.into_iter().flat_map(elements).collect();
            }
            Step::Back => places = smallvec![start],
        }
    }
    places
}

/// The fields of a request, or with `None` of a write.
fn fields(
    (node, version): (&Node, Version),
    code: Option<u32>,
    start: GuestAddr,
) -> Vec<(GuestAddr, Flow)> {
    let mut found = Vec::new();
    for field in node.fds {
        let applies = match (field.requests, code) {
            (Some(requests), Some(code)) => requests.contains(code),
            (requests, code) => requests.is_none() && code.is_none(),
        };
        if applies {
            found.extend(follow(field.steps, start, version).iter().map(|&it| (it, field.flow)));
        }
    }
    found.sort_unstable_by_key(|(place, _)| place.0);
    found.dedup_by_key(|(place, _)| place.0);
    found
}

/// A field that has been changed for the host. It gets the guest's value back, unless something else
/// has been written there since.
struct Changed {
    field: InOut<i32>,
    guest: i32,
    host: i32,
    /// Keeps the host's number from being used again.
    _file: Option<Arc<File>>,
}

impl Drop for Changed {
    fn drop(&mut self) {
        if self.field.read() == Ok(self.host) {
            let _ = self.field.write(&self.guest);
        }
    }
}

/// Makes `call` with the host's numbers in its argument, and gives the guest the fds that it opens.
pub(super) fn translating<T>(
    task: &Task,
    node: (&Node, Version),
    (code, argument): (Option<u32>, GuestAddr),
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (mut changed, mut expected) = (Vec::new(), Vec::new());
    for (place, flow) in fields(node, code, argument) {
        let field = InOut::<i32>::new(place);
        let Ok(guest) = field.read() else { continue };
        if flow == Flow::Out || flow == Flow::InOrOut && guest < 0 {
            expected.push((task.files().reserve()?, NewFdSlot::clear(place)?, field));
            changed.push(Changed { field, guest, host: NewFdSlot::EMPTY, _file: None });
        } else if guest >= 0 {
            let file = task.file(Fd(guest)).ok();
            let host = file.as_ref().map_or(CLOSED, |file| file.host.number());
            field.write(&host)?;
            changed.push(Changed { field, guest, host, _file: file });
        }
    }
    let result = call()?;
    for (number, slot, field) in expected {
        if let Some((host, close_on_exec)) = slot.take() {
            field.write(&number.fd.0)?;
            number.install(File::recognize(host, Origin::default()), close_on_exec);
        }
    }
    Ok(result)
}

/// `None` if the node's class does not have this request.
pub(super) fn request(
    task: &Task,
    id: NodeId,
    host: &HostFd,
    code: u32,
    argument: u64,
) -> Option<Result<u64>> {
    let (node, version) = task.config().devices.node(id)?;
    let call = || task.block(|| host.request(Request::unlisted(code), argument));
    (node.requests.iter().any(|requests| requests.contains(code)))
        .then(|| translating(task, (node, version), (Some(code), GuestAddr(argument)), call))
}
