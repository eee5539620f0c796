//! One thread's calling contexts.
//!
//! A call of a function that is already on the stack gets a node with no children: its callees go
//! under the node that it was made from. So the tree stays finite under recursion, and the path
//! of a node still has exactly the functions that are on the stack, which keeps inclusive costs exact.

use cotter_profile::{Builder, Numbering, Place, add_costs};

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    parent: u32,
    place: u32,
    function: u32,
}

pub struct Tree {
    events: usize,
    nodes: Numbering<Key>,
    /// For each node, the parent of its callees.
    homes: Vec<u32>,
    /// For each node its calls, and then its own costs.
    counts: Vec<u64>,
}

impl Tree {
    pub fn new(events: usize) -> Self {
        Self { events, nodes: Numbering::default(), homes: Vec::new(), counts: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.homes.len()
    }

    /// The node of a function that is entered from a place.
    pub fn enter(&mut self, caller: Option<u32>, place: Option<u32>, function: u32) -> u32 {
        let parent = caller.map_or(NONE, |it| self.homes[it as usize]);
        let node = self.nodes.number(Key { parent, place: place.unwrap_or(NONE), function });
        if node as usize == self.len() {
            let at = |node: u32| self.nodes.get(node as usize);
            let mut path = std::iter::successors(at(parent), |it| at(it.parent));
            self.homes.push(if path.any(|it| it.function == function) { parent } else { node });
            self.counts.resize(self.counts.len() + 1 + self.events, 0);
        }
        node
    }

    /// The place that a node is entered from, and its function.
    pub fn arrival(&self, node: u32) -> (Option<u32>, u32) {
        let Key { place, function, .. } = self.nodes[node as usize];
        ((place != NONE).then_some(place), function)
    }

    pub fn add_calls(&mut self, node: u32, calls: u64) {
        self.counts[node as usize * (1 + self.events)] += calls;
    }

    pub fn add_costs(&mut self, node: u32, costs: &[u64]) {
        add_costs(&mut self.counts[node as usize * (1 + self.events) + 1..][..self.events], costs);
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
        self.homes.clear();
        self.counts.clear();
    }

    /// Adds its calls and contexts to a profile.
    pub fn add_to(&self, profile: &mut Builder, place: impl Fn(u32) -> Place) {
        let width = 1 + self.events;
        let mut sums = self.counts.clone();
        for (node, key) in self.nodes.iter().enumerate().rev().filter(|it| it.1.parent != NONE) {
            let (earlier, own) = sums.split_at_mut(node * width);
            add_costs(&mut earlier[key.parent as usize * width..][..width], own);
        }
        let mut contexts = vec![None; self.len()];
        let rows = self.counts.chunks(width).zip(sums.chunks(width));
        for ((node, key), (own, sums)) in self.nodes.iter().enumerate().zip(rows) {
            if sums.iter().all(|&sum| sum == 0) {
                continue;
            }
            let from = (key.place != NONE).then(|| place(key.place));
            let is_recursive = self.homes[node] as usize != node;
            profile.add_calls(
                from,
                key.function,
                own[0],
                if is_recursive { &[] } else { &sums[1..] },
            );

            // A function that has been entered again gets one more level below its home.
            let home = self.nodes.get(key.parent as usize).map(|it| it.function);
            let parent = contexts.get(key.parent as usize).copied().flatten();
            let mut below_home = |function| match home {
                Some(home) if home != function => Some(profile.context(parent, Some(function))),
                _ => parent,
            };
            let context = match is_recursive {
                true => below_home(key.function).expect("its home has a context"),
                false => {
                    let caller = from.map_or(parent, |from| below_home(from.function));
                    profile.context(caller, Some(key.function))
                }
            };
            profile.add_context(context, own[0], &own[1..]);
            contexts[node] = Some(context);
        }
        profile.trim();
    }
}
