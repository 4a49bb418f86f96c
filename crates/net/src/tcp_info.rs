//! Asks Linux about all connections to one port at once, as `ss` does. See sock_diag(7).

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, Protocol, Socket, Type};

const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
/// `NLM_F_REQUEST | NLM_F_DUMP`.
const DUMP: u16 = 0x301;
const INET_DIAG_INFO: u16 = 2;
/// `TCP_ESTABLISHED` and `TCP_CLOSE_WAIT`, in which the node may still be sending.
const STATES: u32 = 1 << 1 | 1 << 8;

/// The sizes of `nlmsghdr`, `inet_diag_req_v2`, `inet_diag_msg` and `rtattr`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const MESSAGE: usize = 72;
const ATTRIBUTE_HEADER: usize = 4;
/// The most that the kernel puts in one datagram.
const DATAGRAM: usize = 32 * 1024;

/// Part of the kernel's `tcp_info` for one connection.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TcpInfo {
    pub(crate) remote: SocketAddr,
    /// Keepalive or window probes since the last acknowledgement.
    pub(crate) probes: u8,
    pub(crate) unacknowledged_segments: u32,
    /// Retransmissions count too.
    pub(crate) since_data_sent: Duration,
    pub(crate) since_acknowledgement: Duration,
}

/// Visits the connections that `listener` has accepted. It blocks, for about a microsecond each.
pub(crate) fn for_each(listener: SocketAddr, mut visit: impl FnMut(TcpInfo)) -> io::Result<()> {
    let protocol = Protocol::from(NETLINK_SOCK_DIAG);
    let mut socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some(protocol))?;
    socket.send(&request(listener))?;
    let mut datagram = vec![0; DATAGRAM];
    loop {
        let length = socket.read(&mut datagram)?;
        let mut rest = &datagram[..length];
        while !rest.is_empty() {
            let (kind, body) = next_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
            if matches!(kind, NLMSG_DONE | NLMSG_ERROR) {
                return match bytes_at(body, 0).map(i32::from_ne_bytes) {
                    Some(error @ ..0) => Err(io::Error::from_raw_os_error(-error)),
                    _ => Ok(()),
                };
            }
            if let Some(info) = connection(body, listener.is_ipv4()) {
                visit(info);
            }
        }
    }
}

fn request(listener: SocketAddr) -> Vec<u8> {
    let family = i32::from(Domain::for_address(listener)) as u8;
    let (tcp, wanted) = (i32::from(Protocol::TCP) as u8, 1 << (INET_DIAG_INFO - 1));
    let mut request = [
        &((HEADER + REQUEST) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &DUMP.to_ne_bytes(),
        &[0; 8],
        &[family, tcp, wanted, 0],
        &STATES.to_ne_bytes(),
        &listener.port().to_be_bytes(),
    ]
    .concat();
    request.resize(HEADER + REQUEST, 0);
    request
}

fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = u32::from_ne_bytes(bytes_at(rest, 0)?) as usize;
    let kind = u16::from_ne_bytes(bytes_at(rest, 4)?);
    Some((kind, take_padded(rest, length)?.get(HEADER..)?))
}

fn connection(message: &[u8], is_ipv4: bool) -> Option<TcpInfo> {
    let port = u16::from_be_bytes(bytes_at(message, 6)?);
    let ip = match is_ipv4 {
        true => IpAddr::from(bytes_at::<4>(message, 24)?),
        false => IpAddr::from(bytes_at::<16>(message, 24)?),
    };
    let mut attributes = message.get(MESSAGE..)?;
    let info = loop {
        let length = u16::from_ne_bytes(bytes_at(attributes, 0)?);
        let kind = u16::from_ne_bytes(bytes_at(attributes, 2)?);
        let value = take_padded(&mut attributes, length.into())?.get(ATTRIBUTE_HEADER..)?;
        if kind == INET_DIAG_INFO {
            break value;
        }
    };
    let number = |offset| bytes_at(info, offset).map(u32::from_ne_bytes);
    let time = |offset| Some(Duration::from_millis(number(offset)?.into()));
    Some(TcpInfo {
        remote: (ip, port).into(),
        probes: *info.get(3)?,
        unacknowledged_segments: number(24)?,
        since_data_sent: time(44)?,
        since_acknowledgement: time(56)?,
    })
}

fn take_padded<'a>(rest: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    let taken = rest.get(..length)?;
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(taken)
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
