use belfry_proto::peer::ClientPort;

use super::*;

const TICK: Duration = Duration::from_millis(100);

/// Nodes that are linked while they are on the same side.
struct World {
    rosters: Vec<Roster>,
    sides: Vec<u8>,
    now: Instant,
    random: fastrand::Rng,
}

impl World {
    /// Node 0 is the oldest.
    fn new(count: usize, seed: u64) -> Self {
        let mut world = Self {
            rosters: Vec::new(),
            sides: vec![0; count],
            now: Instant::now(),
            random: fastrand::Rng::with_seed(seed),
        };
        (0..count).for_each(|node| world.start(node));
        world
    }

    fn start(&mut self, node: usize) {
        let own = NodeInfo {
            id: node as u64,
            incarnation: self.random.u64(..),
            cluster: Some(ClientPort::default()),
            ..NodeInfo::default()
        };
        match self.rosters.get_mut(node) {
            Some(old) => *old = Roster::new(own, self.now),
            None => self.rosters.push(Roster::new(own, self.now)),
        }
        self.run(TICK);
        self.rosters[node].join();
        self.run(TICK);
    }

    fn run(&mut self, time: Duration) {
        for _ in 0..time.div_duration_f32(TICK).round() as u32 {
            self.now += TICK;
            let (count, mut pairs) = (self.rosters.len(), Vec::new());
            for node in 0..count {
                let linked =
                    (0..count).filter(|&it| it != node && self.sides[it] == self.sides[node]);
                pairs.extend(linked.clone().map(|peer| (node, peer)));
                self.rosters[node].set_links(linked.map(|id| id as u64).collect(), self.now);
            }
            self.random.shuffle(&mut pairs);
            for (asker, peer) in pairs {
                let (request, response) = (self.rosters[asker].info(), self.rosters[peer].info());
                self.rosters[peer].hear(request);
                self.rosters[asker].hear(response);
            }
        }
    }

    /// The nodes that `node` lists, and whether it reports the totals.
    fn view(&self, node: usize) -> (Vec<u64>, bool) {
        let topology = self.rosters[node].changed_topology(None).unwrap();
        let ids = topology.nodes.iter().map(|node| node.id).collect();
        (ids, topology.reports_totals)
    }

    fn assert_all_agree(&self, oldest: usize) {
        let (ids, _) = self.view(oldest);
        assert_eq!((ids.len(), ids[0]), (self.rosters.len(), oldest as u64));
        for node in 0..self.rosters.len() {
            assert_eq!(self.view(node), (ids.clone(), node == oldest));
        }
    }
}

#[test]
fn the_totals_pass_on_before_the_slots_down_to_the_last_node() {
    let mut world = World::new(3, 0);
    world.assert_all_agree(0);
    world.sides[0] = 1;
    world.run(TOTALS_GRACE);
    assert_eq!(world.view(1), (vec![0, 1, 2], true));
    world.run(SLOTS_GRACE);
    assert_eq!(world.view(2), (vec![1, 2], false));
    world.sides[1] = 2;
    world.run(SLOTS_GRACE);
    assert_eq!(world.view(2), (vec![2], true));
}

#[test]
fn a_node_that_restarts_or_was_paused_is_the_youngest() {
    let mut world = World::new(3, 0);
    world.start(0);
    world.assert_all_agree(1);
    world.rosters[1].now -= LONGEST_PAUSE;
    world.run(TICK);
    world.assert_all_agree(2);
}

#[test]
fn after_a_split_the_oldest_is_of_the_larger_side() {
    for seed in 0..300 {
        let mut world = World::new([3, 5, 7][seed as usize % 3], seed);
        let count = world.sides.len();
        let cut_off = world.random.usize(1..=count / 2);
        world.sides[..cut_off].fill(1);
        world.random.shuffle(&mut world.sides);
        let oldest = world.sides.iter().position(|&side| side == 0).unwrap();
        world.run(SLOTS_GRACE);
        world.sides.fill(0);
        world.run(TICK * 3);
        world.assert_all_agree(oldest);
    }
}

#[test]
fn service_names_spread_and_are_bounded() {
    let mut world = World::new(2, 0);
    for number in 0..MOST_SERVICES * 2 {
        world.rosters[0].add_service(number.to_string().into());
    }
    world.run(TICK);
    let newest = Bytes::from((MOST_SERVICES * 2 - 1).to_string());
    assert!(world.rosters[1].services().any(|name| *name == newest));
    assert_eq!(world.rosters[1].services().count(), MOST_SERVICES);
}
