//! A thread's calls, rebuilt from its transfers.
//!
//! Each frame has the address of its return address. A tail call adds a frame with its caller's
//! address, and the two end together. A transfer that fits no simple pattern is matched, by its
//! stack pointer and its function, against the frames of this stack and of those left earlier.

use std::collections::BTreeMap;

use super::{Tag, kind};

/// Stack pointers this close together are taken to be on one stack.
const NEAR: u64 = 16 << 10;
/// One stack may lie within a frame of another, so the nearest is not always the right one.
const CANDIDATES: usize = 16;
/// The address of a thread's first frame, which never ends.
const HIGHEST: u64 = u64::MAX >> 1;

/// How a thread comes to be in a function. It is one word, since frames are copied often.
#[derive(Clone, Copy)]
pub struct Arrival(Tag);

impl Arrival {
    const NO_SITE: u32 = u32::MAX;

    #[inline(always)]
    fn new(site: u32, function: u32, is_call: bool, is_watched: bool) -> Self {
        Self(Tag::new(is_call.into(), is_watched, function, site))
    }

    fn with_site(self, site: Option<u32>) -> Self {
        Self::new(site.unwrap_or(Self::NO_SITE), self.function(), self.is_call(), self.is_watched())
    }

    fn with_call(self, is_call: bool) -> Self {
        Self::new(self.0.site(), self.function(), is_call, self.is_watched())
    }

    /// Where it came from. There is none for the first function of a stack.
    #[inline(always)]
    pub fn site(self) -> Option<u32> {
        Some(self.0.site()).filter(|&site| site != Self::NO_SITE)
    }

    #[inline(always)]
    pub fn function(self) -> u32 {
        self.0.function()
    }

    /// Not if it has jumped to the middle, or is only coming back to this stack.
    #[inline(always)]
    pub fn is_call(self) -> bool {
        self.0.kind() != 0
    }

    #[inline(always)]
    pub fn is_watched(self) -> bool {
        self.0.is_watched()
    }
}

/// What is told of each frame.
pub trait Observer {
    type Token: Copy;

    fn enter(&mut self, caller: Option<Self::Token>, arrival: Arrival) -> Self::Token;

    fn leave(&mut self, _token: Self::Token) {}
}

#[derive(Clone, Copy)]
struct Frame<T> {
    sp: u64,
    arrival: Arrival,
    is_signal: bool,
    token: T,
}

pub struct Stack<T> {
    frames: Vec<Frame<T>>,
    /// The stacks that the thread has switched away from, by their innermost frames.
    parked: BTreeMap<u64, Vec<Frame<T>>>,
    /// The latest transfer and its stack pointer, until an event shows where it led.
    pending: (Tag, u64),
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        let start = (Tag::new(kind::INDIRECT_JUMP, false, 0, 0), HIGHEST);
        Self { frames: Vec::new(), parked: BTreeMap::new(), pending: start }
    }
}

/// How many frames stay, if `function` goes on with this stack pointer in one of them.
fn depth_of<T>(frames: &[Frame<T>], function: u32, sp: u64) -> Option<usize> {
    (1..=frames.len()).rev().find(|&depth| {
        let frame = &frames[depth - 1];
        let is_over = |inner: &Frame<T>| inner.sp < sp || inner.sp == frame.sp || inner.is_signal;
        frame.arrival.function() == function
            && frame.sp >= sp
            && frames.get(depth).is_none_or(is_over)
    })
}

impl<T: Copy> Stack<T> {
    /// Applies the pending transfer, since an event with this tag shows where it led. Returns the
    /// frame that the event is in.
    #[inline(always)]
    pub fn settle(&mut self, here: Tag, observer: &mut impl Observer<Token = T>) -> T {
        let (from, sp) = self.pending;
        self.pending.0 = Tag::default();
        let arrival = Arrival::new(from.site(), here.function(), true, here.is_watched());
        match (from.kind(), &self.frames[..]) {
            (kind::CALL, [.., top]) if sp.wrapping_sub(top.sp) >= NEAR => {
                self.push(sp, arrival, observer)
            }
            (kind::RETURN, [.., caller, top])
                if top.sp + 8 == sp
                    && caller.sp != top.sp
                    && caller.arrival.function() == here.function() =>
            {
                self.pop(observer);
            }
            (kind::RETURN, [.., caller, jumper, top])
                if top.sp + 8 == sp
                    && jumper.sp == top.sp
                    && caller.sp != top.sp
                    && caller.arrival.function() == here.function() =>
            {
                self.pop(observer);
                self.pop(observer);
            }
            (kind::TAIL_CALL, [.., caller, top])
                if caller.sp != top.sp && top.arrival.function() != here.function() =>
            {
                self.push(top.sp, arrival, observer)
            }
            (kind::STAY, _) => {}
            (kind, _) => self.transfer(kind, sp, arrival, observer),
        }
        self.frames.last().expect("each transfer leaves a frame").token
    }

    #[inline(always)]
    pub fn start_transfer(&mut self, tag: Tag, sp: u64) {
        self.pending = (tag, sp);
    }

    #[inline(always)]
    fn push(&mut self, sp: u64, arrival: Arrival, observer: &mut impl Observer<Token = T>) {
        let token = observer.enter(self.frames.last().map(|it| it.token), arrival);
        self.frames.push(Frame { sp, arrival, is_signal: false, token });
    }

    #[inline(always)]
    fn pop(&mut self, observer: &mut impl Observer<Token = T>) -> Option<Frame<T>> {
        self.frames.pop().inspect(|frame| observer.leave(frame.token))
    }

    /// Returns the outermost of the frames that end.
    pub fn unwind(
        &mut self,
        depth: usize,
        observer: &mut impl Observer<Token = T>,
    ) -> Option<Arrival> {
        (depth..self.frames.len()).filter_map(|_| self.pop(observer)).map(|it| it.arrival).last()
    }

