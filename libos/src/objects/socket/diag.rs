//! What `NETLINK_SOCK_DIAG` says of the instance's sockets.

use sedge_pal::socket::Socket;
use sedge_pal::system::procfs::Source;
use zerocopy::{FromBytes, IntoBytes};

use super::netlink_format::{attribute, first, push_attribute};
use super::tables::{self, Row};
use super::{address, diag_filter, unix};
use crate::base::prelude::*;
use crate::base::text;
use crate::process::Task;

const TCP_ESTABLISHED: u8 = 1;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;

abi_struct! {
    /// Linux's `struct inet_diag_sockid`. Each pair has the local end first, in the network's order.
    InternetId { ports: [u16; 2], hosts: [[u32; 4]; 2], interface: u32, cookie: [u32; 2] }
}
abi_struct! { InternetRequest { family: u8, protocol: u8, wanted: u8, _padding: u8, states: u32, id: InternetId } }
abi_struct! { UnixRequest { family: u32, states: u32, inode: u32, wanted: u32, cookie: [u32; 2] } }

abi_struct! { OldRequest { family: u8, _lengths: [u8; 2], wanted: u8, id: InternetId, states: u32, _tables: u32 } }

/// The kinds of request. The old one is for TCP, and its dump has both families.
pub(super) const TCPDIAG_GETSOCK: u16 = 18;
pub(super) const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// The bodies of the messages that answer `request`, each with its socket's inode, in the order of
/// those. It leaves out the inodes up to `after`.
pub(super) fn answer(
    task: &Task,
    (kind, request): (u16, &[u8]),
    is_dump: bool,
    after: u64,
) -> Result<impl Iterator<Item = Result<(u64, Vec<u8>)>>> {
    let requests = match kind {
        TCPDIAG_GETSOCK => renew(request, is_dump)?,
        SOCK_DIAG_BY_FAMILY => vec![request.to_vec()],
        _ => return Err(ENOENT),
    };
    let mut rows = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        let Some(name) = table(request)? else { continue };
        let later = tables::read(task, name)?.1.into_iter().filter(|row| row.inode > after);
        rows.extend(later.map(|row| (row, index, name == "unix")));
    }
    rows.sort_unstable_by_key(|(row, ..)| row.inode);
    Ok(rows.into_iter().filter_map(move |(row, index, is_unix)| {
        let describe = if is_unix { of_unix } else { of_internet };
        let body = describe(task, &requests[index], is_dump, &row).transpose()?;
        Some(body.map(|body| (row.inode, body)))
    }))
}

fn renew(old: &[u8], is_dump: bool) -> Result<Vec<Vec<u8>>> {
    let (OldRequest { family, wanted, id, states, .. }, attributes) =
        FromBytes::read_from_prefix(old).or(Err(EINVAL))?;
    let families = [libc::AF_INET as u8, libc::AF_INET6 as u8];
    let new = |family| {
        let protocol = libc::IPPROTO_TCP as u8;
        let new = InternetRequest { family, protocol, wanted, _padding: 0, states, id };
        [new.as_bytes(), attributes].concat()
    };
    Ok(families.into_iter().filter(|&it| is_dump || it == family).map(new).collect())
}

/// The host's table of the sockets that `request` is about. `None` if a guest has no such socket.
fn table(request: &[u8]) -> Result<Option<&'static str>> {
    match i32::from(*request.first().ok_or(EINVAL)?) {
        libc::AF_UNIX => first::<UnixRequest>(request).map(|_| Some("unix")).ok_or(EINVAL),
        libc::AF_INET | libc::AF_INET6 => internet_table(request),
        libc::AF_PACKET => Ok(None),
        0..=libc::AF_XDP => Err(ENOENT),
        _ => Err(EINVAL),
    }
}

