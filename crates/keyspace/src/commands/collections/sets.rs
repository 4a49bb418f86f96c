//! Commands on the members of one set.

use crate::commands::Args;
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Reader, Set};

/// Returns for how many of `members` `edit` changed the set.
fn edit_each(
    db: &mut Writer,
    key: &[u8],
    members: Args,
    event: &'static str,
    edit: impl Fn(&mut Set, &[u8]) -> bool,
) -> Result<usize> {
    let mut count = 0;
    db.edit(key, event, |set: &mut Set| {
        count = members.iter().filter(|member| edit(set, member)).count();
        Ok(count > 0)
    })?;
    Ok(count)
}

pub fn sadd(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    out.count(edit_each(db, args[1], &args[2..], "sadd", Set::insert)?);
    Ok(())
}

pub fn srem(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    out.count(edit_each(db, args[1], &args[2..], "srem", Set::remove)?);
    Ok(())
}

pub fn smove(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (from, to, member) = (args[1], args[2], &args[3..]);
    let Some(source) = db.collection::<Set>(from)? else {
        out.flag(false);
        return Ok(());
    };
    db.collection::<Set>(to)?;
    let is_member = source.contains(member[0]);
    if is_member && from != to {
        db.check_room_to_consume()?;
        edit_each(db, from, member, "srem", Set::remove)?;
        edit_each(db, to, member, "sadd", Set::insert)?;
    }
    out.flag(is_member);
    Ok(())
}

pub fn sismember(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let set = db.collection::<Set>(args[1])?;
    for member in &args[2..] {
        out.flag(set.is_some_and(|set| set.contains(member)));
    }
    Ok(())
}

pub fn smismember(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.array(args.len() - 2);
    sismember(db, out, args)
}

pub fn smembers(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let set = db.collection::<Set>(args[1])?;
    out.set(set.map_or(0, Set::len));
    if let Some(set) = set {
        db.visit(set.size(), || {
            set.iter().for_each(|member| out.data(&member))
        });
    }
    Ok(())
}
