//! What is kept of a trace, so that a hot path can be made from it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cotter_x86::Target;
use cotter_x86::analysis::Plan;
use cotter_x86::lower::{Leg, Profile};
use cotter_x86::slots::Tally;

use crate::engine::engine;

/// Most traces have none of this.
#[derive(Default)]
pub struct Additions {
    plan: Plan,
    tallies: Box<[Tally]>,
    /// The code, if it can change unannounced.
    code: Option<Box<[u8]>>,
}

/// Those of all the traces of a generation, by number.
#[derive(Default)]
pub struct AllAdditions {
    list: Vec<Arc<Additions>>,
    /// The last that had only tallies, all alike, which many traces can share.
    usual: Option<u32>,
}

impl AllAdditions {
    #[inline]
    pub fn add(&mut self, leg: &Leg) -> u32 {
        let bare = Leg { plan: Plan::empty(), tallies: &[], ..*leg };
        let leg = if engine().tool.sees_hot_traces() { &bare } else { leg };
        let is_plain = leg.plan.is_empty() && !leg.is_volatile;
        match leg.tallies {
            [] if is_plain => u32::MAX,
            &[first, ..] if is_plain && leg.tallies.iter().all(|&tally| tally == first) => {
                let usual = self.usual.filter(|&it| self.list[it as usize].tallies[0] == first);
                let number = usual.unwrap_or_else(|| {
                    let tallies = [first; cotter_x86::MAX_TRACE_INSTRUCTIONS].into();
                    self.push(Additions { tallies, ..Additions::default() })
                });
                *self.usual.insert(number)
            }
            tallies => {
                let code = leg.is_volatile.then(|| leg.trace.bytes(leg.trace.range()).into());
                self.push(Additions { plan: leg.plan.clone(), tallies: tallies.into(), code })
            }
        }
    }

    fn push(&mut self, additions: Additions) -> u32 {
        self.list.push(Arc::new(additions));
        self.list.len() as u32 - 1
    }

    pub fn get(&self, number: u32) -> Option<Arc<Additions>> {
        self.list.get(number as usize).cloned()
    }
}

/// It must not outlive its generation.
pub struct Record {
    pub target: Target,
    pub(super) length: u16,
    pub(super) profile: u64,
    pub(super) threshold: i32,
    pub(super) delays: u8,
    pub(super) additions: Option<Arc<Additions>>,
}

impl Record {
    pub fn length(&self) -> usize {
        self.length.into()
    }

    pub fn plan(&self) -> &Plan {
        self.additions.as_ref().map_or(Plan::empty(), |it| &it.plan)
    }

    pub fn tallies(&self) -> &[Tally] {
        self.additions.as_ref().map_or(&[], |it| &it.tallies)
    }

    /// Gives this copy of the record other instrumentation.
    pub fn replace(&mut self, plan: Plan, tallies: &[Tally]) {
        let code = self.additions.as_ref().and_then(|it| it.code.clone());
        self.additions = Some(Arc::new(Additions { plan, tallies: tallies.into(), code }));
    }

    pub fn is_volatile(&self) -> bool {
        self.additions.as_ref().is_some_and(|it| it.code.is_some())
    }

    /// Whether `code` is what the trace was made from.
    pub fn is_current(&self, code: &[u8]) -> bool {
        self.additions
            .as_ref()
            .and_then(|it| it.code.as_deref())
            .is_none_or(|original| original == code)
    }

    fn profile(&self) -> &Profile {
        // SAFETY: it lies in a chunk of the generation, with room for a whole one after it.
        unsafe { &*(self.profile as *const Profile) }
    }

    /// How often the trace has started, and then how often each conditional branch has fallen through.
    pub fn count(&self, index: usize) -> f32 {
        let count = self.profile().counts[index].load(Relaxed);
        let head_start =
            self.threshold as f32 + f32::from(self.delays) * half_of(self.threshold) as f32;
        count as f32 + if index == 0 { head_start } else { 0.0 }
    }

    /// The commonest target of its indirect branch, and by how many runs that leads the others.
    pub fn favourite(&self) -> (u64, f32) {
        let votes = &self.profile().votes;
        (votes.candidate.load(Relaxed), votes.lead.load(Relaxed) as f32)
    }

    /// Puts off its becoming hot until it has run about half the threshold again. Returns by how
    /// many of those halves.
    pub(super) fn delay(&self) -> u8 {
        let (count, half) = (&self.profile().counts[0], half_of(self.threshold));
        let delays =
            (count.load(Relaxed).saturating_add(half).saturating_add(half - 1) / half).max(0);
        count.fetch_sub(delays.wrapping_mul(half), Relaxed);
        delays.try_into().unwrap_or(u8::MAX)
    }
}

fn half_of(threshold: i32) -> i32 {
    (threshold / 2).max(2)
}
