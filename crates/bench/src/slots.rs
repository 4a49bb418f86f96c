//! Finding the nodes as a cluster-mode client does.

use belfry_resp::{SLOTS, Value, put_command};

use crate::error::Error;
use crate::target::Target;
use crate::wire::resp::Resp;
use crate::wire::text::open;

/// Replaces the target's addresses with those that its first one gives for `CLUSTER SLOTS`.
pub async fn discover(mut target: Target) -> Result<Target, Error> {
    let mut connection = open::<Resp>(&target, target.address(0)).await?;
    put_command(&mut connection.output, &["CLUSTER", "SLOTS"]);
    let mut reply = None;
    while reply.is_none() {
        let parse = |input: &[u8], _: &mut _| {
            reply = Value::parse(input).map_err(|_| Error::unexpected(input))?;
            Ok(reply.as_ref().map_or(0, |(_, length)| *length))
        };
        connection.exchange(parse).await?;
    }
    let ranges = match reply {
        Some((Value::Error(text), _)) => return Err(Error::Refused(text)),
        Some((Value::Array(ranges), _)) => ranges,
        _ => Vec::new(),
    };
    let unusable = || Error::Unexpected("CLUSTER SLOTS does not give each slot a node".into());
    let (mut addresses, mut owners) = (Vec::new(), vec![None; SLOTS]);
    for range in &ranges {
        let (first, last, address) = parse_range(range, target.address(0)).ok_or_else(unusable)?;
        let node = addresses.iter().position(|known| *known == address);
        let node = node.unwrap_or_else(|| {
            addresses.push(address);
            addresses.len() - 1
        });
        (owners.get_mut(first..=last).ok_or_else(unusable)?).fill(Some(node));
    }
    target.slot_owners = Option::from_iter(owners).ok_or_else(unusable)?;
    target.addresses = addresses;
    Ok(target)
}

/// The first and last slot, and the address of their master.
fn parse_range(range: &Value, asked: &str) -> Option<(usize, usize, String)> {
    use Value::{Array, Bulk, Integer};
    let Array(range) = range else { return None };
    let [Integer(first), Integer(last), Array(master), ..] = &range[..] else {
        return None;
    };
    let [Bulk(host), Integer(port), ..] = &master[..] else {
        return None;
    };
    let address = match str::from_utf8(host).ok()? {
        "" => format!("{}:{port}", asked.rsplit_once(':')?.0),
        ipv6 if ipv6.contains(':') => format!("[{ipv6}]:{port}"),
        host => format!("{host}:{port}"),
    };
    Some(((*first).try_into().ok()?, (*last).try_into().ok()?, address))
}
