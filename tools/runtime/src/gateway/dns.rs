//! The guest's name server. Of a query, only a name that is allowed leaves the instance.

use std::ffi::c_char;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Once};

use dns_lookup::LookupErrorKind;
use sedge_manifest::is_host_name;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use super::exits::Exits;

/// A guest whose query is dropped asks again.
const MOST_LOOKUPS: usize = 64;
/// So many fit into the 512 bytes that every resolver takes, with the longest name.
const MOST_ANSWERS: usize = 8;
const SECONDS_TO_LIVE: u32 = 30;

pub struct NameServer(Arc<Shared>);

struct Shared {
    socket: UdpSocket,
    exits: Arc<Exits>,
    hostname: Option<String>,
}

struct Query {
    id: u16,
    question: Question<'static>,
    from: SocketAddr,
}

/// Asks as the host's programs do. This static executable cannot load the C library's other sources of names.
fn look_up(name: &str) -> Result<Vec<IpAddr>, RCODE> {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> i32;
    }
    static CONFIGURED: Once = Once::new();
    CONFIGURED.call_once(|| {
        // SAFETY: reads two strings, before any lookup.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    });
    dns_lookup::lookup_host(name).map(Iterator::collect).map_err(|error| match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => RCODE::NameError,
        _ => RCODE::ServerFailure,
    })
}

impl NameServer {
    pub fn new(socket: UdpSocket, exits: Arc<Exits>, hostname: Option<String>) -> Self {
        let _ = socket.set_nonblocking(true);
        Self(Arc::new(Shared { socket, exits, hostname }))
    }

    /// Takes one query, if one is waiting.
    pub fn serve(&self) -> Option<()> {
        let (mut bytes, this) = ([0; 512], &self.0);
        let (len, from) = this.socket.recv_from(&mut bytes).ok()?;
        let packet =
            Packet::parse(&bytes[..len]).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
        let query = Query {
            id: packet.id(),
            question: packet.questions.first()?.clone().into_owned(),
            from,
        };
        let name = query.question.qname.to_string().to_ascii_lowercase();
        let is_own = this.hostname.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(&name));
        if is_own || name.rsplit('.').next() == Some("localhost") {
            this.answer(&query, Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]))
        } else if !is_host_name(&name) || name.ends_with(".arpa") {
            this.answer(&query, Err(RCODE::NameError))
        } else if !matches!(query.question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA)) {
            this.answer(&query, Ok(Vec::new()))
        } else if !this.exits.admit_name(&name) {
            this.answer(&query, Err(RCODE::NameError))
        } else {
            let this = (Arc::strong_count(this) <= MOST_LOOKUPS).then(|| this.clone())?;
            let admit =
                move |this: &Shared| match this.exits.admit_addresses(&name, &look_up(&name)?) {
                    none if none.is_empty() => Err(RCODE::NameError),
                    addresses => Ok(addresses),
                };
            std::thread::Builder::new()
                .spawn(move || this.answer(&query, admit(&this)))
                .ok()
                .map(drop)
        }
    }
}

impl Shared {
    fn answer(
        &self,
        Query { id, question, from }: &Query,
        addresses: Result<Vec<IpAddr>, RCODE>,
    ) -> Option<()> {
        let mut reply = Packet::new_reply(*id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        let data =
            addresses.iter().flatten().filter_map(|&address| match (address, question.qtype) {
                (IpAddr::V4(address), QTYPE::TYPE(TYPE::A)) => Some(RData::A(address.into())),
                (IpAddr::V6(address), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(address.into())),
                _ => None,
            });
        let record =
            |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data);
        reply.answers = data.take(MOST_ANSWERS).map(record).collect();
        reply.questions.push(question.clone());
        *reply.rcode_mut() = addresses.err().unwrap_or(RCODE::NoError);
        self.socket.send_to(&reply.build_bytes_vec_compressed().ok()?, from).ok().map(drop)
    }
}

impl AsFd for NameServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.socket.as_fd()
    }
}
