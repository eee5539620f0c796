//! Who is at the other end of a connection. A debugger can do all that the program's user can.

use std::net::{IpAddr, SocketAddr, TcpStream};

/// As `/proc/net/tcp` and `tcp6` write an address.
fn listed(address: SocketAddr) -> Vec<String> {
    let forms = match address.ip().to_canonical() {
        IpAddr::V4(ip) => vec![ip.octets().to_vec(), ip.to_ipv6_mapped().octets().to_vec()],
        IpAddr::V6(ip) => vec![ip.octets().to_vec()],
    };
    let hex = |word: &[u8; 4]| format!("{:08X}", u32::from_ne_bytes(*word));
    let text = |bytes: &Vec<u8>| bytes.as_chunks().0.iter().map(hex).collect::<String>();
    forms.iter().map(|bytes| format!("{}:{:04X}", text(bytes), address.port())).collect()
}

/// The user of the open socket at `from` that is connected to `to`.
fn owner(table: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let (from, to) = (listed(from), listed(to));
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // A socket that its process has closed is listed as root's, with no inode.
        [_, local, remote, ESTABLISHED, _, _, _, uid, _, inode, ..]
            if from.iter().any(|it| it == local)
                && to.iter().any(|it| it == remote)
                && inode != "0" =>
        {
            uid.parse().ok()
        }
        _ => None,
    })
}

/// One on another machine cannot be told apart, and gets here only if the user has asked for that.
pub fn may_debug(stream: &TcpStream) -> bool {
    let Ok((peer, own)) = stream.peer_addr().and_then(|peer| Ok((peer, stream.local_addr()?)))
    else {
        return false;
    };
    let read = |name| std::fs::read_to_string(name).unwrap_or_default();
    match owner(&["/proc/net/tcp", "/proc/net/tcp6"].map(read).concat(), peer, own) {
        Some(uid) => uid == 0 || uid == rustix::process::geteuid().as_raw(),
        // Only an address of this machine's can be bound.
        None => std::net::UdpSocket::bind((peer.ip(), 0))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrNotAvailable),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_socket_has_an_owner() {
        let table = "\
            0: 0100007F:04D2 0100007F:9C40 01 00000000:00000000 00:00000000 00000000 5 0 77 1\n\
            1: 0100007F:9C40 0100007F:04D2 01 00000000:00000000 00:00000000 00000000 1000 0 78 1\n\
            2: 0100007F:9C41 0100007F:04D2 05 00000000:00000000 00:00000000 00000000 0 0 0 1\n";
        let at = |port| SocketAddr::from(([127, 0, 0, 1], port));
        assert_eq!(owner(table, at(40000), at(1234)), Some(1000));
        assert_eq!(owner(table, at(40001), at(1234)), None);
    }
}
