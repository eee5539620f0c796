//! One thread's calling contexts.
//!
//! A call of a function that is already on the stack gets a node with no children: its callees go
//! under the node that it was made from. So the tree stays finite under recursion, and the path
//! of a node still has exactly the functions that are on the stack, which keeps inclusive costs exact.

use cotter_profile::{Builder, Place, add_costs};
use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;
/// A larger tree is emptied into the process's profile, which bounds its size.
const LARGEST: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    parent: u32,
    place: u32,
    function: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token {
    pub node: u32,
    /// The parent of its callees.
    home: u32,
}

pub struct Tree {
    events: usize,
    nodes: Vec<(Key, Token)>,
    /// For each node its calls, and then its own costs.
    counts: Vec<u64>,
    index: FxHashMap<Key, Token>,
    limit: usize,
}

impl Tree {
    pub fn new(events: usize) -> Self {
        let (nodes, counts, index) = Default::default();
        Self { events, nodes, counts, index, limit: LARGEST }
    }

    /// The node of a function that is entered from a place.
    pub fn enter(&mut self, caller: Option<Token>, place: Option<u32>, function: u32) -> Token {
        let key = Key {
            parent: caller.map_or(NONE, |it| it.home),
            place: place.unwrap_or(NONE),
            function,
        };
        *self.index.entry(key).or_insert_with(|| {
            let at = |node: u32| self.nodes.get(node as usize).map(|it| it.0);
            let mut path = std::iter::successors(at(key.parent), |it| at(it.parent));
            let is_recursive = path.any(|it| it.function == key.function);
            let node = self.nodes.len() as u32;
            let token = Token { node, home: if is_recursive { key.parent } else { node } };
            self.nodes.push((key, token));
            self.counts.resize(self.counts.len() + 1 + self.events, 0);
            token
        })
    }

    pub fn add_calls(&mut self, node: u32, calls: u64) {
        self.counts[node as usize * (1 + self.events)] += calls;
    }

    pub fn add_costs(&mut self, node: u32, costs: &[u64]) {
        add_costs(&mut self.counts[node as usize * (1 + self.events) + 1..][..self.events], costs);
    }

    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.events))
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() > self.limit
    }

    /// Makes room for a stack that needs many nodes by itself.
    pub fn raise_limit(&mut self) {
        self.limit = self.limit.max(2 * self.nodes.len());
    }

    /// Adds its calls and contexts to a profile.
    pub fn add_to(self, profile: &mut Builder, places: &[Place]) {
        drop(self.index);
        let width = 1 + self.events;
        let mut sums = self.counts.clone();
        for (node, (key, _)) in
            self.nodes.iter().enumerate().rev().filter(|it| it.1.0.parent != NONE)
        {
            let (earlier, own) = sums.split_at_mut(node * width);
            add_costs(&mut earlier[key.parent as usize * width..][..width], own);
        }
        let mut contexts = vec![None; self.nodes.len()];
        let rows = self.counts.chunks(width).zip(sums.chunks(width));
        for ((key, token), (own, sums)) in self.nodes.iter().zip(rows) {
            if sums.iter().all(|&sum| sum == 0) {
                continue;
            }
            let from = places.get(key.place as usize).copied();
            let is_recursive = token.home != token.node;
            profile.add_calls(
                from,
                key.function,
                own[0],
                if is_recursive { &[] } else { &sums[1..] },
            );

            // A function that has been entered again gets one more level below its home.
            let home = self.nodes.get(key.parent as usize).map(|it| it.0.function);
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
            contexts[token.node as usize] = Some(context);
        }
        profile.trim();
    }
}
