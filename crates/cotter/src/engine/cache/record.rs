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

impl Additions {
    /// `usual` is the last that had only tallies, all alike, which many traces can share.
    pub fn of(leg: &Leg, usual: &mut Option<Arc<Self>>) -> Option<Arc<Self>> {
        let bare = Leg { plan: Plan::empty(), tallies: &[], ..*leg };
        let leg = if engine().tool.sees_hot_traces() { &bare } else { leg };
        let is_plain = leg.plan.is_empty() && !leg.is_volatile;
        match leg.tallies {
            [] if is_plain => None,
            &[first, ..] if is_plain && leg.tallies.iter().all(|&tally| tally == first) => {
                usual.take_if(|usual| usual.tallies[0] != first);
                let alike = || {
                    Arc::new(Self {
                        tallies: [first; cotter_x86::MAX_TRACE_INSTRUCTIONS].into(),
                        ..Self::default()
                    })
                };
                Some(Arc::clone(usual.get_or_insert_with(alike)))
            }
            tallies => {
                let code = leg.is_volatile.then(|| leg.trace.bytes(leg.trace.range()).into());
                Some(Arc::new(Self { plan: leg.plan.clone(), tallies: tallies.into(), code }))
            }
        }
    }
}

/// It must not outlive its generation.
pub struct Record {
    pub target: Target,
    pub(super) length: u16,
    pub(super) profile: u64,
    pub(super) threshold: i32,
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

    pub fn profile(&self) -> &Profile {
        // SAFETY: it lies in a chunk of the generation, with room for a whole one after it.
        unsafe { &*(self.profile as *const Profile) }
    }

    /// How often each block has run lately.
    pub fn counts(&self) -> [f32; 4] {
        self.profile()
            .countdowns
            .each_ref()
            .map(|left| self.threshold.wrapping_sub(left.load(Relaxed)).max(0) as f32)
    }

    /// Makes it far from hot, and keeps the proportions of its counts.
    pub fn cool_down(&self) {
        let counts = self.counts();
        let scale = (self.threshold as f32 / 8.0 / counts[0].max(1.0)).min(1.0);
        for (countdown, count) in self.profile().countdowns.iter().zip(counts) {
            countdown.store(self.threshold - (count * scale) as i32, Relaxed);
        }
    }
}
