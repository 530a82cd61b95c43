//! The host's native asynchronous I/O.

use core::sync::atomic::AtomicU32;

use crate::abi::Timespec;
use crate::errno::Result;
use crate::fd::HostFd;
use crate::guest::GuestAddr;
use crate::host::Word;

/// A context, whose ring the host maps among Sedge's own pages. It lasts until it is destroyed or
/// the process ends, and a forked child has none.
pub struct Context(u64);

/// What a request does, as in `struct iocb`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operation {
    pub transfer_flags: u32,
    pub opcode: u16,
    pub priority: i16,
}

/// Linux's `struct iocb`. An event names its request by [`Request::identity`].
#[repr(C)]
pub struct Request {
    data: u64,
    /// The host writes it.
    key: AtomicU32,
    transfer_flags: u32,
    opcode: u16,
    priority: i16,
    fd: i32,
    buffer: u64,
    len: u64,
    offset: i64,
    reserved: u64,
    flags: u32,
    notified: i32,
}

/// The part of a file that a request is about, and the guest memory on its other side.
pub struct Extent {
    pub buffer: GuestAddr,
    pub len: u64,
    pub offset: i64,
}

impl Request {
    /// The fds must stay open until it is submitted. `data` comes back in the event.
    pub fn new(
        data: u64,
        operation: Operation,
        extent: Extent,
        flags: u32,
        file: &HostFd,
        notified: Option<&HostFd>,
    ) -> Self {
        let (Operation { transfer_flags, opcode, priority }, Extent { buffer, len, offset }) =
            (operation, extent);
        let (key, fd, notified) = (AtomicU32::new(0), file.0, notified.map_or(-1, |fd| fd.0));
        Self {
            data,
            key,
            transfer_flags,
            opcode,
            priority,
            fd,
            buffer: buffer.word(),
            len,
            offset,
            reserved: 0,
            flags,
            notified,
        }
    }

    /// Its address, so it must not move while it is under way.
    pub fn identity(&self) -> u64 {
        core::ptr::from_ref(self) as u64
    }
}

impl Context {
    pub fn new(capacity: u32) -> Result<Self> {
        let mut id = 0u64;
        // SAFETY: writes the id, and maps pages that were unused.
        unsafe { host!(SYS_io_setup, capacity, &raw mut id) }?;
        Ok(Self(id))
    }

    /// Waits for whatever cannot be cancelled.
    pub fn destroy(&self) -> Result<()> {
        // SAFETY: unmaps only the ring, to which nothing refers.
        unsafe { host!(SYS_io_destroy, self.0) }.map(drop)
    }

    pub fn submit(&self, request: &Request) -> Result<()> {
        let list = [core::ptr::from_ref(request)];
        // SAFETY: copies the request and writes only its atomic key; the buffer is the guest's.
        unsafe { host!(SYS_io_submit, self.0, 1, list.as_ptr()) }.map(drop)
    }

    pub fn cancel(&self, request: &Request) -> Result<()> {
        // SAFETY: reads the request's key.
        unsafe { host!(SYS_io_cancel, self.0, core::ptr::from_ref(request), 0) }.map(drop)
    }

    /// The next `struct io_event`, unless `timeout` passes first. A signal gives `EINTR`.
    pub fn next_event(&self, timeout: &Timespec) -> Result<Option<[u64; 4]>> {
        let mut event = [0; 4];
        // SAFETY: reads the timeout, and writes one event.
        let count =
            unsafe { host!(SYS_io_getevents, self.0, 1, 1, event.as_mut_ptr(), Some(timeout)) }?;
        Ok((count == 1).then_some(event))
    }

    /// Fills the guest's array with between `least` and `most` events. May sleep.
    pub fn take_events(
        &self,
        least: i64,
        most: i64,
        events: GuestAddr,
        timeout: Option<&Timespec>,
    ) -> Result<usize> {
        // SAFETY: reads the timeout; the array is the guest's.
        unsafe { host_blocking!(SYS_io_getevents, self.0, least, most, events, timeout) }
            .map(|count| count as usize)
    }
}
