//! The addresses that a node gives out, and which of them suit a client.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use belfry_config::Settings;
use belfry_net::Stream;
use belfry_proto::peer::{ClientAddress, ClientPort};

use crate::listeners::Addresses;

/// The standalone, cluster-mode and Sentinel ports.
pub(super) fn client_ports(settings: &Settings, bound: Addresses) -> [Option<ClientPort>; 3] {
    let advertised = split(&settings.advertised(bound.peer)).host;
    let is_loopback = advertised.parse::<IpAddr>().map(|ip| ip.is_loopback());
    let is_local = is_loopback.unwrap_or(advertised == "localhost");
    let mut published = settings.published.iter().map(|address| split(address));
    [Some(bound.resp), bound.resp_cluster, bound.resp_sentinel].map(|listener| {
        let (published, listener) = (published.next(), listener?);
        let host = match &settings.client_host {
            Some(host) => unbracketed(host),
            None if !listener.ip().is_unspecified() => listener.ip().to_string(),
            None if is_local => String::new(),
            None => advertised.clone(),
        };
        let port = listener.port().into();
        let direct = Some(ClientAddress { host, port });
        Some(ClientPort { direct, published })
    })
}

fn split(address: &str) -> ClientAddress {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    ClientAddress {
        host: unbracketed(host),
        port: port.parse().unwrap_or_default(),
    }
}

/// Redis writes IPv6 addresses bare.
fn unbracketed(host: &str) -> String {
    host.trim_matches(['[', ']']).to_owned()
}

/// How a client has reached this node.
pub(crate) struct ClientRoute {
    local: IpAddr,
    uses_published_ports: bool,
}

impl ClientRoute {
    pub(crate) fn new(settings: &Settings, stream: &Stream, client: SocketAddr) -> Self {
        let routes = || std::fs::read_to_string("/proc/net/route").unwrap_or_default();
        let local = stream.tcp().local_addr().unwrap_or(settings.resp);
        Self {
            local: local.ip().to_canonical(),
            uses_published_ports: !settings.published.is_empty()
                && matches!(client.ip().to_canonical(), IpAddr::V4(ip) if !is_neighbour(ip, &routes())),
        }
    }

    /// The host and port that this client should dial.
    pub(crate) fn address(&self, port: &ClientPort) -> (String, u32) {
        let published = port.published.as_ref();
        let address = published.filter(|_| self.uses_published_ports);
        let address = address.or(port.direct.as_ref()).cloned();
        match address.unwrap_or_default() {
            ClientAddress { host, port } if host.is_empty() => (self.local.to_string(), port),
            ClientAddress { host, port } => (host, port),
        }
    }
}

/// Whether `ip` is on one of this host's networks. A gateway is not: Docker's published ports
/// connect from there. `routes` is Linux's table.
fn is_neighbour(ip: Ipv4Addr, routes: &str) -> bool {
    let routes = routes.lines().filter_map(|line| {
        let columns = Vec::from_iter(line.split_whitespace());
        let number = |column: usize| u32::from_str_radix(columns.get(column)?, 16).ok();
        Some((number(1)?, number(2)?, number(7)?))
    });
    let bits = u32::from_ne_bytes(ip.octets());
    let is_on_link = |(network, gateway, mask)| gateway == 0 && bits & mask == network;
    ip.is_loopback()
        || routes.clone().any(is_on_link) && routes.clone().all(|(_, gateway, _)| gateway != bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn only_other_hosts_of_the_network_are_neighbours() {
        let routes = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\n\
            eth0\t00000000\t010012AC\t0003\t0\t0\t0\t00000000\n\
            eth0\t000012AC\t00000000\t0001\t0\t0\t0\t0000FFFF\n";
        let is = |ip: &str| is_neighbour(ip.parse().unwrap(), routes);
        assert!(is("172.18.0.5") && is("127.0.0.1"));
        assert!(!is("172.18.0.1") && !is("192.168.65.1"));
    }

    #[test]
    fn the_host_is_the_setting_or_the_listener_or_the_advertised_one() {
        for (client_host, resp, advertise, expected) in [
            (Some("[::2]"), "10.0.0.1:1", "a:2", "::2"),
            (None, "10.0.0.1:1", "a:2", "10.0.0.1"),
            (None, "0.0.0.0:1", "a:2", "a"),
            (None, "[::]:1", "[fd00::1]:2", "fd00::1"),
            (None, "0.0.0.0:1", "127.0.0.1:2", ""),
        ] {
            let settings = Settings {
                client_host: client_host.map(Into::into),
                advertise: Some(advertise.into()),
                ..Settings::default()
            };
            let resp = resp.parse().unwrap();
            let bound = Addresses {
                resp,
                resp_cluster: None,
                resp_sentinel: None,
                grpc: resp,
                http: resp,
                peer: resp,
            };
            let [port, ..] = client_ports(&settings, bound);
            assert_eq!(port.unwrap().direct.unwrap().host, expected);
        }
    }
}
