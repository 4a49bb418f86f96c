//! Collections in a snapshot: the number of elements, and each in order, after its score if it has one.

use std::io;

use super::{Collection, Element, End, List, Set, SortedSet};
use crate::Value;
use crate::snapshot::{Input, Output};

impl Output<'_> {
    pub fn list_value(&mut self, list: &List) -> io::Result<()> {
        self.numbers(&[list.len() as u64])?;
        (list.range(0..list.len(), End::Front)).try_for_each(|element| self.bytes(element))
    }

    pub fn set(&mut self, set: &Set) -> io::Result<()> {
        self.numbers(&[set.len() as u64])?;
        set.iter().try_for_each(|member| self.bytes(&member))
    }

    pub fn sorted_set(&mut self, set: &SortedSet) -> io::Result<()> {
        self.numbers(&[set.len() as u64])?;
        set.iter().try_for_each(|(score, member)| {
            self.numbers(&[score.to_bits()])?;
            self.bytes(&member)
        })
    }
}

impl Input<'_> {
    pub fn list_value(&mut self, buffer: &mut Vec<u8>) -> io::Result<Value> {
        let mut list = List::default();
        for _ in 0..self.number()? {
            list.push(End::Back, Element::Borrowed(self.bytes(buffer)?));
        }
        Ok(list.into_value())
    }

    pub fn set(&mut self, seed: u64, buffer: &mut Vec<u8>) -> io::Result<Value> {
        let mut set = Set::new(seed);
        for _ in 0..self.number()? {
            set.insert(self.bytes(buffer)?);
        }
        Ok(set.into_value())
    }

    pub fn sorted_set(&mut self, seed: u64, buffer: &mut Vec<u8>) -> io::Result<Value> {
        let mut set = SortedSet::new(seed);
        for _ in 0..self.number()? {
            let score = f64::from_bits(self.number()?);
            set.update(self.bytes(buffer)?, |_| Some(score));
        }
        Ok(set.into_value())
    }
}