    fn depth_without(&self, is_over: impl Fn(&Frame<T>) -> bool) -> usize {
        self.frames.iter().rposition(|frame| !is_over(frame)).map_or(0, |index| index + 1)
    }

    #[inline(never)]
    fn transfer(
        &mut self,
        kind: u8,
        sp: u64,
        arrival: Arrival,
        observer: &mut impl Observer<Token = T>,
    ) {
        let Some(&top) = self.frames.last() else { return self.switch(sp, arrival, observer) };
        match kind {
            kind::CALL => {
                // Their return addresses have been dropped or overwritten.
                let depth = self.depth_without(|frame| sp.wrapping_sub(frame.sp) < NEAR);
                let site = self.unwind(depth.max(1), observer).and_then(Arrival::site);
                self.push(sp, arrival.with_site(site.or(arrival.site())), observer);
            }
            kind::RETURN if top.sp + 8 == sp => {
                let left = self.unwind(self.depth_without(|frame| frame.sp == top.sp), observer);
                if self.frames.last().is_none_or(|it| it.arrival.function() != arrival.function()) {
                    self.jump(sp, arrival.with_site(left.and_then(Arrival::site)), true, observer);
                }
            }
            kind::TAIL_CALL | kind::JUMP => {
                self.chain(arrival.with_call(kind == kind::TAIL_CALL), observer);
            }
            // A PLT entry that is not yet bound jumps to its own second half.
            kind::FORWARD if top.arrival.function() == arrival.function() => {}
            kind::FORWARD => {
                self.pop(observer);
                let arrival = arrival.with_site(top.arrival.site());
                match self.frames.last().is_some_and(|it| it.sp == top.sp) {
                    true => self.chain(arrival, observer),
                    false => self.push(top.sp, arrival, observer),
                }
            }
            kind::SIGNAL => {
                self.push(sp, arrival, observer);
                self.frames.last_mut().expect("it was just pushed").is_signal = true;
            }
            kind::SIGNAL_RETURN => {
                let depth = self.frames.iter().rposition(|frame| frame.is_signal);
                self.unwind(depth.unwrap_or(self.frames.len()), observer);
                // Unless the handler has edited the context, the thread is where it was.
                if self.frames.last().is_none_or(|it| it.arrival.function() != arrival.function()) {
                    self.jump(sp, arrival, false, observer);
                }
            }
            _ => self.jump(sp, arrival, kind == kind::INDIRECT_JUMP, observer),
        }
    }

    /// Goes on in another function with the same frame. Functions that jump to each other in a
    /// loop do not pile up.
    fn chain(&mut self, arrival: Arrival, observer: &mut impl Observer<Token = T>) {
        let sp = self.frames.last().expect("the caller has checked").sp;
        let start = self.depth_without(|frame| frame.sp == sp);
        let earlier =
            self.frames[start..].iter().position(|it| it.arrival.function() == arrival.function());
        if arrival.is_call() || earlier.is_none() {
            self.push(sp, arrival, observer);
        }
        if let Some(index) = earlier {
            self.unwind(start + index + 1, observer);
        }
    }

    /// Goes anywhere: a tail call, a `longjmp`, an exception, or a switch of stacks.
    fn jump(
        &mut self,
        sp: u64,
        arrival: Arrival,
        may_nest: bool,
        observer: &mut impl Observer<Token = T>,
    ) {
        let top = self.frames.last().map(|top| (top.sp, top.arrival.function()));
        match top {
            Some((_, function)) if function == arrival.function() && may_nest => return,
            Some((top, _)) if top == sp => return self.chain(arrival, observer),
            _ => {}
        }
        let arrival = arrival.with_call(false);
        let fits = |frames: &[Frame<T>]| depth_of(frames, arrival.function(), sp);
        let mut parked = self.parked.range(..=sp).rev().take(CANDIDATES);
        let parked = parked.find_map(|(&key, frames)| Some((key, fits(frames)?)));
        let level = self.depth_without(|frame| frame.sp < sp);
        match (fits(&self.frames), parked) {
            (Some(depth), _) => _ = self.unwind(depth, observer),
            (None, Some((key, depth))) => {
                let mut frames = self.parked.remove(&key).expect("it was just found");
                frames.truncate(depth);
                self.park(observer);
                self.frames = frames;
                self.enter_again(arrival.is_watched(), observer);
            }
            _ if may_nest && level > 0 && self.frames[level - 1].sp - sp < NEAR => {
                let site = self.unwind(level, observer).map_or(arrival.site(), Arrival::site);
                self.chain(arrival.with_site(site), observer);
            }
            _ => self.switch(sp, arrival, observer),
        }
    }

    fn switch(&mut self, sp: u64, arrival: Arrival, observer: &mut impl Observer<Token = T>) {
        self.park(observer);
        self.push(sp, arrival.with_site(None).with_call(true), observer);
    }

    fn park(&mut self, observer: &mut impl Observer<Token = T>) {
        let frames = std::mem::take(&mut self.frames);
        frames.iter().rev().for_each(|frame| observer.leave(frame.token));
        if let Some(top) = frames.last() {
            self.parked.insert(top.sp, frames);
        }
    }

    /// Tells an observer of the frames that are open, as far as the tool `is_watching`.
    pub fn enter_again(&mut self, is_watching: bool, observer: &mut impl Observer<Token = T>) {
        let mut caller = None;
        for frame in &mut self.frames {
            let is_watched = frame.arrival.is_watched() && is_watching;
            frame.token = observer.enter(
                caller,
                Arrival::new(frame.arrival.0.site(), frame.arrival.function(), false, is_watched),
            );
            caller = Some(frame.token);
        }
    }
}