fn internet_table(request: &[u8]) -> Result<Option<&'static str>> {
    const INET_DIAG_REQ_PROTOCOL: u16 = 3;
    let (request, attributes) = InternetRequest::read_from_prefix(request).or(Err(EINVAL))?;
    let protocol = attribute(attributes, INET_DIAG_REQ_PROTOCOL).and_then(first);
    let name = match (protocol.unwrap_or(i32::from(request.protocol)), request.family.into()) {
        (libc::IPPROTO_TCP, libc::AF_INET) => Some("tcp"),
        (libc::IPPROTO_TCP, _) => Some("tcp6"),
        (libc::IPPROTO_UDP, libc::AF_INET) => Some("udp"),
        (libc::IPPROTO_UDP, _) => Some("udp6"),
        (libc::IPPROTO_RAW, _) => None,
        _ => return Err(ENOENT),
    };
    // The host may have no IPv6.
    Ok(name.filter(|name| Source::Network(name).stat().is_ok()))
}

/// An option of a socket, at whatever length it has.
fn option(socket: Option<&HostFd>, level: i32, name: i32) -> Option<Vec<u8>> {
    let mut value = vec![0; 512];
    let len = Socket(socket?).own_option(level, name, &mut value).ok()?;
    value.truncate(len);
    Some(value)
}

fn fixed_option<T: FromBytes + IntoBytes + Default>(socket: Option<&HostFd>, name: i32) -> T {
    socket.and_then(|socket| Socket(socket).option(name).ok()).unwrap_or_default()
}

fn is_meant(asked: [u32; 2], cookie: [u32; 2]) -> bool {
    asked == [u32::MAX; 2] || asked == cookie
}

/// The two sides of a column such as `0100007F:0050`.
fn pair(row: &Row, column: usize) -> (&[u8], u32) {
    let (left, right) = text::split(row.word(column), b':').unwrap_or_default();
    (left, number(right))
}

fn number(digits: &[u8]) -> u32 {
    text::hexadecimal(digits).unwrap_or(0) as u32
}

fn of_internet(task: &Task, request: &[u8], is_dump: bool, row: &Row) -> Result<Option<Vec<u8>>> {
    const INET_DIAG_REQ_BYTECODE: u16 = 1;
    let (request, attributes) = InternetRequest::read_from_prefix(request).or(Err(EINVAL))?;
    let (ends, state) = ([pair(row, 1), pair(row, 2)], number(row.word(3)) as u8);
    let host =
        |digits: &[u8]| core::array::from_fn(|at| digits.chunks(8).nth(at).map_or(0, number));
    let (ports, hosts) = (ends.map(|end| (end.1 as u16).to_be()), ends.map(|end| host(end.0)));
    let is_tcp = i32::from(request.protocol) == libc::IPPROTO_TCP;
    let is_wanted = if is_dump {
        request.states.unbounded_shr(state.into()) & 1 != 0
            && (0..2).all(|end| [0, ports[end]].contains(&request.id.ports[end]))
    } else {
        // For UDP, Linux takes the ends of a datagram that the socket would receive.
        let words = if i32::from(request.family) == libc::AF_INET { 1 } else { 4 };
        (0..2).all(|end| {
            let asked = if is_tcp { end } else { 1 - end };
            let is_any = end == 1 && ports[1] == 0;
            is_any
                || request.id.ports[asked] == ports[end]
                    && (hosts[end] == [0; 4]
                        || request.id.hosts[asked][..words] == hosts[end][..words])
        })
    };
    let Some(socket) = is_wanted.then(|| row.socket()) else { return Ok(None) };
    let socket = socket.as_ref();
    let (interface, cookie) =
        (fixed_option(socket, libc::SO_BINDTOIFINDEX), fixed_option(socket, libc::SO_COOKIE));
    let id = InternetId { ports, hosts, interface, cookie };
    let subject = diag_filter::Subject { family: request.family, ports, hosts, interface };
    let passes = match attribute(attributes, INET_DIAG_REQ_BYTECODE) {
        _ if !is_dump => is_meant(request.id.cookie, cookie),
        program => subject.passes(program.unwrap_or_default())?,
    };
    if !passes {
        return Ok(None);
    }

    let ((unsent, unread), (timer, ticks)) = (pair(row, 4), pair(row, 5));
    let info = option(socket.filter(|_| is_tcp), libc::IPPROTO_TCP, libc::TCP_INFO);
    // A listener has its backlog in `tcpi_sacked`.
    let backlog = info.as_ref().filter(|_| state == TCP_LISTEN).and_then(|it| first(it.get(28..)?));
    let unsent = backlog.unwrap_or(number(unsent));
    let numbers = [ticks.saturating_mul(10), unread, unsent, row.user(task).0, row.inode as u32];
    let start = [request.family, state, number(timer) as u8, number(row.word(6)) as u8];
    let mut body = [&start, id.as_bytes(), numbers.as_bytes()].concat();

    let memory = option(socket, libc::SOL_SOCKET, libc::SO_MEMINFO);
    let short = memory.as_deref().and_then(first::<[u32; 6]>);
    let short = short.map(|all| [all[0], all[5], all[4], all[2]].as_bytes().to_vec());
    let congestion = option(socket.filter(|_| is_tcp), libc::IPPROTO_TCP, libc::TCP_CONGESTION);
    // INET_DIAG_MEMINFO, INET_DIAG_SKMEMINFO, INET_DIAG_INFO and INET_DIAG_CONG.
    for (kind, value) in [(1, short), (7, memory), (2, info), (4, congestion)] {
        if let Some(value) = value.filter(|_| request.wanted >> (kind - 1) & 1 != 0) {
            push_attribute(&mut body, kind, &value);
        }
    }
    Ok(Some(body))
}

