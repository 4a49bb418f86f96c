//! The parts of replies that come from sealed blocks, which are read after the command has run.

use std::ops::Range;

use bytes::Bytes;

use super::{Answer, Cursor, ID_BYTES, Item};
use crate::{Block, Error};

type Render = Box<dyn FnOnce(&[u8], &mut Answer) + Send>;

pub(super) struct Deferred {
    /// The item that stands in for it.
    item: usize,
    /// The items of its command's whole reply.
    pub reply: Range<usize>,
    block: Block,
    /// The lock is never contended. It lets an answer be shared between threads.
    render: std::sync::Mutex<Render>,
}

impl std::fmt::Debug for Deferred {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.block.fmt(out)
    }
}

impl Answer {
    /// Adds the replies that `render` makes of a block's bytes. They count as `bytes` returned,
    /// which must be the same on every node.
    pub fn block(
        &mut self,
        block: &Block,
        bytes: usize,
        render: impl FnOnce(&[u8], &mut Self) + Send + 'static,
    ) {
        if !self.admit(bytes) {
            return;
        }
        if let Some(bytes) = block.unstored() {
            return self.render_uncounted(&bytes, render);
        }
        self.deferred.push(Deferred {
            item: self.items.len(),
            reply: 0..0,
            block: block.clone(),
            render: std::sync::Mutex::new(Box::new(render)),
        });
        self.null();
    }

    fn render_uncounted(&mut self, bytes: &[u8], render: impl FnOnce(&[u8], &mut Self)) {
        let returned = std::mem::take(&mut self.returned);
        let room = std::mem::replace(&mut self.room, Self::MAX);
        render(bytes, self);
        (self.returned, self.room) = (returned, room);
    }

    /// Whether it can be read as it is.
    #[inline]
    pub fn is_resolved(&self) -> bool {
        self.deferred.is_empty()
    }

    /// Fills in what comes from blocks, and moves `places`, which are in order, along. A block that
    /// cannot be read makes an error of its command's whole reply.
    pub fn resolve(
        &mut self,
        places: &mut [Cursor],
        mut read: impl FnMut(&Block) -> Result<Bytes, Error>,
    ) {
        let mut deferred = std::mem::take(&mut self.deferred).into_iter().peekable();
        let (items, data) = (
            std::mem::take(&mut self.items),
            std::mem::take(&mut self.data),
        );
        let (mut data, mut places) = (&data[..], places.iter_mut().peekable());
        let (mut reply_start, mut failed_until) = (self.end(), 0);
        for (at, item) in items.into_iter().enumerate() {
            while let Some(place) = places.next_if(|place| place.item == at) {
                *place = self.end();
            }
            if deferred.peek().is_some_and(|next| next.reply.start == at) {
                reply_start = self.end();
            }
            let own;
            (own, data) = data.split_at(match item {
                Item::Status(length) | Item::Data(length) | Item::Entry(length) => length,
                Item::Id => ID_BYTES,
                _ => 0,
            });
            match deferred.next_if(|next| next.item == at) {
                _ if at < failed_until => {}
                None => {
                    self.items.push(item);
                    self.data.extend_from_slice(own);
                }
                Some(part) => match read(&part.block) {
                    Ok(bytes) => {
                        let render = part.render.into_inner();
                        self.render_uncounted(&bytes, render.unwrap_or_else(|it| it.into_inner()));
                    }
                    Err(error) => {
                        self.items.truncate(reply_start.item);
                        self.data.truncate(reply_start.data);
                        self.error(error);
                        failed_until = part.reply.end;
                    }
                },
            }
        }
        places.for_each(|place| *place = self.end());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reply;

    #[test]
    fn an_unreadable_block_fails_only_its_own_command() {
        let [good, bad] = [1, 2].map(|at| Block::stored(Block::seal(at, "ab".into()).id()));
        let (mut answer, mut places) = (Answer::default(), Vec::new());
        for blocks in [vec![&good, &bad, &good], vec![&good], vec![]] {
            places.push(answer.end());
            answer.of(|answer| {
                answer.array(2 * blocks.len() + 1);
                for block in blocks {
                    answer.block(block, 2, |bytes, out| {
                        bytes.chunks(1).for_each(|byte| out.bulk(byte));
                    });
                }
                answer.bulk("tail");
                Ok(())
            });
        }
        let error = Error::Unreadable("torn".to_owned());
        answer.resolve(&mut places, |block| match block.id() == good.id() {
            true => Ok("ab".into()),
            false => Err(error.clone()),
        });
        let [a, b, tail] = ["a", "b", "tail"].map(|text| Reply::Data(text.as_bytes()));
        let starts = [Reply::Error(&error), Reply::Array(3), Reply::Array(1)];
        let expected = [starts[0], starts[1], a, b, tail, starts[2], tail];
        assert_eq!(Vec::from_iter(answer.replies()), expected);
        let at_places = places.iter_mut().flat_map(|place| answer.read(place));
        assert_eq!(Vec::from_iter(at_places), starts);
    }
}
