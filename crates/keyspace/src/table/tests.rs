use std::collections::BTreeMap;

use bytes::Bytes;

use super::*;
use crate::{NEVER, ValueRef};

type Row = (Vec<u8>, (Vec<u8>, u64, u64));

fn row(entry: Entry) -> Row {
    let value = entry.value.text().unwrap().bytes().into_owned();
    (entry.key.to_vec(), (value, entry.deadline, entry.revision))
}

fn pages(table: &Table) -> Vec<(Vec<Row>, u64)> {
    let page = |cursor| {
        let (entries, next) = table.page(cursor, 7);
        (entries.into_iter().map(row).collect(), next)
    };
    let next = |&(_, cursor): &(_, u64)| (cursor != 0).then(|| page(cursor));
    std::iter::successors(Some(page(0)), next).collect()
}

#[test]
fn a_table_agrees_with_a_map_and_with_its_copy_as_it_grows_and_shrinks() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut table, mut model) = (Table::new(5), BTreeMap::new());
    for (names, removals) in [(70, 1), (3000, 0), (3000, 4), (3000, 90), (70, 1), (400, 1)] {
        let (frozen, frozen_pages) = (table.clone(), pages(&table));
        for _ in 0..names * 4 {
            let key = random.usize(..names).to_string().into_bytes();
            let value = vec![random.u8(..); random.choice([0, 9, 10, 128, 129]).unwrap()];
            let stamp = Stamp {
                revision: random.u64(..) >> random.u32(1..64),
                deadline: random.choice([NEVER, 0, 1 << 40]).unwrap(),
            };
            if random.usize(..=removals) > 0 {
                table.update(&key, |place| place.remove());
                model.remove(&key);
            } else if random.u8(..4) == 0 {
                table.update(&key, |place| place.set_stamp(stamp));
                (model.entry(key.clone())).and_modify(|(_, deadline, revision)| {
                    (*deadline, *revision) = (stamp.deadline, stamp.revision);
                });
            } else {
                ValueRef::Inline(&value).stored(&Bytes::new(), |value| {
                    let mut entry = Entry::new(&key, value, stamp.deadline);
                    entry.revision = stamp.revision;
                    table.update(&key, |place| place.set(entry));
                });
                model.insert(key.clone(), (value, stamp.deadline, stamp.revision));
            }
            assert_eq!(table.get(&key).map(|e| row(e).1).as_ref(), model.get(&key));
            assert_eq!(table.len(), model.len());
        }
        let rows: Vec<_> = table.iter().map(row).collect();
        assert_eq!(BTreeMap::from_iter(rows.clone()), model);
        assert!(
            rows.iter()
                .cloned()
                .eq((0..rows.len()).map(|at| row(table.nth(at))))
        );
        assert!(pages(&table).into_iter().flat_map(|page| page.0).eq(rows));
        assert_eq!(pages(&frozen), frozen_pages);

        let mut copy = Table::new(5);
        for entry in table.iter() {
            copy.update(entry.key, |place| place.set(entry));
        }
        assert_eq!(pages(&copy), pages(&table));
    }
}

#[test]
fn names_with_one_hash_are_in_one_order_and_on_one_page() {
    let mut table = Table::new(5);
    let mut seen = BTreeMap::new();
    let (first, second) = (0u32..)
        .map(u32::to_le_bytes)
        .find_map(|name| Some((seen.insert(table.hash(&name), name)?, name)))
        .unwrap();
    let add = |table: &mut Table, name: &[u8]| {
        table.update(name, |place| {
            place.set(Entry::new(name, ValueRef::EMPTY, NEVER))
        });
    };
    (0..100).for_each(|n| add(&mut table, &[n]));
    let mut other = table.clone();
    [first, second]
        .iter()
        .for_each(|name| add(&mut table, name));
    [second, first]
        .iter()
        .for_each(|name| add(&mut other, name));
    assert_eq!(pages(&table), pages(&other));
    let cursor = cursor_at(table.hash(&first));
    assert_eq!(table.page(cursor, 1).0.len(), 2);
}