fn of_unix(task: &Task, request: &[u8], is_dump: bool, row: &Row) -> Result<Option<Vec<u8>>> {
    const ACCEPTS: u32 = 1 << 16;
    const SS_CONNECTED: u32 = 3;
    let request: UnixRequest = first(request).ok_or(EINVAL)?;
    let state = match (number(row.word(3)) & ACCEPTS, number(row.word(5))) {
        (ACCEPTS, _) => TCP_LISTEN,
        (_, SS_CONNECTED) => TCP_ESTABLISHED,
        _ => TCP_CLOSE,
    };
    let is_wanted =
        if is_dump { request.states >> state & 1 != 0 } else { request.inode == row.inode as u32 };
    let Some(socket) = is_wanted.then(|| row.socket()) else { return Ok(None) };
    let socket = socket.as_ref();
    let cookie: [u32; 2] = fixed_option(socket, libc::SO_COOKIE);
    if !is_dump && !is_meant(request.cookie, cookie) {
        return Err(ESTALE);
    }
    let start = [libc::AF_UNIX as u8, number(row.word(4)) as u8, state, 0];
    let mut body = [&start, (row.inode as u32).as_bytes(), cookie.as_bytes()].concat();

    let name = match socket.and_then(|socket| Socket(socket).name().ok()) {
        Some(name) => unix::guest_name(task, address::split(&name).1),
        None => row.split_name(task).1,
    };
    let memory = option(socket, libc::SOL_SOCKET, libc::SO_MEMINFO);
    let unread = socket.and_then(|socket| Socket(socket).unread().ok());
    let unsent = memory.as_deref().and_then(first::<[u32; 3]>).map(|all| all[2]);
    let queues = unread.zip(unsent).map(|(unread, unsent)| [unread, unsent].as_bytes().to_vec());
    let user = socket.and_then(|socket| socket.stat().ok());
    let user = user.map(|stat| task.config().guest_uid(stat.uid).as_bytes().to_vec());
    // The bit that asks for UNIX_DIAG_NAME, UNIX_DIAG_RQLEN, UNIX_DIAG_MEMINFO and UNIX_DIAG_UID.
    let name = Some(name).filter(|name| !name.is_empty());
    for (bit, kind, value) in [(1, 0, name), (0x10, 4, queues), (0x20, 5, memory), (0x40, 7, user)]
    {
        if let Some(value) = value.filter(|_| request.wanted & bit != 0) {
            push_attribute(&mut body, kind, &value);
        }
    }
    Ok(Some(body))
}
