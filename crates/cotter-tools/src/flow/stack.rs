//! A thread's calls, rebuilt from its transfers.
//!
//! Each frame has the address of its return address. A tail call adds a frame with its caller's
//! address, and the two end together. A transfer that fits no simple pattern is matched, by its
//! stack pointer and its function, against the frames of this stack and of those left earlier.

use std::collections::BTreeMap;

use super::Kind;

/// Stack pointers this close together are taken to be on one stack.
const NEAR: u64 = 16 << 10;
/// One stack may lie within a frame of another, so the nearest is not always the right one.
const CANDIDATES: usize = 16;
/// The address of a thread's first frame, which never ends.
const HIGHEST: u64 = u64::MAX >> 1;

/// How a thread comes to be in a function.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// The tool's number for where it came from. There is none for the first function of a stack.
    pub site: Option<u32>,
    pub function: u32,
    /// Not if it has jumped to the middle, or is only coming back to this stack.
    pub is_call: bool,
    pub is_watched: bool,
}

impl Arrival {
    fn with_site(self, site: Option<u32>) -> Self {
        Self { site, ..self }
    }

    fn with_call(self, is_call: bool) -> Self {
        Self { is_call, ..self }
    }
}

/// What is told of each frame.
pub trait Observer {
    type Token: Copy;

    fn enter(&mut self, caller: Option<Self::Token>, arrival: Arrival) -> Self::Token;

    fn leave(&mut self, _token: Self::Token) {}
}

#[derive(Clone, Copy)]
pub struct Frame<T> {
    pub sp: u64,
    pub arrival: Arrival,
    pub is_signal: bool,
    pub token: T,
}

pub struct Stack<T> {
    /// From the outermost.
    pub frames: Vec<Frame<T>>,
    /// The stacks that the thread has switched away from, by their innermost frames.
    parked: BTreeMap<u64, Vec<Frame<T>>>,
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self { frames: Vec::new(), parked: BTreeMap::new() }
    }
}

/// How many frames stay, if `function` goes on with this stack pointer in one of them.
fn depth_of<T>(frames: &[Frame<T>], function: u32, sp: u64) -> Option<usize> {
    (1..=frames.len()).rev().find(|&depth| {
        let frame = &frames[depth - 1];
        let is_over = |inner: &Frame<T>| inner.sp < sp || inner.sp == frame.sp || inner.is_signal;
        frame.arrival.function == function
            && frame.sp >= sp
            && frames.get(depth).is_none_or(is_over)
    })
}

impl<T: Copy> Stack<T> {
    /// Enters a thread's first function.
    pub fn start(&mut self, arrival: Arrival, observer: &mut impl Observer<Token = T>) {
        self.switch(HIGHEST, arrival, observer);
    }

    fn push(&mut self, sp: u64, arrival: Arrival, observer: &mut impl Observer<Token = T>) {
        let token = observer.enter(self.frames.last().map(|it| it.token), arrival);
        self.frames.push(Frame { sp, arrival, is_signal: false, token });
    }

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

    /// `sp` is the stack pointer after the transfer.
    pub fn transfer(
        &mut self,
        kind: Kind,
        sp: u64,
        arrival: Arrival,
        observer: &mut impl Observer<Token = T>,
    ) {
        let top = *self.frames.last().expect("each transfer leaves a frame");
        match kind {
            Kind::Call => {
                // Their return addresses have been dropped or overwritten.
                let depth = self.depth_without(|frame| sp.wrapping_sub(frame.sp) < NEAR);
                let site = self.unwind(depth.max(1), observer).and_then(|it| it.site);
                self.push(sp, arrival.with_site(site.or(arrival.site)), observer);
            }
            Kind::Return if top.sp + super::word_size() == sp => {
                let left = self.unwind(self.depth_without(|frame| frame.sp == top.sp), observer);
                if self.frames.last().is_none_or(|it| it.arrival.function != arrival.function) {
                    self.jump(sp, arrival.with_site(left.and_then(|it| it.site)), true, observer);
                }
            }
            Kind::TailCall | Kind::Jump => {
                self.chain(arrival.with_call(kind == Kind::TailCall), observer);
            }
            // A PLT entry that is not yet bound jumps to its own second half.
            Kind::Forward if top.arrival.function == arrival.function => {}
            Kind::Forward => {
                self.pop(observer);
                let arrival = arrival.with_site(top.arrival.site);
                match self.frames.last().is_some_and(|it| it.sp == top.sp) {
                    true => self.chain(arrival, observer),
                    false => self.push(top.sp, arrival, observer),
                }
            }
            Kind::Signal => {
                self.push(sp, arrival, observer);
                self.frames.last_mut().expect("it was just pushed").is_signal = true;
            }
            Kind::SignalReturn => {
                let depth = self.frames.iter().rposition(|frame| frame.is_signal);
                self.unwind(depth.unwrap_or(self.frames.len()), observer);
                // Unless the handler has edited the context, the thread is where it was.
                if self.frames.last().is_none_or(|it| it.arrival.function != arrival.function) {
                    self.jump(sp, arrival, false, observer);
                }
            }
            _ => self.jump(sp, arrival, kind == Kind::IndirectJump, observer),
        }
    }

    /// Goes on in another function with the same frame. Functions that jump to each other in a
    /// loop do not pile up.
    fn chain(&mut self, arrival: Arrival, observer: &mut impl Observer<Token = T>) {
        let sp = self.frames.last().expect("the caller has checked").sp;
        let start = self.depth_without(|frame| frame.sp == sp);
        let earlier =
            self.frames[start..].iter().position(|it| it.arrival.function == arrival.function);
        if arrival.is_call || earlier.is_none() {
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
        let top = self.frames.last().map(|top| (top.sp, top.arrival.function));
        match top {
            Some((_, function)) if function == arrival.function && may_nest => return,
            Some((top, _)) if top == sp => return self.chain(arrival, observer),
            _ => {}
        }
        let arrival = arrival.with_call(false);
        let fits = |frames: &[Frame<T>]| depth_of(frames, arrival.function, sp);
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
                self.enter_again(arrival.is_watched, observer);
            }
            _ if may_nest && level > 0 && self.frames[level - 1].sp - sp < NEAR => {
                let site = self.unwind(level, observer).map_or(arrival.site, |it| it.site);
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
            let is_watched = frame.arrival.is_watched && is_watching;
            frame.token =
                observer.enter(caller, Arrival { is_call: false, is_watched, ..frame.arrival });
            caller = Some(frame.token);
        }
    }
}
